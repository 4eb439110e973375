//! The `postgres` operator as a program.

use std::time::Duration;

use trimtab_examples::postgres::reconciler;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    trimtab::Operator::new("postgres").with(reconciler(Duration::from_secs(60))).main().await
}

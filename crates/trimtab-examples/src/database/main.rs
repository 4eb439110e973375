//! The `database` operator as a program.

use trimtab_examples::database::reconciler;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    trimtab::Operator::new("database").with(reconciler()).main().await
}

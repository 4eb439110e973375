//! The `valkey` operator as a program.

use trimtab_examples::valkey::reconciler;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    trimtab::Operator::new("valkey").with(reconciler()).main().await
}

//! The `valkey` operator as a program.

use trimtab_examples::valkey::{reconciler, webhooks};

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let operator = trimtab::Operator::new("valkey").default_status(true).printer_columns(true);
    operator.with(reconciler()).with(webhooks()).main().await
}

//! The `valkey` operator as a program.

use trimtab_examples::valkey::{reconciler, webhooks};

#[tokio::main]
async fn main() -> std::process::ExitCode {
    trimtab::Operator::new("valkey").with(reconciler()).with(webhooks()).main().await
}

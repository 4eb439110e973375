//! The `versions` operator as a program.

use trimtab_examples::versions::{reconciler, webhooks};

#[tokio::main]
async fn main() -> std::process::ExitCode {
    trimtab::Operator::new("redirects").with(reconciler()).with(webhooks()).main().await
}

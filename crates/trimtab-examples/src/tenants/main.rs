//! The `tenants` operator as a program.

use std::process::ExitCode;

use trimtab::Operator;
use trimtab_examples::tenants::provider;

#[tokio::main]
async fn main() -> trimtab::Result<ExitCode> {
    Ok(Operator::new("tenants").with(provider(|ip| ip)?).main().await)
}

//! An operator for a stateful service: a generated password, a referenced configuration, updates
//! that wait for approval, migrations, and a backup before deletion.

mod objects;
mod steps;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    trimtab::Operator::new("database").with(steps::reconciler()).main().await
}

//! The `webapp` example, built like the peer and without any test dependencies.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    trimtab_examples::webapp::operator().main().await
}

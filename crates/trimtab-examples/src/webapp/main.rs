//! The `webapp` operator as a program.

use trimtab_examples::webapp::operator;

// ANCHOR: main
#[tokio::main]
async fn main() -> std::process::ExitCode {
    operator().main().await // run | plan | explain | manifests
}
// ANCHOR_END: main

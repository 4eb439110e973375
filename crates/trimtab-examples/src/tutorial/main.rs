//! The operator that the tutorial builds.

// ANCHOR: main
mod site;

use trimtab::prelude::*;

fn operator() -> Operator {
    let mut sites = Reconciler::<site::Site>::new();
    let page = sites.add(step("page", site::page));
    sites.add(step("server", site::server).after(page));
    Operator::new("sites").with(sites)
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    operator().main().await
}
// ANCHOR_END: main

// ANCHOR: tests
#[cfg(test)]
mod tests;
// ANCHOR_END: tests

//! The sites operator.

mod children;
mod resource;
#[cfg(test)]
mod tests;

use trimtab::prelude::*;

use crate::resource::Site;

// ANCHOR: operator
fn operator() -> Operator {
    let mut steps = Reconciler::<Site>::new();
    let page = steps.add(step("page", children::page));
    steps.add(step("server", children::server).after(page));

    let operator = Operator::new("sites");
    operator.with(steps).default_status(true).printer_columns(true)
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    operator().main().await
}
// ANCHOR_END: operator

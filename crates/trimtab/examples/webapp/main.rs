//! An operator that keeps a ConfigMap, a Deployment and a Service for each `WebApp`.

mod app;

use app::{WebApp, config_map, deployment, service};
use trimtab::prelude::*;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let mut app = Reconciler::<WebApp>::new();
    let config = app.add(step("config", config_map));
    app.add(step("workload", deployment).after(config));
    app.add(step("service", service));
    Operator::new("webapp").with(app).main().await
}

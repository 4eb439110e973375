//! An operator that keeps a ConfigMap, a Deployment and a Service for each `WebApp`.

mod objects;

use trimtab::prelude::*;

pub use self::objects::{WebApp, WebAppSpec, config_map, deployment, service};

// ANCHOR: operator
pub fn reconciler() -> Reconciler<WebApp> {
    let mut app = Reconciler::new();
    let config = app.add(step("config", config_map)); // fn(&WebApp) -> ConfigMap
    app.add(step("workload", deployment).after(config));
    app.add(step("service", service));
    app
}

pub fn operator() -> Operator {
    Operator::new("webapp").with(reconciler())
}
// ANCHOR_END: operator

//! How the objects depend on each other.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Secret},
};
use kube::ResourceExt;
use trimtab::{Action, Error, Result, prelude::*};

use super::objects::{self, Database};

pub const APPROVE: &str = "example.trimtab.dev/approve";

pub fn reconciler() -> Reconciler<Database> {
    let mut db = Reconciler::new();
    // The volume outlives its database, so the password to it must too.
    let password = db.add(step("password", objects::password).create_once().keep());
    let service = db.add(step("service", objects::service));
    let server = db.add(
        step("server", Server { password }).after(password).after(service).reads::<ConfigMap>(),
    );
    db.add(step("migration", objects::migration).after(server).create_once());
    db.add(step("budget", objects::budget).when(|db: &Database| db.spec.protected));
    db.hooks(Lifecycle { server }).makes::<Job>();
    db
}

struct Server {
    password: Handle<Secret>,
}

impl Step<Database> for Server {
    type Child = StatefulSet;

    async fn desired(&self, cx: &Context<Database>) -> Result<Vec<StatefulSet>> {
        let mut server = objects::server(cx.parent())?;
        let template = &mut server.spec.get_or_insert_default().template;
        roll_on_config(template, &cx.get(&cx.parent().spec.config).await?);
        roll_on_secret(template, &cx.child(self.password).await?)?;
        cx.set_status(|status| status.pending_update = None)?;
        Ok(vec![server])
    }

    async fn on_diff(&self, cx: &Context<Database>, plan: &mut Plan) -> Result<()> {
        let restart = plan.with(Action::Update).find(|change| change.touches("/spec/template"));
        let approved = cx.parent().annotations().get(APPROVE).map(String::as_str);
        match restart.and_then(|change| change.stamp()) {
            Some(update) if approved != Some(update) => {
                cx.set_status(|status| status.pending_update = Some(update.to_owned()))?;
                Err(Error::wait(format!("a restart needs the annotation {APPROVE}={update}")))
            }
            _ => Ok(()),
        }
    }
}

struct Lifecycle {
    server: Handle<StatefulSet>,
}

impl Hooks<Database> for Lifecycle {
    async fn on_success(&self, cx: &Context<Database>) -> Result<()> {
        let (name, namespace) =
            (cx.parent().name_any(), cx.parent().namespace().unwrap_or_default());
        cx.set_status(|status| status.endpoint = Some(format!("{name}.{namespace}.svc:5432")))
    }

    async fn delete(&self, cx: &Context<Database>) -> Result<()> {
        // There is nothing to save if it never ran, or foreground deletion has taken the server.
        if cx.status()?.endpoint.is_some() && !cx.children(self.server).await?.is_empty() {
            cx.ensure(vec![objects::backup(cx.parent())?]).await?;
        }
        Ok(())
    }
}

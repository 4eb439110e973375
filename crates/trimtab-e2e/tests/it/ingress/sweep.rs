//! The controller, cut off around its writes.

use std::{fs, path::Path, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::api::networking::v1::Ingress;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use trimtab::Operator;
use trimtab_e2e::rig::{Backend, Objects, SharedCaddy, get_tls, rule, to_loopback};
use trimtab_examples::ingress::{self, Caddy, Settings};
use trimtab_testkit::{Cluster, Run, Seed, Sweep, eventually, until};

async fn operate(shared: Arc<SharedCaddy>, client: Client) {
    let namespace = client.default_namespace().to_owned();
    let [http, https, ..] = shared.addresses(&namespace);
    let endpoints = Some(shared.caddy.endpoints().join(&namespace));
    let settings = Settings { dial: to_loopback, endpoints, ..Settings::new("caddy", http, https) };
    let (caddy, soon) = (Caddy::new(&shared.caddy.url(), None).unwrap(), Duration::from_millis(50));
    let driver = ingress::driver(&namespace, caddy, settings).unwrap().gc_delay(soon, soon);
    let operator = Operator::new("swept").namespaces([namespace]).leader_election(false);
    operator.client(client).with(driver).run(std::future::pending()).await.unwrap();
}

/// Caddy's configuration, and how many files each backend has.
async fn outside(shared: Arc<SharedCaddy>, run: Run) -> Value {
    let list = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    let backends = list(&shared.caddy.endpoints().join(run.namespace()))
        .flat_map(|mark| list(&mark.path()))
        .map(|it| (it.file_name().into_string().unwrap(), list(&it.path()).count().into()));
    let files: serde_json::Map<_, _> = backends.collect();
    json!({"caddy": shared.snapshot(&run).await, "files": files})
}

#[tokio::test(flavor = "multi_thread")]
async fn it_recovers_from_a_crash_in_a_creation_an_edit_a_change_of_class_and_a_deletion()
-> Result<()> {
    let shared = &Arc::new(SharedCaddy::start().await?);
    let backends = &[("old", Backend::start("old").await?), ("new", Backend::start("new").await?)];
    let pair = rcgen::generate_simple_self_signed(["shop.test".to_owned()])?;
    let (certificate, key) = (&pair.cert.pem(), &pair.signing_key.serialize_pem());

    let scenario = |run: Run| async move {
        let objects = Objects { client: run.client(), namespace: run.namespace().to_owned() };
        let (ingresses, [_, https, ..]) =
            (objects.api::<Ingress>(), shared.addresses(run.namespace()));
        objects.tls_secret("shop", certificate, key).await?;
        for (name, backend) in backends {
            objects.service_of(name, backend).await?;
        }
        let serve = async |service: &str| {
            let tls = json!([{"hosts": ["shop.test"], "secretName": "shop"}]);
            objects
                .ingress("shop", json!({"rules": [rule("shop.test", service)], "tls": tls}))
                .await?;
            eventually(service, || async {
                ensure!(get_tls(https, certificate, "shop.test", "/").await? == service);
                Ok(())
            })
            .await;
            anyhow::Ok(())
        };
        let blog =
            |class| json!({"ingressClassName": class, "rules": [rule("*.blog.test", "old")]});

        serve("old").await?;
        objects.ingress("blog", blog("caddy")).await?;
        until(&ingresses, "blog", super::has_address).await;
        run.checkpoint("created").await?;

        serve("new").await?;
        objects.ingress("blog", blog("other")).await?;
        until(&ingresses, "blog", |blog| blog.finalizers().is_empty()).await;
        Ok(())
    };
    let (operated, observed) = (shared.clone(), shared.clone());
    Sweep::new(&Cluster::shared().await?, move |client| operate(operated.clone(), client))
        .outside(move |run| outside(observed.clone(), run))
        .then_delete::<Ingress>()
        .sample(2, Seed::from_env())
        .run(scenario)
        .await?;
    Ok(())
}

use std::{collections::BTreeSet, error::Error, io};

use trimtab_syncer::{IngressSyncer, Outcome, Stage::*, Syncer};

use crate::cloud::{Cloud, Wish};

fn wish(backend: &str) -> Wish {
    Wish { owner: "shop".into(), backend: backend.into() }
}

#[tokio::test]
async fn a_sync_stops_at_the_first_error_which_names_its_stage_and_keeps_its_source() {
    let order = [Backends, LoadBalancer, PostProcess];
    for (at, stage) in order.into_iter().enumerate() {
        let cloud = Cloud::default();
        cloud.0.lock().failing = order[at..].to_vec();
        let error = IngressSyncer::new(cloud.clone()).sync(&mut wish("web")).await.unwrap_err();
        assert_eq!(error.to_string(), format!("{stage}: over quota"));
        assert!(error.source().unwrap().is::<io::Error>());
        assert_eq!(cloud.0.lock().calls, order[..=at]);
    }
}

#[tokio::test]
async fn a_skip_leaves_out_the_rest_and_is_no_failure() {
    let syncer = IngressSyncer::new(Cloud::default());
    assert_eq!(syncer.sync(&mut wish("")).await.unwrap(), Outcome::Skipped);
    assert_eq!(syncer.controller().0.lock().calls, [Backends]);
    assert_eq!(syncer.sync(&mut wish("web")).await.unwrap(), Outcome::Synced);
}

#[tokio::test]
async fn both_collections_always_run_and_both_errors_are_reported() {
    for failing in [vec![GcLoadBalancers], vec![GcBackends], vec![GcLoadBalancers, GcBackends]] {
        let cloud = Cloud::default();
        cloud.0.lock().failing = failing.clone();
        let error = IngressSyncer::new(cloud.clone()).gc(&mut BTreeSet::new()).await.unwrap_err();
        assert_eq!(error.failures().iter().map(|it| it.stage).collect::<Vec<_>>(), failing);
        assert!(failing.iter().all(|stage| error.to_string().contains(&stage.to_string())));
        assert_eq!(cloud.0.lock().calls, [GcLoadBalancers, GcBackends]);
    }
}

use serde_json::{Value, json};
use trimtab_core::{Facts, Object, readiness, yaml};

/// Judges an object of generation 2, of a `kind` like `apps/v1 Deployment`.
fn judge(kind: &str, mut live: Value) -> String {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    (live["apiVersion"], live["kind"]) = (api_version.into(), kind.into());
    for (field, value) in
        [("name", json!("x")), ("namespace", json!("shop")), ("generation", json!(2))]
    {
        live["metadata"][field] = value;
    }
    let mut facts = Facts::default();
    facts.has_status = true;
    readiness(&Object::new(live).unwrap(), facts).to_string()
}

/// Each case is a kind, the object as YAML, and the start of the verdict. In the YAML, `+Type` and
/// `-Type` stand for a true and a false condition.
#[track_caller]
fn assert_verdicts(cases: &[(&str, &str, &str)]) {
    fn expand(value: &mut Value) {
        match value {
            Value::String(text) if text.starts_with(['+', '-']) => {
                let status = if text.starts_with('+') { "True" } else { "False" };
                *value = json!({"type": text[1..], "status": status});
            }
            Value::Array(list) => list.iter_mut().for_each(expand),
            Value::Object(map) => map.values_mut().for_each(expand),
            _ => {}
        }
    }
    for (kind, text, expected) in cases {
        let mut live =
            yaml::parse("case", format!("{{{text}}}").as_bytes()).unwrap().remove(0).value;
        expand(&mut live);
        let judged = judge(kind, live);
        assert!(judged.starts_with(expected), "{kind} with {text}: {judged}");
    }
}

const KILN: &str = "example.com/v1 Kiln";
const JOB: &str = "batch/v1 Job";

#[test]
fn each_kind_follows_its_rule() {
    let condition =
        |type_: &str, status: &str| json!({"conditions": [{"type": type_, "status": status}]});
    let two = json!({"replicas": 2});
    let none = json!({});
    let crd = "apiextensions.k8s.io/v1 CustomResourceDefinition";
    #[rustfmt::skip]
    let cases = [
        ("apps/v1 Deployment", &json!({"replicas": 0}), json!({}), "its controller has not"),
        ("apps/v1 Deployment", &two, json!({"observedGeneration": 1, "updatedReplicas": 2, "availableReplicas": 2}), "its controller has not"),
        ("apps/v1 Deployment", &two, json!({"observedGeneration": 2, "updatedReplicas": 2, "availableReplicas": 1}), "1 of 2 available"),
        ("apps/v1 Deployment", &two, json!({"observedGeneration": 2, "replicas": 3, "updatedReplicas": 2, "availableReplicas": 2}), "1 old"),
        ("apps/v1 Deployment", &two, json!({"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}), "ready"),
        ("apps/v1 Deployment", &two, json!({"observedGeneration": 2, "conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]}), "failed"),
        ("apps/v1 StatefulSet", &two, json!({"observedGeneration": 2, "readyReplicas": 2, "updatedReplicas": 1}), "1 of 2 updated"),
        ("apps/v1 StatefulSet", &two, json!({"observedGeneration": 2, "readyReplicas": 2, "updatedReplicas": 2, "updateRevision": "b"}), "its update is"),
        ("apps/v1 StatefulSet", &json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}}), json!({"observedGeneration": 2, "readyReplicas": 2, "updatedReplicas": 1, "updateRevision": "b"}), "ready"),
        ("apps/v1 StatefulSet", &json!({"updateStrategy": {"type": "OnDelete"}}), json!({"observedGeneration": 2, "readyReplicas": 1}), "ready"),
        ("apps/v1 DaemonSet", &none, json!({"observedGeneration": 2, "desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 2}), "2 of 3 available"),
        ("batch/v1 Job", &none, json!({"active": 1}), "not complete"),
        ("batch/v1 Job", &none, condition("Complete", "True"), "ready"),
        ("batch/v1 Job", &none, condition("Failed", "True"), "failed"),
        ("v1 Pod", &none, json!({"phase": "Succeeded"}), "ready"),
        ("v1 Pod", &none, json!({"containerStatuses": [{"name": "web", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}), "failed: container web"),
        ("v1 PersistentVolumeClaim", &none, json!({"phase": "Pending"}), "not bound"),
        ("v1 PersistentVolumeClaim", &none, json!({"phase": "Lost"}), "failed"),
        ("v1 Service", &json!({"clusterIP": "None"}), json!({}), "ready"),
        ("v1 Service", &json!({"clusterIP": "10.0.0.1", "type": "LoadBalancer"}), json!({}), "no load balancer"),
        (crd, &none, condition("Established", "True"), "ready"),
        (crd, &none, condition("NamesAccepted", "False"), "failed"),
        ("apiregistration.k8s.io/v1 APIService", &none, condition("Available", "False"), "Available is False"),
        ("networking.k8s.io/v1 Ingress", &none, json!({}), "ready"),
        ("example.com/v1 Kiln", &none, Value::Null, "no status yet"),
        ("example.com/v1 Kiln", &none, json!({"heat": 900}), "ready"),
        ("example.com/v1 Kiln", &none, condition("Ready", "True"), "ready"),
        ("example.com/v1 Kiln", &none, condition("Available", "True"), "ready"),
        ("example.com/v1 Kiln", &none, condition("Lit", "True"), "no Ready condition"),
        ("example.com/v1 Kiln", &none, condition("Stalled", "True"), "failed"),
        ("example.com/v1 Kiln", &none, json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}), "its controller has not"),
        ("v1 ReplicationController", &two, json!({"observedGeneration": 2, "availableReplicas": 1}), "1 of 2 available"),
    ];
    for (kind, spec, status, expected) in cases {
        let judged = judge(kind, json!({"spec": spec, "status": status}));
        assert!(judged.starts_with(expected), "{kind} with {status}: {judged}");
    }
}

#[test]
#[rustfmt::skip]
fn common_kinds_without_a_ready_condition_are_known() {
    let (rollout, snapshot) = ("argoproj.io/v1alpha1 Rollout", "snapshot.storage.k8s.io/v1 VolumeSnapshot");
    let repository = "source.toolkit.fluxcd.io/v1 HelmRepository";
    assert_verdicts(&[
        ("monitoring.coreos.com/v1 ServiceMonitor", "", "ready"),
        ("monitoring.coreos.com/v1 PrometheusRule", "", "ready"),
        ("monitoring.coreos.com/v1 Prometheus", "", "no status yet"),
        ("example.com/v1 ServiceMonitor", "", "no status yet"),
        ("networking.istio.io/v1 VirtualService", "", "ready"),
        ("bitnami.com/v1alpha1 SealedSecret", "status: {conditions: [+Synced]}", "ready"),
        ("bitnami.com/v1alpha1 SealedSecret", "status: {conditions: [-Synced]}", "Synced is False"),
        ("pkg.crossplane.io/v1 Provider", "status: {conditions: [+Installed]}", "no Healthy condition"),
        (repository, "spec: {type: oci}", "ready"),
        (repository, "status: {conditions: [-Ready]}", "Ready is False"),
        (rollout, "status: {observedGeneration: '2', phase: Healthy}", "ready"),
        (rollout, "status: {observedGeneration: '1', phase: Healthy}", "its controller has not"),
        (rollout, "status: {phase: Progressing, conditions: [+Available]}", "phase is Progressing"),
        (rollout, "status: {phase: Degraded, message: aborted}", "failed: phase is Degraded: aborted"),
        (snapshot, "status: {readyToUse: false}", "readyToUse is false"),
        (snapshot, "status: {readyToUse: true}", "ready"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_gateway_api_is_ready_when_every_listener_parent_and_ancestor_is() {
    let (gateway, route) = ("gateway.networking.k8s.io/v1 Gateway", "gateway.networking.k8s.io/v1 HTTPRoute");
    let policy = "gateway.networking.k8s.io/v1 BackendTLSPolicy";
    let routed = |reports: &str| format!("spec: {{parentRefs: [{{name: a}}, {{name: b}}]}}, status: {{parents: [{{parentRef: {{name: a, namespace: shop, kind: Gateway}}, conditions: [+Accepted]}}, {reports}]}}");
    assert_verdicts(&[
        ("gateway.networking.k8s.io/v1 GatewayClass", "status: {conditions: [+Accepted]}", "ready"),
        (gateway, "status: {conditions: [+Accepted, +Programmed]}", "ready"),
        (gateway, "status: {conditions: [+Accepted]}", "no Programmed condition"),
        (gateway, "status: {conditions: [+Accepted, +Programmed], listeners: [{name: tls, conditions: [+Accepted, -ResolvedRefs]}]}", "listener tls: ResolvedRefs is False"),
        (KILN, "status: {conditions: [+Accepted, +Programmed]}", "ready"),
        (KILN, "status: {conditions: [-Accepted, +Programmed]}", "Accepted is False"),
        (route, "spec: {parentRefs: [{name: a}]}, status: {parents: []}", "parent a: no Accepted condition"),
        (route, &routed("{parentRef: {name: b}, conditions: [+Accepted, +ResolvedRefs]}"), "ready"),
        (route, &routed("{parentRef: {name: b}, conditions: [+Accepted, -ResolvedRefs]}"), "parent b: ResolvedRefs is False"),
        (route, &routed("{parentRef: {name: b, namespace: far}, conditions: [+Accepted]}"), "parent b: no Accepted"),
        (route, &routed("{parentRef: {name: b}, conditions: [{type: Accepted, status: 'True', observedGeneration: 1}]}"), "parent b: its controller has not"),
        (route, &routed("{parentRef: {name: b}, conditions: [+Accepted]}, {parentRef: {name: dropped}, conditions: [-Accepted]}"), "ready"),
        (policy, "status: {ancestors: [{ancestorRef: {name: a}, conditions: [-Accepted]}]}", "ancestor a: Accepted is False"),
        (policy, "status: {ancestors: [{ancestorRef: {name: a}, conditions: [+Accepted]}]}", "ready"),
    ]);
}

#[test]
fn what_is_still_reconciling_is_not_ready() {
    assert_verdicts(&[
        (KILN, "status: {conditions: [+Ready, +Reconciling]}", "Reconciling is True"),
        (KILN, "status: {conditions: [+Reconciling]}", "Reconciling is True"),
        (KILN, "status: {conditions: [+Ready, -Reconciling]}", "ready"),
        (KILN, "status: {conditions: [-Reconciling, -Stalled]}", "ready"),
        (KILN, "status: {conditions: [+Reconciling, +Stalled]}", "failed"),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_is_stopped_on_purpose_is_suspended_unless_it_is_ready_or_failed() {
    let deployment = "apps/v1 Deployment";
    assert_verdicts(&[
        (JOB, "spec: {suspend: true}", "suspended: spec.suspend is true; not complete"),
        (JOB, "spec: {suspend: false}", "not complete"),
        (JOB, "spec: {suspend: true}, status: {conditions: [+Failed]}", "failed"),
        ("batch/v1 CronJob", "spec: {suspend: true}", "ready"),
        (deployment, "spec: {paused: true}, status: {observedGeneration: 2}", "suspended: spec.paused is true; 0 of 1 updated"),
        (deployment, "spec: {paused: true}, status: {observedGeneration: 1}", "its controller has not"),
        (deployment, "spec: {paused: true}, status: {observedGeneration: 2, updatedReplicas: 1, availableReplicas: 1}", "ready"),
        (KILN, "spec: {suspend: true}, status: {observedGeneration: -1}", "suspended"),
        (KILN, "metadata: {annotations: {trimtab.dev/paused: 'true'}}", "suspended: trimtab.dev/paused is true"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_job_that_its_ttl_is_deleting_counts_as_it_ended() {
    let deleted = |rest: &str| format!("metadata: {{deletionTimestamp: '2001-01-01T00:00:00Z'}}, {rest}");
    assert_verdicts(&[
        (JOB, &deleted("spec: {ttlSecondsAfterFinished: 0}, status: {conditions: [+Complete]}"), "ready"),
        (JOB, &deleted("spec: {ttlSecondsAfterFinished: 0}, status: {conditions: [+Failed]}"), "failed"),
        (JOB, &deleted("spec: {ttlSecondsAfterFinished: 0}"), "terminating"),
        (JOB, &deleted("status: {conditions: [+Complete]}"), "terminating"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_annotation_overrides_the_rule_and_is_named_where_none_is_known() {
    let when = |rule: &str, rest: &str| format!("metadata: {{annotations: {{trimtab.dev/ready-when: '{rule}'}}}}, {rest}");
    assert_verdicts(&[
        (KILN, "", "no status yet; if none is due, annotate it with trimtab.dev/ready-when=exists"),
        (KILN, "status: {conditions: [+Lit]}", "no Ready condition yet; if none is due, annotate it with trimtab.dev/ready-when=condition=TYPE"),
        (KILN, &when("exists", "status: {observedGeneration: 1}"), "ready"),
        (JOB, &when("exists", "status: {conditions: [+Failed]}"), "ready"),
        (KILN, &when("condition=Lit", "status: {conditions: [+Lit, -Ready]}"), "ready"),
        (KILN, &when("condition=Lit", "status: {conditions: [+Ready]}"), "no Lit condition"),
        (KILN, &when("condition=Lit", "status: {observedGeneration: 1, conditions: [+Lit]}"), "its controller has not"),
        (KILN, &when("Exists", ""), "failed: its annotation trimtab.dev/ready-when has an unknown value"),
        (KILN, &when("condition=", ""), "failed"),
    ]);
}

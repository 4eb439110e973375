//! The permissions that this build needs, and the installed account lacks.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::ServiceAccount,
    rbac::v1::Role,
};
use kube::{Api, api::PostParams, core::Expression};
use serde_json::json;
use trimtab_core::{Impact, Object, ObjectKey};
use trimtab_runtime::{Error as RuntimeError, Kind, internal::explain};

use super::Finding;
use crate::{Install, Operator, Result, env::Env};

const REVIEWS_AT_ONCE: usize = 16;

impl Operator {
    /// There is nothing to say about an operator that runs under no account of its manifests.
    pub(super) async fn check_account(&self, env: &Env) -> Result<Vec<Finding>> {
        let (kind, name) = (Kind::of::<ServiceAccount>(), &env.installation.name);
        let unchecked = |why: String| {
            let message = format!("its permissions are not checked: {why}");
            vec![Finding { object: kind.key(None, name), message, impact: None }]
        };
        let label = Expression::Equal("app.kubernetes.io/name".into(), self.name.to_string());
        let mut accounts = match env.cluster.list(&kind, None, &label.into()).await {
            Err(error @ RuntimeError::Forbidden { .. }) => return Ok(unchecked(error.to_string())),
            accounts => accounts?,
        };
        let other = accounts.first().map(|it| it.key().to_string());
        accounts.retain(|account| account.key().name == *name);
        if let Some(other) = other.filter(|_| accounts.is_empty()) {
            let remedy = "give the --installation, --namespace and --selector that it runs with";
            return Ok(unchecked(format!("there is only another, {other}; {remedy}")));
        }

        let mut findings = Vec::new();
        for account in accounts.iter().map(Object::key) {
            let home = account.namespace.as_deref().unwrap_or_default();
            let needed = requests(&self.manifests(&Install::new(home))?)?;
            let reviews = stream::iter(needed).map(|request| denied(env, account, request));
            let denied: Vec<_> = match reviews.buffered(REVIEWS_AT_ONCE).try_collect().await {
                Err(error @ RuntimeError::Forbidden { .. }) => {
                    return Ok(unchecked(error.to_string()));
                }
                denied => denied?,
            };
            findings.extend(describe(denied.into_iter().flatten()).map(|message| Finding {
                object: account.clone(),
                message,
                impact: Some(Impact::InPlace),
            }));
        }
        Ok(findings)
    }
}

/// Each request that the roles among `manifests` allow.
fn requests(manifests: &[Object]) -> Result<Vec<ResourceAttributes>> {
    let mut all = Vec::new();
    for role in manifests.iter().filter(|it| matches!(&*it.key().kind, "Role" | "ClusterRole")) {
        let role: Role = serde_json::from_value(
            json!({"metadata": role.value()["metadata"], "rules": role.value()["rules"]}),
        )?;
        for rule in role.rules.iter().flatten() {
            let names = rule.resource_names.iter().flatten().cloned().map(Some);
            let names = Vec::from_iter(names.chain(rule.resource_names.is_none().then_some(None)));
            let groups = rule.api_groups.iter().flatten();
            let kinds =
                groups.flat_map(|group| rule.resources.iter().flatten().map(move |it| (group, it)));
            for (group, path) in kinds {
                let (resource, subresource) =
                    path.split_once('/').map_or((&**path, None), |it| (it.0, Some(it.1)));
                let request = |(verb, name): (&String, &Option<String>)| ResourceAttributes {
                    namespace: role.metadata.namespace.clone(),
                    group: Some(group.clone()),
                    resource: Some(resource.to_owned()),
                    subresource: subresource.map(str::to_owned),
                    name: name.clone(),
                    verb: Some(verb.clone()),
                    ..ResourceAttributes::default()
                };
                all.extend(
                    rule.verbs
                        .iter()
                        .flat_map(|verb| names.iter().map(move |it| (verb, it)))
                        .map(request),
                );
            }
        }
    }
    Ok(all)
}

/// The request, if the server would not allow it to `account`.
async fn denied(
    env: &Env,
    account: &ObjectKey,
    request: ResourceAttributes,
) -> trimtab_runtime::Result<Option<ResourceAttributes>> {
    let home = account.namespace.as_deref().unwrap_or_default();
    let groups = [
        "system:authenticated".into(),
        "system:serviceaccounts".into(),
        format!("system:serviceaccounts:{home}"),
    ];
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{home}:{}", account.name)),
        groups: Some(groups.into()),
        resource_attributes: Some(request.clone()),
        ..SubjectAccessReviewSpec::default()
    };
    // A review stores nothing in any case, but only a dry-run passes the client of `plan`.
    let params = PostParams { dry_run: true, field_manager: None };
    let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    match Api::all(env.cluster.client().clone()).create(&params, &review).await {
        Ok(answer) => Ok((!answer.status.is_some_and(|it| it.allowed)).then_some(request)),
        Err(error) => Err(explain(&env.cluster, "ask what an account may do", error)),
    }
}

/// One line for each resource.
fn describe(denied: impl Iterator<Item = ResourceAttributes>) -> impl Iterator<Item = String> {
    let mut verbs = BTreeMap::<_, Vec<_>>::new();
    for ResourceAttributes { namespace, group, resource, subresource, name, verb, .. } in denied {
        let resource = Vec::from_iter(resource.into_iter().chain(subresource)).join("/");
        verbs.entry((group, resource, name, namespace)).or_default().extend(verb);
    }
    verbs.into_iter().map(|((group, resource, name, namespace), verbs)| {
        let name = name.map(|it| format!(", resourceNames: [{it:?}]")).unwrap_or_default();
        let place = namespace.map_or("across the cluster".into(), |it| format!("in {it}"));
        let group = group.unwrap_or_default();
        format!(
            "lacks {{apiGroups: [{group:?}], resources: [{resource:?}]{name}, verbs: {verbs:?}}} {place}; apply this build's manifests before it runs"
        )
    })
}

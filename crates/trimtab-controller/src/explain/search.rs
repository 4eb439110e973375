//! The reads of an inquiry. Whoever asks may be confined to some namespaces.

use k8s_openapi::api::core::v1::Event;
use kube::{
    Api,
    api::{DynamicObject, ListParams},
    core::Expression,
};
use trimtab_core::{Object, Owner, internal::ownership::owner_label};
use trimtab_runtime::{Error as RuntimeError, Kind, Runtime, Scope, internal::explain};

use super::{Inquiry, explanation::Cause};
use crate::{Error, Result};

type Read<T> = trimtab_runtime::Result<T>;

impl Inquiry<'_> {
    /// The parents called `NAME` or `NAMESPACE/NAME`, in the operator's scope or not.
    pub(super) async fn parents(&self, given: &str) -> Result<Vec<(Kind, Object)>> {
        let (namespace, name) =
            given.split_once('/').map_or((None, given), |it| (Some(it.0), it.1));
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c))
        };
        let (mut kinds, mut found) = (Vec::new(), Vec::new());
        for (kind, _) in &self.declared.parents {
            if !kinds.contains(&kind) && is_name(name) && namespace.is_none_or(is_name) {
                kinds.push(kind);
                let parents = match namespace {
                    None => self.named(kind, name, self.cluster.client().default_namespace()).await,
                    Some(_) => self.cluster.read(kind, namespace, name).await.map(Vec::from_iter),
                };
                found.push(parents.map(|all| all.into_iter().map(|it| (kind.clone(), it))));
            }
        }
        // A kind that cannot be read matters only if no other has the parent.
        let (found, failed): (Vec<_>, Vec<_>) = found.into_iter().partition(Read::is_ok);
        let found = Vec::from_iter(found.into_iter().flatten().flatten());
        match failed.into_iter().find_map(Read::err) {
            _ if !found.is_empty() => Ok(found),
            Some(error) => Err(error.into()),
            None => Err(Error::no_parent(given)),
        }
    }

    /// The objects of this name in any namespace, or else in `home`.
    pub(super) async fn named(&self, kind: &Kind, name: &str, home: &str) -> Read<Vec<Object>> {
        self.cluster.require(kind).await?;
        let api = Api::<DynamicObject>::all_with(self.cluster.client().clone(), kind.resource());
        let list = api.list(&ListParams::default().fields(&format!("metadata.name={name}"))).await;
        let mut found = Vec::new();
        match list.map_err(|error| explain(self.cluster, &format!("list {kind}"), error)) {
            Ok(list) => {
                for mut item in list {
                    item.types = DynamicObject::new(name, kind.resource()).types;
                    found.push(Object::from_typed(&item)?);
                }
            }
            Err(RuntimeError::Forbidden { .. }) => {
                found.extend(self.cluster.read(kind, Some(home), name).await?);
            }
            Err(error) => return Err(error),
        }
        Ok(found)
    }

    /// The objects with the owner's label in any namespace, or else in `home`.
    pub(super) async fn labelled(
        &self,
        kind: &Kind,
        owner: &Owner,
        home: &Scope,
    ) -> Read<Vec<Object>> {
        let (label, ids) = owner_label(owner);
        let selector = Expression::In(label.to_owned(), ids.iter().cloned().collect()).into();
        match (self.cluster.list(kind, None, &selector).await, home.names().next()) {
            (Err(RuntimeError::Forbidden { .. }), home @ Some(_)) if !kind.is_cluster_scoped() => {
                self.cluster.list(kind, home, &selector).await
            }
            (found, _) => found,
        }
    }

    /// The latest warning event about `object`.
    pub(super) async fn last_warning(&self, object: &Object) -> Option<Cause> {
        let namespace = object.key().namespace.as_deref().unwrap_or("default");
        let events = Api::<Event>::namespaced(self.cluster.client().clone(), namespace);
        let fields = format!("type=Warning,involvedObject.uid={}", object.uid()?);
        let events = match events.list(&ListParams::default().fields(&fields)).await {
            Ok(events) => events,
            Err(error) => {
                return Some(Cause::unreadable(&explain(self.cluster, "list Events", error)));
            }
        };
        let time = |event: &Event| {
            let repeated = event.series.as_ref().and_then(|it| it.last_observed_time.as_ref());
            let precise = repeated.or(event.event_time.as_ref()).map(|it| it.0);
            precise.max(event.last_timestamp.as_ref().map(|it| it.0))
        };
        let last = events.into_iter().max_by_key(time)?;
        let at = time(&last).map(|it| it.strftime(" at %Y-%m-%dT%H:%M:%SZ").to_string());
        let (reason, message) = (last.reason.unwrap_or_default(), last.message.unwrap_or_default());
        let message = format!("{reason}{}: {}", at.unwrap_or_default(), message.trim());
        Some(Cause::new(&reason, message))
    }
}

//! The `AdmissionReview` that the API server sends, and the one that answers it.
//!
//! kube's types hold a `Resource`. Here the objects stay JSON, since a patch must be made against
//! what was sent, and an object that does not fit its Rust type still gets an answer.

use k8s_openapi::{ByteString, api::authentication::v1::UserInfo};
use kube::core::GroupVersionKind;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_core::internal::workloads::items;

use super::Review;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Request {
    uid: String,
    kind: GroupVersionKind,
    user_info: UserInfo,
    #[serde(default)]
    dry_run: bool,
    pub(super) object: Value,
    pub(super) old_object: Option<Value>,
}

/// What the rules have made of a request.
#[derive(Default)]
pub(crate) struct Verdict {
    pub(super) review: Review,
    pub(super) patch: json_patch::Patch,
}

impl Request {
    pub(crate) fn parse(body: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Envelope {
            request: Request,
        }
        Ok(serde_json::from_slice::<Envelope>(body)?.request)
    }

    pub(super) fn review(&self) -> Review {
        Review { user: Some(self.user_info.clone()), is_dry_run: self.dry_run, ..Review::default() }
    }

    /// Whether it is an update of nothing but metadata and status.
    pub(crate) fn keeps_spec(&self) -> bool {
        self.old_object.as_ref().is_some_and(|old| {
            let fields = [old, &self.object].into_iter().filter_map(Value::as_object).flatten();
            let mut spec =
                fields.filter(|(name, _)| !["metadata", "status"].contains(&name.as_str()));
            spec.all(|(name, _)| old[name] == self.object[name])
        })
    }

    /// Whether it removes a finalizer from an object that is being deleted.
    pub(super) fn releases(&self) -> bool {
        let Some(old) = self.old_object.as_ref().map(|old| &old["metadata"]) else { return false };
        let left = items(&self.object["metadata"]["finalizers"]);
        !old["deletionTimestamp"].is_null()
            && items(&old["finalizers"]).iter().any(|it| !left.contains(it))
    }

    pub(crate) fn answer(&self, Verdict { review, patch }: &Verdict) -> Vec<u8> {
        let is_allowed = review.errors.is_empty();
        let mut response =
            json!({"uid": self.uid, "allowed": is_allowed, "warnings": review.warnings});
        if !is_allowed {
            // kubectl prints the causes of this reason as it prints the server's own.
            let (GroupVersionKind { group, kind, .. }, metadata) =
                (&self.kind, &self.object["metadata"]);
            let name =
                metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or_default();
            let causes = review
                .errors
                .iter()
                .map(|it| json!({"field": it.field, "reason": it.reason, "message": it.message}));
            response["status"] = json!({
                "status": "Failure", "code": 422, "reason": "Invalid",
                "message": review.message(group, kind, name),
                "details": {"group": group, "kind": kind, "name": name, "causes": Vec::from_iter(causes)},
            });
        } else if !patch.is_empty() {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = json!(ByteString(json!(patch).to_string().into_bytes()));
        }
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        review.to_string().into_bytes()
    }

    /// Allows it, although the rules could not judge it.
    pub(crate) fn answer_unchecked(&self, why: &str) -> Vec<u8> {
        let mut verdict = Verdict::default();
        verdict.review.warn(format_args!("stored unchecked, since only metadata changes: {why}"));
        self.answer(&verdict)
    }
}

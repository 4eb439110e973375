use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use trimtab_core::{
    Desired, Object, Preparation,
    internal::{applying, text::escape_in_json},
};

use crate::{
    Error, Kind, Kubernetes, Result, Served, contention::Contention,
    conversion::is_removed_version, refusal::Purpose, successor::address_in_use,
};

/// How [`Runtime::apply`](crate::Runtime::apply) applies.
#[derive(Clone, Debug)]
pub struct ApplyOptions {
    manager: String,
    dry_run: bool,
}

impl ApplyOptions {
    /// Applies as this field manager.
    pub fn new(manager: &str) -> Self {
        Self { manager: manager.to_owned(), dry_run: false }
    }

    /// Whether the server only says what it would store.
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}

/// The precondition of an apply: which object must exist. Otherwise it is [`Error::Stale`].
#[derive(Clone, Copy)]
pub(crate) enum Expect<'a> {
    Anything,
    Nothing,
    /// An object with this uid.
    This(&'a Object),
    /// This object, unchanged since it was read.
    Exactly(&'a Object),
}

fn params(manager: &str, dry_run: bool) -> PatchParams {
    PatchParams { dry_run, ..PatchParams::apply(manager) }
}

/// An apply refuses unknown fields in any case. Field validation would have the server parse the
/// body a second time, only to look for duplicate keys, which a JSON tree cannot have.
fn apply_params(manager: &str, dry_run: bool) -> PatchParams {
    params(manager, dry_run).force().validation_ignore()
}

impl Kubernetes {
    pub(crate) async fn apply_object(
        &self,
        mut object: Object,
        options: &ApplyOptions,
        expect: Expect<'_>,
    ) -> Result<Object> {
        let served = self.require(&Kind::from(&object)).await?;
        let key = self.key(&served, object.key().namespace.as_deref(), &object.key().name);
        object.set_namespace(key.namespace.as_deref());
        let how = Preparation::new(&options.manager).status_is_subresource(served.has_status);
        self.write(&served, &how.prepare(object, None)?, expect, options.dry_run).await
    }

    /// The server-side apply that every write of a desired object comes down to.
    pub(crate) async fn write(
        &self,
        served: &Served,
        desired: &Desired,
        expect: Expect<'_>,
        dry_run: bool,
    ) -> Result<Object> {
        let key = desired.key();
        let live = match expect {
            Expect::This(live) | Expect::Exactly(live) => Some(live),
            Expect::Anything | Expect::Nothing => None,
        };
        if let Some(field) = live.and_then(|live| applying::drops_immutable(desired, live)) {
            let (key, fields) = (key.clone().into(), vec![field.to_owned()]);
            return Err(Error::Immutable { key, fields, obstacle: None });
        }
        let mut stored = match self.send_apply(served, desired, expect, dry_run).await {
            Err(error) if is_removed_version(&error) => {
                Box::pin(
                    self.apply_despite_removed_version(served, desired, expect, dry_run, error),
                )
                .await
            }
            stored => stored,
        };
        // The immutable field may be one that we leave empty and the cluster has filled in, perhaps
        // after `live` was read.
        if matches!(stored, Err(Error::Immutable { .. }))
            && applying::may_yield(desired)
            && let Some(live) = live
            && let Some(now) = self.get(served, key).await?.filter(|now| now.uid() == live.uid())
            && let yielding = applying::yield_to(desired, &now)?
            && yielding.object() != desired.object()
        {
            stored = self.send_apply(served, &yielding, expect, dry_run).await;
        }
        match (stored, live) {
            (Err(Error::Immutable { key, fields, obstacle }), Some(live)) => {
                Err(Error::Immutable {
                    key,
                    fields: applying::narrow(desired, live, fields),
                    obstacle,
                })
            }
            (Err(Error::Invalid { request, mut message, fields }), _) => {
                if message.contains("already allocated") {
                    let holder = address_in_use(self, desired.object()).await;
                    message.extend(holder.map(|holder| format!("; {holder}")));
                }
                let hints = |live| applying::foreign_field_hints(live, desired.manager(), &fields);
                message.extend(live.map(hints));
                Err(Error::Invalid { request, message, fields })
            }
            (Err(error), _) if error.is_not_found() => {
                self.discovery.forget(&served.kind);
                self.require(&served.kind).await.and(Err(error))
            }
            (stored, _) => stored,
        }
    }

    pub(crate) async fn send_apply(
        &self,
        served: &Served,
        desired: &Desired,
        expect: Expect<'_>,
        dry_run: bool,
    ) -> Result<Object> {
        let key = desired.key();
        let mut body = desired.object().value().clone();
        let verb = match expect {
            Expect::Anything => "apply",
            Expect::Nothing => {
                // No stored object has this version, and the server ignores it for a missing one.
                body["metadata"]["resourceVersion"] = "1".into();
                "create"
            }
            Expect::This(live) | Expect::Exactly(live) => {
                body["metadata"]["uid"] = live.uid().into();
                if (applying::is_pinned(desired) || matches!(expect, Expect::Exactly(_)))
                    && !dry_run
                {
                    body["metadata"]["resourceVersion"] = live.resource_version().into();
                }
                "update"
            }
        };
        let params = apply_params(desired.manager(), dry_run);
        let request =
            served.request(key.namespace.as_deref()).patch(&key.name, &params, &Patch::Apply(body));
        Ok(Object::new(self.send(Purpose::Object(verb, key), request.map(fit_for_yaml)).await?)?)
    }

    /// Sends a JSON patch that, unless it is a dry-run, holds only while `live` is current. To
    /// store one, use [`patch`](Self::patch).
    pub(crate) async fn send_patch(
        &self,
        live: &Object,
        manager: &str,
        mut operations: Vec<Value>,
        dry_run: bool,
    ) -> Result<Object> {
        // A failed `test` would be a bare 422; a replaced version is a proper conflict.
        let pin = json!({"op": "add", "path": "/metadata/resourceVersion", "value": live.resource_version()});
        operations.extend((!dry_run).then_some(pin));
        let (served, key) = (self.require(&Kind::from(live)).await?, live.key());
        let request = served.request(key.namespace.as_deref());
        let mut request =
            request.patch(&key.name, &params(manager, dry_run), &Patch::Merge(operations));
        if let Ok(request) = &mut request {
            let json_patch = http::HeaderValue::from_static("application/json-patch+json");
            request.headers_mut().insert(http::header::CONTENT_TYPE, json_patch);
        }
        self.send_update(live, "update", request).await
    }

    /// Applies `status` to `live`'s status subresource. What `manager` applied before and leaves
    /// out now is removed. If the object has changed since it was read, that costs a refused write
    /// and a read.
    ///
    /// # Errors
    ///
    /// [`Error::Stale`] if the object has gone or been created anew.
    pub(crate) async fn apply_status(
        &self,
        live: &Object,
        manager: &str,
        status: Value,
    ) -> Result<Object> {
        let (served, key) = (self.require(&Kind::from(live)).await?, live.key());
        let mut body = json!({
            "apiVersion": live.api_version(), "kind": key.kind,
            "metadata": {"name": key.name, "uid": live.uid()},
            "status": status,
        });
        let (url, params) =
            (served.request(key.namespace.as_deref()), apply_params(manager, false));
        let (mut current, mut attempts) = (live.clone(), Contention::default());
        loop {
            // The status of a custom resource ignores the uid, so only the version
            // protects a new object of the same name.
            body["metadata"]["resourceVersion"] = current.resource_version().into();
            let request = url.patch_subresource("status", &key.name, &params, &Patch::Apply(&body));
            let request = request.map(fit_for_yaml);
            let stale = match self.send_update(live, "write the status of", request).await {
                Err(stale @ Error::Stale(_)) if attempts.again().await => stale,
                Err(error) if is_removed_version(&error) && attempts.again().await => {
                    current =
                        Box::pin(self.leave_removed_versions(&current, manager, error)).await?;
                    continue;
                }
                stored => return stored,
            };
            let now = self.get(&served, key).await?;
            current = now.filter(|now| now.uid() == live.uid()).ok_or(stale)?;
        }
    }

    async fn send_update(
        &self,
        live: &Object,
        verb: &'static str,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Object> {
        let purpose = Purpose::Object(verb, live.key());
        match self.send(purpose, request).await {
            Err(error) if error.is_not_found() => {
                if !error.is_missing(live.key()) {
                    self.discovery.forget(&live.into());
                }
                Err(Error::Stale(purpose.describe()))
            }
            stored => Ok(Object::new(stored?)?),
        }
    }
}

/// The server reads the JSON of an apply as YAML, which refuses some raw characters and takes
/// others for line breaks.
fn fit_for_yaml(request: http::Request<Vec<u8>>) -> http::Request<Vec<u8>> {
    let is_special =
        |c| matches!(u32::from(c), 0x7f..=0x9f | 0x2028 | 0x2029 | 0xfeff | 0xfffe | 0xffff);
    request.map(|json| escape_in_json(&String::from_utf8_lossy(&json), is_special).into_bytes())
}

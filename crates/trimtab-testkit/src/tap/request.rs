//! What an HTTP request means to Kubernetes.

use std::fmt;

use http::{Method, header::CONTENT_TYPE};
use serde_json::Value;

/// What a [`Request`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// Reads one object.
    Get,
    /// Reads a collection, or a page of it.
    List,
    /// Opens a watch.
    Watch,
    /// `POST`.
    Create,
    /// `PUT`.
    Update,
    /// Any patch but a server-side apply.
    Patch,
    /// A server-side apply.
    Apply,
    /// Deletes one object, or without a name a collection.
    Delete,
    /// Reads something that is not a resource: discovery, the version, OpenAPI or health.
    Discover,
    /// A call to a system outside the cluster. Its `resource` is the step or the syncer. Its `name`
    /// is `observe`, `create`, `update`, `delete`, `perform`, `sync`, `gc`, or one that a syncer gave.
    Outside,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A request to the API server. Bodies are not kept.
///
/// It displays like `apply deployments.apps/status shop/web (dry-run) -> 200`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// What it asks for.
    pub verb: Verb,
    /// The API group, empty for the core group.
    pub group: String,
    /// The plural, such as `deployments`. Empty for [`Verb::Discover`].
    pub resource: String,
    /// Such as `status`.
    pub subresource: Option<String>,
    /// The namespace, unless the request is cluster-wide.
    pub namespace: Option<String>,
    /// The object's name, unless the request is for a collection or uses `generateName`.
    pub name: Option<String>,
    /// Whether the server was told to store nothing.
    pub dry_run: bool,
    /// The HTTP status that the client got, if it has got one.
    pub status: Option<u16>,
    /// The path and query, as sent.
    pub uri: String,
}

impl Request {
    pub(crate) fn outside(caller: &str, name: &str) -> Self {
        let (group, subresource, namespace, dry_run, status, uri) = Default::default();
        let (resource, name) = (caller.to_owned(), Some(name.to_owned()));
        Self {
            verb: Verb::Outside,
            group,
            resource,
            subresource,
            namespace,
            name,
            dry_run,
            status,
            uri,
        }
    }

    /// Whether this asks for a change, if only as a dry-run.
    ///
    /// Leases do not count, since an idle operator renews its own. Nor do token and access reviews,
    /// which are questions in the form of a create.
    pub fn is_write(&self) -> bool {
        let group = self.group.as_str();
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch | Verb::Discover | Verb::Outside)
            && (group, self.resource.as_str()) != ("coordination.k8s.io", "leases")
            && !matches!(group, "authentication.k8s.io" | "authorization.k8s.io")
    }

    pub(crate) fn parse<B>(request: &http::Request<B>, body: &[u8]) -> Self {
        let uri = request.uri();
        let segments: Vec<_> = uri.path().split('/').filter(|part| !part.is_empty()).collect();
        let (group, rest) = match segments.as_slice() {
            ["api", _version, rest @ ..] => ("", rest),
            ["apis", group, _version, rest @ ..] => (*group, rest),
            _ => ("", &[][..]),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let part = |index: usize| rest.get(index).map(|part| (*part).to_owned());
        let query = |pair: &str| uri.query().is_some_and(|q| q.split('&').any(|p| p == pair));
        let applies = (request.headers().get(CONTENT_TYPE))
            .is_some_and(|value| value.as_bytes().starts_with(b"application/apply-patch"));

        let verb = match *request.method() {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH if applies => Verb::Apply,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ if rest.is_empty() => Verb::Discover,
            _ if query("watch=true") || query("watch=1") => Verb::Watch,
            _ if rest.len() == 1 => Verb::List,
            _ => Verb::Get,
        };
        // A create has the name in its body, and a delete its options.
        let body: Value = match verb {
            Verb::Create | Verb::Delete => serde_json::from_slice(body).unwrap_or_default(),
            _ => Value::Null,
        };
        let name_in_body = body["metadata"]["name"].as_str().filter(|name| !name.is_empty());
        Self {
            verb,
            group: group.to_owned(),
            resource: part(0).unwrap_or_default(),
            subresource: part(2),
            namespace: namespace.map(str::to_owned),
            name: part(1).or_else(|| name_in_body.map(str::to_owned)),
            dry_run: query("dryRun=All") || (verb == Verb::Delete && body["dryRun"][0] == "All"),
            status: None,
            uri: uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.verb, self.group.as_str()) {
            (Verb::Discover, _) => write!(f, "{} {}", self.verb, self.uri)?,
            (verb, "") => write!(f, "{verb} {}", self.resource)?,
            (verb, group) => write!(f, "{verb} {}.{group}", self.resource)?,
        }
        if let Some(subresource) = &self.subresource {
            write!(f, "/{subresource}")?;
        }
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => write!(f, " {namespace}/{name}")?,
            (Some(namespace), None) => write!(f, " in {namespace}")?,
            (None, Some(name)) => write!(f, " {name}")?,
            (None, None) => {}
        }
        if self.dry_run {
            f.write_str(" (dry-run)")?;
        }
        self.status.map_or(Ok(()), |status| write!(f, " -> {status}"))
    }
}

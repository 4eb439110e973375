use std::collections::BTreeSet;

/// The namespaces that a process works in. The default is the whole cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope(BTreeSet<String>);

impl Scope {
    /// Only these namespaces, besides cluster-scoped objects. None at all means every namespace.
    pub fn namespaces(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(names.into_iter().map(Into::into).collect())
    }

    /// The namespaces, in order; none for the whole cluster.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Whether an object in this namespace, or in none, is within the scope.
    pub fn includes(&self, namespace: Option<&str>) -> bool {
        self.0.is_empty() || namespace.is_none_or(|namespace| self.0.contains(namespace))
    }

    /// The namespace of each request that it takes to cover the scope.
    pub(crate) fn parts(&self, namespaced: bool) -> Vec<Option<&str>> {
        if namespaced && !self.0.is_empty() { self.names().map(Some).collect() } else { vec![None] }
    }
}

use std::sync::Arc;

use trimtab_core::ObjectKey;

/// A namespace and a name, within one kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name(Arc<str>);

impl Name {
    pub(crate) fn of(key: &ObjectKey) -> Self {
        Self([key.namespace.as_deref().unwrap_or_default(), "/", &key.name].concat().into())
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.0.split_once('/').map(|(namespace, _)| namespace).filter(|it| !it.is_empty())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }
}

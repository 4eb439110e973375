//! Secret fields of a thing outside the cluster.

use std::{
    fmt,
    hash::{BuildHasher, Hash, RandomState},
    sync::LazyLock,
};

use serde::{Serialize, Serializer};
use serde_json::Value;

const PREFIX: &str = "\0hidden:";

/// A field that is compared, and never shown. A diff says only whether it changes.
///
/// It serializes as a hash under a key that no other process has, so do not send it anywhere:
/// [`expose`](Self::expose) it.
///
/// ```
/// let password = trimtab_reconciler::Hidden::new("plum");
/// assert_eq!(format!("{password:?}"), "(hidden)");
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Hidden<T>(T);

impl<T> Hidden<T> {
    /// Hides `value`.
    pub fn new(value: T) -> Self {
        Self(value)
    }

    /// The value.
    pub fn expose(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Hidden<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

impl<T: Hash> Serialize for Hidden<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        serializer.collect_str(&format_args!("{PREFIX}{:016x}", KEY.hash_one(&self.0)))
    }
}

/// `state` with words for its hidden fields, which say whether each differs from that in `earlier`.
pub(crate) fn mask(state: &Value, earlier: &Value) -> Value {
    match state {
        Value::String(text) if text.starts_with(PREFIX) => {
            if earlier.is_null() || earlier == state { "(hidden)" } else { "(hidden, changed)" }
                .into()
        }
        Value::Object(fields) => {
            fields.iter().map(|(name, it)| (name.clone(), mask(it, &earlier[name]))).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().map(|(at, it)| mask(it, &earlier[at])).collect()
        }
        shown => shown.clone(),
    }
}

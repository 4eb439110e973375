use std::{fmt, ops::RangeInclusive, sync::Arc};

use super::{Request, Verb};

type Condition = Arc<dyn Fn(&Request) -> bool + Send + Sync>;

/// Chooses the requests that a fault strikes. Each method narrows the choice.
///
/// ```
/// use trimtab_testkit::{Match, Verb};
///
/// let second_status_write = Match::writes().subresource("status").nth(2);
/// let secret_watches = Match::verb(Verb::Watch).resource("secrets");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Match {
    conditions: Vec<Condition>,
    turns: RangeInclusive<usize>,
    is_outside: bool,
}

impl Match {
    /// Every request.
    pub fn any() -> Self {
        Self { conditions: Vec::new(), turns: 1..=usize::MAX, is_outside: false }
    }

    /// Every [outside call](super::Tap::outside_calls). No other choice includes them.
    pub fn outside() -> Self {
        Self { is_outside: true, ..Self::any() }
    }

    /// Every [write](Request::is_write).
    pub fn writes() -> Self {
        Self::any().when(Request::is_write)
    }

    /// Every request with this verb.
    pub fn verb(verb: Verb) -> Self {
        Self { is_outside: verb == Verb::Outside, ..Self::any() }
            .when(move |request| request.verb == verb)
    }

    /// Only for this plural, such as `deployments`, and its subresources.
    pub fn resource(self, resource: impl Into<String>) -> Self {
        let resource = resource.into();
        self.when(move |request| request.resource == resource)
    }

    /// Only for this subresource, such as `status`.
    pub fn subresource(self, subresource: impl Into<String>) -> Self {
        let subresource = Some(subresource.into());
        self.when(move |request| request.subresource == subresource)
    }

    /// Only in this namespace. A cluster-wide request is in none.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        let namespace = Some(namespace.into());
        self.when(move |request| request.namespace == namespace)
    }

    /// Only for objects of this name.
    pub fn name(self, name: impl Into<String>) -> Self {
        let name = Some(name.into());
        self.when(move |request| request.name == name)
    }

    /// Only where `condition` holds. It must not call the [`Tap`](super::Tap).
    pub fn when(mut self, condition: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.conditions.push(Arc::new(condition));
        self
    }

    /// Only the `n`-th matching request after the injection, counting from 1.
    pub fn nth(self, n: usize) -> Self {
        Self { turns: n..=n, ..self }
    }

    /// Only the first `n` matching requests after the injection.
    pub fn times(self, n: usize) -> Self {
        Self { turns: 1..=n, ..self }
    }

    /// Whether `request` is chosen. `seen` counts the requests that met the conditions.
    pub(super) fn matches(&self, request: &Request, seen: &mut usize) -> bool {
        self.is_outside == (request.verb == Verb::Outside)
            && self.conditions.iter().all(|condition| condition(request))
            && {
                *seen += 1;
                self.turns.contains(seen)
            }
    }
}

impl fmt::Debug for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Match").field("turns", &self.turns).finish_non_exhaustive()
    }
}

use std::{borrow::Cow, error::Error as StdError, fmt, time::Duration};

use trimtab_runtime::Error as RuntimeError;

type Source = Box<dyn StdError + Send + Sync>;

/// The result of a hook, or of running an operator.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a hook does not go on: it [waits](Self::wait), it failed and is [retried](Self::retry), or
/// it failed [for good](Self::permanent).
///
/// `?` converts any error. Those of kube and trimtab are sorted by their cause; others are retried.
/// For that, this type is no `std::error::Error`, just as `anyhow::Error` is none. `?` still turns
/// it into a `Box<dyn Error>`. From anyhow use `.map_err(Error::retry)`, and to it
/// `.map_err(anyhow::Error::msg)`.
///
/// ```
/// # use std::time::Duration;
/// # use trimtab_controller::Error;
/// let wait = Error::wait("the backup is running").after(Duration::from_secs(30));
/// assert!(wait.is_wait());
/// ```
pub struct Error(Box<Inner>);

struct Inner {
    class: Class,
    reason: Cow<'static, str>,
    message: String,
    after: Option<Duration>,
    source: Option<Source>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Wait,
    Permanent,
    /// The pass worked from a state that has changed. That is routine, and not reported at first.
    Stale,
    Retry,
}

impl Error {
    /// Not yet. This is no failure and causes no backoff: the parent is reconciled again when it,
    /// a child or an input changes, or [after](Self::after) a delay.
    pub fn wait(reason: impl Into<String>) -> Self {
        Self::new(Class::Wait, "Waiting", reason.into(), None)
    }

    /// A failure that may pass. It is retried with backoff.
    pub fn retry(error: impl Into<Source>) -> Self {
        let source = error.into();
        Self::new(Class::Retry, "Failed", chain(&*source), Some(source))
    }

    /// A failure that needs a change. It sets `Stalled`, and is retried only every ten minutes.
    pub fn permanent(error: impl Into<Source>) -> Self {
        let mut error = Self::retry(error);
        error.0.class = Class::Permanent;
        error
    }

    pub(crate) fn no_parent(name: &str) -> Self {
        Self::permanent(format!("no parent is called {name:?}; give its NAME or NAMESPACE/NAME"))
    }

    fn new(class: Class, reason: &'static str, message: String, source: Option<Source>) -> Self {
        Self(Box::new(Inner { class, reason: reason.into(), message, after: None, source }))
    }

    /// When to try again: at the latest for a wait or a permanent error, at the earliest otherwise.
    #[must_use]
    pub fn after(mut self, delay: Duration) -> Self {
        self.0.after = Some(delay);
        self
    }

    /// The `reason` of the conditions that report it, in CamelCase. While a wait has the reason
    /// `Progressing`, a change of its message alone is written at most every three seconds.
    #[must_use]
    pub fn with_reason(mut self, reason: impl Into<Cow<'static, str>>) -> Self {
        self.0.reason = reason.into();
        self
    }

    /// Says where it happened, in front of the message.
    #[must_use]
    pub fn context(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// One error for several. Failures hide waits, and it is permanent only if all failures are.
    pub fn join(errors: impl IntoIterator<Item = Self>) -> Option<Self> {
        let (waits, failures): (Vec<_>, Vec<_>) = errors.into_iter().partition(Self::is_wait);
        let mut errors = if failures.is_empty() { waits } else { failures };
        let message = errors.iter().map(|it| it.0.message.as_str()).collect::<Vec<_>>().join("; ");
        let class = errors.iter().map(|it| it.0.class).max()?;
        errors.retain(|it| it.0.class == class);
        let delays = errors.iter().filter_map(Self::delay);
        let after = if class == Class::Retry { delays.max() } else { delays.min() };
        let mut joined = errors.swap_remove(0);
        (joined.0.message, joined.0.after) = (message, after);
        Some(joined)
    }

    /// Whether this is a wait, and no failure.
    pub fn is_wait(&self) -> bool {
        self.0.class == Class::Wait
    }

    /// Whether this failure needs a change.
    pub fn is_permanent(&self) -> bool {
        self.0.class == Class::Permanent
    }

    /// Whether it is the wait for something that is on its way, such as a rollout.
    pub(crate) fn is_progressing(&self) -> bool {
        self.is_wait() && self.reason() == "Progressing"
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.0.class == Class::Stale
    }

    /// The delay given to [`after`](Self::after), or asked for by the server.
    pub fn delay(&self) -> Option<Duration> {
        self.0.after
    }

    /// The `reason` of the conditions that report it.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// The error that this was made from, if it is an `E`.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.0.source.as_ref()?.downcast_ref()
    }

    fn from_runtime(error: &RuntimeError) -> Self {
        let sort = |error: &RuntimeError| {
            let (class, reason) = match error {
                RuntimeError::Lingering(_) | RuntimeError::Uncollected(_) => {
                    (Class::Wait, "Waiting")
                }
                RuntimeError::Stale(_) => (Class::Stale, "Changed"),
                RuntimeError::Immutable { .. } => (Class::Permanent, "Immutable"),
                _ if error.is_permanent() => (Class::Permanent, "Invalid"),
                RuntimeError::Foreign { .. } | RuntimeError::Unowned(_) => {
                    (Class::Retry, "Conflict")
                }
                RuntimeError::Forbidden { .. } => (Class::Retry, "Forbidden"),
                _ => (Class::Retry, "Failed"),
            };
            let mut sorted = Self::new(class, reason, error.to_string(), None);
            // What is in the way may be someone else's, in which case no watch of ours sees it go.
            sorted.0.after =
                error.retry_after().or((class == Class::Wait).then_some(Duration::from_secs(5)));
            sorted
        };
        Self::join(error.each().iter().map(sort)).unwrap_or_else(|| Self::retry(error.to_string()))
    }
}

impl<E: StdError + Send + Sync + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        let source: Source = Box::new(error);
        let mut sorted = if let Some(error) = source.downcast_ref::<RuntimeError>() {
            Self::from_runtime(error)
        } else if let Some(error) = source.downcast_ref::<trimtab_core::Error>() {
            Self::from_runtime(&error.clone().into())
        } else if let Some(kube::Error::Api(status)) = source.downcast_ref() {
            Self::from_runtime(&status.as_ref().into())
        } else {
            return Self::retry(source);
        };
        sorted.0.source = Some(source);
        sorted
    }
}

/// The message with those of its causes that it does not repeat. The server's own words go
/// through the runtime, which withholds what may quote a Secret.
fn chain(error: &(dyn StdError + 'static)) -> String {
    let causes = || std::iter::successors(Some(error), |cause| (*cause).source()).take(8);
    // kube's own client quotes what a failing exec plugin printed.
    let login = causes().find(|cause| cause.is::<kube::client::AuthError>());
    if let Some(fault) = login.and_then(trimtab_client::Error::behind) {
        return fault.to_string();
    }
    let refusal = causes().find_map(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(RuntimeError::from(status.as_ref())),
        _ => None,
    });
    let Some(refusal) = refusal else {
        return causes().map(ToString::to_string).fold(String::new(), append);
    };
    // An outer error adds its context unless it repeats the inner one.
    let context = causes().map(ToString::to_string).take_while(|text| !text.contains("ApiError"));
    context.chain([refusal.to_string()]).fold(String::new(), append)
}

fn append(message: String, cause: String) -> String {
    match message.is_empty() {
        true => cause,
        false if message.contains(&cause) => message,
        false => format!("{message}: {cause}"),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// The message, which is what `main` prints when it returns an error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<Error> for Box<dyn StdError> {
    fn from(error: Error) -> Self {
        Source::from(error)
    }
}

impl From<Error> for Source {
    fn from(error: Error) -> Self {
        error.0.message.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_hide_waits_and_one_that_may_pass_is_retried() {
        let joined = |errors: Vec<Error>| {
            let error = Error::join(errors).unwrap();
            (error.to_string(), error.is_wait(), error.is_permanent())
        };
        assert_eq!(joined(vec![Error::wait("a"), Error::wait("b")]), ("a; b".into(), true, false));
        assert_eq!(
            joined(vec![Error::wait("a"), Error::permanent("b")]),
            ("b".into(), false, true)
        );
        assert_eq!(
            joined(vec![Error::permanent("a"), Error::retry("b")]),
            ("a; b".into(), false, false)
        );
    }

    #[test]
    fn a_failed_login_of_kubes_own_client_is_not_quoted() {
        let login = kube::Error::Auth(kube::client::AuthError::AuthExec("plum-4471".into()));
        let shown = Error::from(login).to_string();
        assert!(shown.contains("cannot get credentials") && !shown.contains("plum"), "{shown}");
    }

    #[test]
    fn a_hooks_own_request_about_a_secret_is_not_quoted() {
        let message = "failed to create typed patch object (a/b; /v1, Kind=Secret): got plum-4471";
        let refusal =
            || kube::Error::Api(kube::core::Status::failure(message, "").with_code(500).boxed());
        for error in [Error::from(refusal()), Error::permanent(refusal())] {
            assert!(error.is_permanent() && !format!("{error:?}").contains("plum"), "{error}");
        }
    }
}

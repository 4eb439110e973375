use std::{error::Error as StdError, io, iter::successors};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault on this side of the connection, with its remedy. No variant holds a credential, a
/// plugin's output or a line of a kubeconfig.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no kubeconfig and no service account; the text says where they were looked for.
    #[error("{0}")]
    Unconfigured(String),

    /// The configuration cannot be used until someone corrects it.
    #[error("{0}")]
    Invalid(String),

    /// The credentials, the proxy, TLS or a limit of this process kept a request from being sent.
    #[error("{0}")]
    Connect(String),
}

impl Error {
    /// The fault on this side that made a request fail, if there is one. `error` can be that of
    /// any kube client.
    pub fn behind(error: &(dyn StdError + 'static)) -> Option<Self> {
        causes(error).find_map(|cause| {
            if cause.downcast_ref().is_some_and(is_out_of_descriptors) {
                Some(Self::Connect(
                    "cannot open a connection: this process has too many open files; \
                     raise the limit with `ulimit -n`"
                        .into(),
                ))
            } else if cause.is::<kube::client::AuthError>() {
                Some(Self::Connect(
                    "cannot get credentials, and the reason is withheld, as it may quote them; \
                     `kubectl auth whoami` shows it"
                        .into(),
                ))
            } else {
                cause.downcast_ref().cloned()
            }
        })
    }
}

/// `error` and all below it. `io::Error::source` would skip the error that it wraps.
pub(crate) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    successors(Some(error), |cause| match cause.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => (*cause).source(),
    })
}

pub(crate) fn innermost(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    cfg!(unix) && matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plugin_output_in_an_error_of_kubes_own_client_is_withheld() {
        let error = kube::Error::Auth(kube::client::AuthError::AuthExec("hunter2".into()));
        let shown = format!("{:?}", Error::behind(&error).unwrap());
        assert!(shown.contains("cannot get credentials") && !shown.contains("hunter2"), "{shown}");
    }
}

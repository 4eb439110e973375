use std::{collections::HashMap, ffi::OsString, path::PathBuf};

/// What a process is told about its cluster from outside.
pub(crate) struct Environment {
    pub(crate) variables: HashMap<OsString, OsString>,
    pub(crate) home: Option<PathBuf>,
    pub(crate) service_account: PathBuf,
}

impl Environment {
    pub(crate) fn of_process() -> Self {
        Self {
            variables: std::env::vars_os().collect(),
            home: std::env::home_dir(),
            service_account: "/var/run/secrets/kubernetes.io/serviceaccount".into(),
        }
    }

    /// An empty variable counts as unset.
    pub(crate) fn get(&self, name: &str) -> Option<&OsString> {
        self.variables.get(&OsString::from(name)).filter(|value| !value.is_empty())
    }

    pub(crate) fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| value.to_string_lossy().into_owned())
    }

    /// These variables, with the home and the service account under `root`.
    #[cfg(test)]
    pub(crate) fn fake(root: &std::path::Path, variables: &[(&str, &str)]) -> Self {
        Self {
            variables: variables.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            home: Some(root.into()),
            service_account: root.join("account"),
        }
    }
}

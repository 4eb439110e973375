//! One kubeconfig file.

use std::{
    collections::HashSet,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use kube::config::{AuthInfo, Cluster, Context, Kubeconfig};
use secrecy::ExposeSecret;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::error::{Error, Result};

pub(crate) struct File {
    pub(crate) path: PathBuf,
    documents: Vec<Kubeconfig>,
}

impl File {
    /// `None` if there is no such file.
    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| {
                invalid(path, format!("{error}; name a file that you can read"))
            })?,
        };
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        parse::<IgnoredAny>(&text)
            .map_err(|at| invalid(path, format!("it is not valid YAML{at}; correct it")))?;
        let documents = parse(&text).map_err(|at| {
            invalid(path, format!("a field is missing or has the wrong type{at}; correct it"))
        })?;
        match documents.iter().find_map(repeated_name) {
            Some(fault) => Err(invalid(path, fault)),
            None => Ok(Some(Self { path: path.into(), documents })),
        }
    }

    pub(crate) fn has_clusters(&self) -> bool {
        self.documents.iter().any(|it| !it.clusters.is_empty())
    }

    pub(crate) fn current_context(&self) -> Option<&str> {
        let mut names = self.documents.iter().filter_map(|it| it.current_context.as_deref());
        names.find(|name| !name.is_empty())
    }

    pub(crate) fn context(&self, name: &str) -> Option<Context> {
        let named = self.documents.iter().flat_map(|it| &it.contexts).find(|it| it.name == name)?;
        let mut context = named.context.clone().unwrap_or_default();
        unset_if_empty([&mut context.namespace, &mut context.user]);
        Some(context)
    }

    pub(crate) fn cluster(&self, name: &str) -> Option<Cluster> {
        let named = self.documents.iter().flat_map(|it| &it.clusters).find(|it| it.name == name)?;
        let mut cluster = named.cluster.clone().unwrap_or_default();
        unset_if_empty([
            &mut cluster.server,
            &mut cluster.certificate_authority,
            &mut cluster.certificate_authority_data,
            &mut cluster.proxy_url,
            &mut cluster.tls_server_name,
        ]);
        self.resolve(&mut cluster.certificate_authority);
        Some(cluster)
    }

    pub(crate) fn user(&self, name: &str) -> Option<AuthInfo> {
        let mut users = self.documents.iter().flat_map(|it| &it.auth_infos);
        let mut user = users.find(|it| it.name == name)?.auth_info.clone().unwrap_or_default();
        unset_if_empty([
            &mut user.username,
            &mut user.token_file,
            &mut user.client_certificate,
            &mut user.client_certificate_data,
            &mut user.client_key,
            &mut user.impersonate,
            &mut user.impersonate_uid,
        ]);
        for secret in [&mut user.token, &mut user.password, &mut user.client_key_data] {
            secret.take_if(|it| it.expose_secret().is_empty());
        }
        for path in [&mut user.token_file, &mut user.client_certificate, &mut user.client_key] {
            self.resolve(path);
        }
        // A bare name is looked up in PATH.
        if let Some(exec) = &mut user.exec
            && exec.command.as_ref().is_some_and(|it| it.contains(std::path::is_separator))
        {
            self.resolve(&mut exec.command);
        }
        Some(user)
    }

    /// A relative path starts at the file's folder, wherever the process goes later.
    fn resolve(&self, path: &mut Option<String>) {
        let file = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        if let (Some(path), Some(folder)) = (path, file.parent()) {
            *path = folder.join(&path).to_string_lossy().into_owned();
        }
    }

    /// Changes one user in the file at `path`, under the lock file that kubectl takes.
    pub(crate) fn edit_user(
        path: &Path,
        name: &str,
        edit: impl FnOnce(&mut AuthInfo),
    ) -> io::Result<()> {
        let lock = path.with_added_extension("lock");
        fs::File::create_new(&lock)?;
        let _unlock_on_drop = tempfile::TempPath::try_from_path(lock)?;
        let file = Self::read(path).map_err(io::Error::other)?;
        let mut documents = file.ok_or(io::ErrorKind::NotFound)?.documents;
        let user =
            documents.iter_mut().flat_map(|it| &mut it.auth_infos).find(|it| it.name == name);
        edit(user.and_then(|it| it.auth_info.as_mut()).ok_or(io::ErrorKind::NotFound)?);
        let text = serde_saphyr::to_string_multiple(&documents).map_err(io::Error::other)?;

        let target = path.canonicalize()?;
        let permissions = target.metadata()?.permissions();
        if permissions.readonly() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let mut new = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
        new.write_all(text.as_bytes())?;
        new.as_file().set_permissions(permissions)?;
        new.as_file().sync_all()?;
        new.persist(target)?;
        Ok(())
    }
}

pub(crate) fn invalid(path: &Path, fault: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("cannot use the kubeconfig {}: {fault}", path.display()))
}

/// The error is only a position: the parser's own words quote the input, tokens included.
fn parse<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    let mut options = serde_saphyr::Options::default();
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let position = error.location().map(|at| (at.line(), at.column()));
        position
            .map(|(line, column)| format!(" at line {line}, column {column}"))
            .unwrap_or_default()
    })
}

fn repeated_name(document: &Kubeconfig) -> Option<String> {
    let clusters = document.clusters.iter().map(|it| ("clusters", &it.name));
    let contexts = document.contexts.iter().map(|it| ("contexts", &it.name));
    let users = document.auth_infos.iter().map(|it| ("users", &it.name));
    let mut seen = HashSet::new();
    let (list, name) = clusters.chain(contexts).chain(users).find(|it| !seen.insert(*it))?;
    Some(format!("it has two {list} called {name:?}; remove or rename one"))
}

fn unset_if_empty<const N: usize>(fields: [&mut Option<String>; N]) {
    for field in fields {
        field.take_if(|it| it.is_empty());
    }
}

//! Chooses the cluster and the user: from the kubeconfigs, or from the Pod.

use std::path::{Path, PathBuf};

use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, Context},
};

use crate::{
    environment::Environment,
    error::{Error, Result},
    kubeconfig::{File, invalid},
    pem,
    proxy::Proxy,
    url::{has_valid_address, host, is_https, is_loopback},
};

pub(crate) struct Settings {
    /// Its `proxy_url` is not used.
    pub(crate) config: Config,
    pub(crate) proxy: Option<Proxy>,
    pub(crate) user: Option<UserEntry>,
}

/// Where in the kubeconfigs the user is defined.
#[derive(Clone)]
pub(crate) struct UserEntry {
    pub(crate) file: PathBuf,
    pub(crate) name: String,
}

pub(crate) fn load(
    file: Option<&Path>,
    context: Option<&str>,
    environment: &Environment,
) -> Result<Settings> {
    let (mut paths, is_named) = match (file, environment.get("KUBECONFIG")) {
        (Some(file), _) => (vec![file.to_owned()], true),
        // The usual way to ask for no kubeconfig.
        (None, Some(list)) if list == "/dev/null" => (Vec::new(), false),
        (None, Some(list)) => (std::env::split_paths(list).collect(), true),
        (None, None) => {
            (environment.home.iter().map(|home| home.join(".kube/config")).collect(), false)
        }
    };
    paths.retain(|path| !path.as_os_str().is_empty());
    let files = paths.iter().filter_map(|path| File::read(path).transpose());
    let files = files.collect::<Result<Vec<_>>>()?;
    if let (Some(file), []) = (file, &files[..]) {
        return Err(invalid(file, "it does not exist; correct the path"));
    }

    let list = Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join(", ");
    let fault = |fault: String| invalid(Path::new(&list), fault);
    let name = context.or_else(|| files.iter().find_map(File::current_context));
    let chosen = name.map(|name| {
        files.iter().find_map(|file| file.context(name)).ok_or_else(|| {
            fault(format!("it has no context {name:?}; `kubectl config get-contexts` lists them"))
        })
    });
    let chosen = chosen.transpose()?;

    let names_no_cluster = chosen.as_ref().is_none_or(|it| it.cluster.is_empty());
    if names_no_cluster && !files.iter().any(File::has_clusters) {
        if is_named {
            return Err(Error::Unconfigured(format!(
                "{list} is missing or has no cluster, and a Pod's service account is used only \
                 where no kubeconfig is named"
            )));
        }
        return in_cluster(chosen.and_then(|it| it.namespace), environment);
    }
    let Some(chosen) = chosen else {
        return Err(fault(
            "it has no current-context; choose one with `kubectl config use-context`".into(),
        ));
    };
    let cluster = files.iter().find_map(|file| Some((file, file.cluster(&chosen.cluster)?)));
    let (origin, cluster) = cluster.ok_or_else(|| {
        fault(format!(
            "it has no cluster {:?}; correct the context {:?}",
            chosen.cluster,
            name.unwrap_or_default()
        ))
    })?;
    let user = chosen.user.as_ref().and_then(|name| {
        let (file, user) = files.iter().find_map(|file| Some((file, file.user(name)?)))?;
        Some((UserEntry { file: file.path.clone(), name: name.clone() }, user))
    });
    let (entry, user) = user.unzip();

    let cluster_fault =
        |fault| invalid(&origin.path, format!("cluster {:?}: {fault}", chosen.cluster));
    let config = configure(&chosen, &cluster, user.unwrap_or_default()).map_err(cluster_fault)?;
    let proxy = match &cluster.proxy_url {
        Some(url) => Some(Proxy::parse("proxy-url", url).map_err(cluster_fault)?),
        None => Proxy::from_environment(&config.cluster_url, environment)?,
    };
    Ok(Settings { config, proxy, user: entry })
}

fn configure(context: &Context, cluster: &Cluster, mut user: AuthInfo) -> Result<Config, String> {
    let server = cluster.server.as_deref().ok_or("it has no server; add its URL")?;
    let mut config = Config::new(server_url(server.trim())?);
    config.root_cert = pem::authorities(
        "certificate-authority",
        cluster.certificate_authority_data.as_deref(),
        cluster.certificate_authority.as_deref(),
    )?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    if config.accept_invalid_certs && config.root_cert.is_some() {
        return Err("insecure-skip-tls-verify would ignore its certificate-authority; \
                    remove insecure-skip-tls-verify"
            .into());
    }
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(namespace) = &context.namespace {
        config.default_namespace.clone_from(namespace);
    }
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        let unreadable = |_| "its certificate-authority-data is not base64 on one line; rewrite it";
        exec.cluster = Some(cluster.try_into().map_err(unreadable)?);
    }

    // Credentials do not leave this machine unencrypted.
    let url = &config.cluster_url;
    if !is_https(url) && !is_loopback(host(url)) {
        user = AuthInfo {
            impersonate: user.impersonate,
            impersonate_uid: user.impersonate_uid,
            impersonate_groups: user.impersonate_groups,
            impersonate_user_extra: user.impersonate_user_extra,
            ..AuthInfo::default()
        };
    }
    config.auth_info = user;
    Ok(config)
}

fn server_url(text: &str) -> Result<Uri, &'static str> {
    let text = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let url = text.parse().ok().filter(has_valid_address);
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        .ok_or("its server is not a valid URL; write it like https://HOST:PORT")
}

fn in_cluster(namespace: Option<String>, environment: &Environment) -> Result<Settings> {
    let path = |name: &str| environment.service_account.join(name);
    let (Some(host), Some(port)) =
        (environment.text("KUBERNETES_SERVICE_HOST"), environment.text("KUBERNETES_SERVICE_PORT"))
    else {
        return Err(Error::Unconfigured("~/.kube/config is missing or has no cluster".into()));
    };
    let unusable = |fault: &str| Error::Invalid(format!("cannot use the service account: {fault}"));
    if !path("token").is_file() {
        return Err(unusable(&format!(
            "{} does not exist; set automountServiceAccountToken in the Pod, or set KUBECONFIG",
            path("token").display()
        )));
    }
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let mut config = Config::new(server_url(&format!("{host}:{port}")).map_err(|_| {
        unusable("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are no address; correct them")
    })?);
    config.root_cert = pem::authorities("the CA bundle", None, path("ca.crt").to_str())
        .map_err(|fault| unusable(&fault))?;
    config.root_cert_file = Some(path("ca.crt"));
    config.auth_info.token_file = Some(path("token").to_string_lossy().into_owned());
    let mounted = || Some(std::fs::read_to_string(path("namespace")).ok()?.trim().to_owned());
    let namespace = namespace.or_else(|| environment.text("POD_NAMESPACE")).or_else(mounted);
    if let Some(namespace) = namespace.filter(|it| !it.is_empty()) {
        config.default_namespace = namespace;
    }
    Ok(Settings { config, proxy: None, user: None })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const POD: &str = "https://[fd00::1]:443/";
    const GOOD: &str = "current-context: a
contexts: [{name: a, context: {cluster: a, user: a, namespace: ''}}]
clusters: [{name: a, cluster: {server: 'a.test:6443', proxy-url: ''}}]
users: [{name: a, user: {token: hunter2}}]";

    /// Loads in a Pod, where `text` is the default kubeconfig and `$` in a variable is its path.
    /// Nothing is connected to.
    fn load_in_pod(text: Option<&str>, variables: &[(&str, &str)]) -> Result<Config> {
        let root = tempfile::tempdir().unwrap();
        let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        let account = [("token", "t"), ("namespace", "pod\n"), ("ca.crt", certificate)];
        let account = account.map(|(name, text)| (format!("account/{name}"), text));
        for (name, text) in account.into_iter().chain(text.map(|it| (".kube/config".into(), it))) {
            fs::create_dir_all(root.path().join(&name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), text).unwrap();
        }
        let pod = [("KUBERNETES_SERVICE_HOST", "fd00::1"), ("KUBERNETES_SERVICE_PORT", "443")];
        let mut environment = Environment::fake(root.path(), &pod);
        for (name, value) in variables {
            let value = value.replace('$', root.path().join(".kube/config").to_str().unwrap());
            environment.variables.insert(name.into(), value.into());
        }
        load(None, None, &environment).map(|settings| settings.config)
    }

    #[test]
    fn a_faulty_kubeconfig_never_leads_to_the_pods_cluster() {
        let changed = |from, to| GOOD.replace(from, to);
        for (text, expected) in [
            (changed("hunter2}}]", "hunter2"), "not valid YAML at line 4"),
            (changed("{token: hunter2}", "hunter2"), "wrong type at line 4"),
            (changed("current-context: a", "current-context: b"), "no context \"b\""),
            (changed("current-context: a", ""), "no current-context"),
            (changed("cluster: a,", "cluster: b,"), "no cluster \"b\""),
            (changed("'a.test:6443'", "''"), "no server"),
            (changed("a.test:6443", "https://me:hunter2/@a.test"), "not a valid URL"),
            (changed("proxy-url: ''", "proxy-url: 'ftp://me:hunter2@b'"), "proxy-url"),
            (changed("proxy-url: ''", "certificate-authority: none"), ".kube/none"),
            (changed("proxy-url: ''", "certificate-authority-data: AAAA"), "no valid certificate"),
            (changed("clusters: [", "clusters: [{name: a}, "), "two clusters called \"a\""),
        ] {
            for variables in [&[][..], &[("KUBECONFIG", "$")]] {
                let error = load_in_pod(Some(&text), variables).unwrap_err().to_string();
                assert!(error.contains(expected) && error.contains(".kube/config"), "{error}");
                assert!(!error.contains("hunter2"), "{error}");
            }
        }
        for text in [None, Some("")] {
            let error = load_in_pod(text, &[("KUBECONFIG", "$")]).unwrap_err();
            assert!(matches!(error, Error::Unconfigured(_)), "{error}");
        }
    }

    #[test]
    fn the_pods_cluster_is_used_where_no_other_is_named() {
        let only_namespace =
            "current-context: a\ncontexts: [{name: a, context: {cluster: '', namespace: yard}}]";
        for (text, variables, server, namespace) in [
            (None, &[][..], POD, "pod"),
            (Some(""), &[("KUBECONFIG", "")], POD, "pod"),
            (None, &[("POD_NAMESPACE", "shop")], POD, "shop"),
            (Some(only_namespace), &[], POD, "yard"),
            (Some(GOOD), &[("KUBECONFIG", "/dev/null")], POD, "pod"),
            (Some(GOOD), &[], "https://a.test:6443/", "default"),
        ] {
            let config = load_in_pod(text, variables).unwrap();
            let found = (config.cluster_url.to_string(), &*config.default_namespace);
            assert_eq!(found, (server.into(), namespace), "{text:?} with {variables:?}");
        }
    }

    #[test]
    fn a_token_does_not_leave_the_machine_unencrypted() {
        for (server, is_sent) in [("http://a.test", false), ("http://localhost:8001", true)] {
            let config = load_in_pod(Some(&GOOD.replace("a.test:6443", server)), &[]).unwrap();
            assert_eq!(config.auth_info.token.is_some(), is_sent, "{server}");
        }
    }
}

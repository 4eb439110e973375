//! A container's variables, and references to them.

use std::{collections::BTreeMap, io, net::Ipv4Addr};

use k8s_openapi::api::core::v1::{Container, EnvVarSource, Pod};
use kube::{Client, ResourceExt};

use super::{config::Reference, support::unsupported};

pub(super) type Env = BTreeMap<String, String>;

/// `envFrom` and then `env`, each in order, so that a later variable wins.
pub(super) async fn resolve(
    client: &Client,
    pod: &Pod,
    ip: Ipv4Addr,
    container: &Container,
) -> io::Result<Env> {
    let (mut env, namespace) = (Env::new(), pod.namespace().unwrap_or_default());
    for source in container.env_from.iter().flatten() {
        let map =
            source.config_map_ref.iter().map(|it| Reference::config_map(&it.name, it.optional));
        let secret = source.secret_ref.iter().map(|it| Reference::secret(&it.name, it.optional));
        let references: Vec<_> = map.chain(secret).collect();
        let prefix = source.prefix.as_deref().unwrap_or_default();
        for reference in references {
            for (key, value) in reference.read(client, &namespace).await? {
                env.insert(format!("{prefix}{key}"), String::from_utf8_lossy(&value).into());
            }
        }
    }
    for variable in container.env.iter().flatten() {
        let value = match &variable.value_from {
            Some(source) => value_from(client, pod, ip, source).await?,
            None => Some(expand(variable.value.as_deref().unwrap_or_default(), &env)),
        };
        env.extend(value.map(|value| (variable.name.clone(), value)));
    }
    Ok(env)
}

async fn value_from(
    client: &Client,
    pod: &Pod,
    ip: Ipv4Addr,
    source: &EnvVarSource,
) -> io::Result<Option<String>> {
    let (reference, key) = if let Some(selector) = &source.field_ref {
        return field(pod, ip, &selector.field_path).map(Some);
    } else if let Some(it) = &source.config_map_key_ref {
        (Reference::config_map(&it.name, it.optional), &it.key)
    } else if let Some(it) = &source.secret_key_ref {
        (Reference::secret(&it.name, it.optional), &it.key)
    } else {
        return Err(unsupported("variables from resources or files"));
    };
    let data = reference.read(client, &pod.namespace().unwrap_or_default()).await?;
    Ok(reference.value(&data, key)?.map(|value| String::from_utf8_lossy(value).into()))
}

fn field(pod: &Pod, ip: Ipv4Addr, path: &str) -> io::Result<String> {
    let subscript = path.strip_suffix("']").and_then(|path| path.split_once("['"));
    let spec = pod.spec.as_ref();
    let value = match subscript.unwrap_or((path, "")) {
        ("metadata.name", _) => pod.metadata.name.clone(),
        ("metadata.namespace", _) => pod.namespace(),
        ("metadata.uid", _) => pod.uid(),
        ("metadata.labels", key) => pod.labels().get(key).cloned(),
        ("metadata.annotations", key) => pod.annotations().get(key).cloned(),
        ("spec.nodeName", _) => spec.and_then(|spec| spec.node_name.clone()),
        ("spec.serviceAccountName", _) => spec.and_then(|spec| spec.service_account_name.clone()),
        ("status.podIP" | "status.podIPs", _) => Some(ip.to_string()),
        ("status.hostIP" | "status.hostIPs", _) => Some(Ipv4Addr::LOCALHOST.to_string()),
        _ => return Err(unsupported(format_args!("the field {path}"))),
    };
    Ok(value.unwrap_or_default())
}

/// Replaces each `$(NAME)` that is defined, and `$$` with `$`.
pub(super) fn expand(text: &str, env: &Env) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        if let Some((name, after)) = after.strip_prefix('(').and_then(|it| it.split_once(')')) {
            expanded.push_str(&env.get(name).cloned().unwrap_or_else(|| format!("$({name})")));
            rest = after;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_expanded_as_by_the_kubelet() {
        let env = Env::from([("A".into(), "1".into()), ("B".into(), "$(A)".into())]);
        for (text, expanded) in [
            ("x$(A)é$(A)", "x1é1"),
            ("$(B)", "$(A)"),
            ("$(MISSING)", "$(MISSING)"),
            ("$$(A) $$$(A)", "$(A) $1"),
            ("$A ${A} $(A $", "$A ${A} $(A $"),
        ] {
            assert_eq!(expand(text, &env), expanded, "{text}");
        }
    }
}

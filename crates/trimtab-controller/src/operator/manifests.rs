use k8s_openapi::api::{events::v1::Event, rbac::v1::PolicyRule};
use serde_json::{Value, json};
use trimtab_core::Object;
use trimtab_runtime::Kind;

use super::{Operator, rbac};
use crate::{Result, needs::Declaration, server::Installation};

/// Where and how [`Operator::manifests`] installs an operator.
#[derive(Clone, Debug)]
pub struct Install {
    namespace: String,
    image: Option<String>,
    command: Vec<String>,
    webhook_certificate: Option<String>,
}

impl Install {
    /// Into this namespace, which must exist.
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            image: None,
            command: Vec::new(),
            webhook_certificate: None,
        }
    }

    /// With a Deployment of this image, whose entry point is the operator.
    #[must_use]
    pub fn image(self, image: &str) -> Self {
        Self { image: Some(image.to_owned()), ..self }
    }

    /// The arguments that come before `run`, where the operator is a subcommand of its program.
    #[must_use]
    pub fn command(self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: words.into_iter().map(Into::into).collect(), ..self }
    }

    /// Has the operator's webhooks serve the certificate in this Secret, and make none. If it
    /// comes from a cert-manager `Certificate` of the same name, cert-manager injects the CA.
    #[must_use]
    pub fn webhook_certificate(self, secret: &str) -> Self {
        Self { webhook_certificate: Some(secret.to_owned()), ..self }
    }
}

impl Operator {
    /// What installs the operator: its CRDs, a ServiceAccount, the least RBAC that covers what its
    /// components declared, its webhooks, and with an image a Deployment. With [`namespaces`](Self::namespaces),
    /// namespaced kinds are allowed only there.
    ///
    /// # Errors
    ///
    /// If the operator is put together wrongly.
    ///
    /// ```
    /// # use trimtab_controller::{Install, Operator};
    /// let objects = Operator::new("kilns").manifests(&Install::new("yard").image("kilns:1"))?;
    /// assert!(objects.iter().any(|it| it.key().to_string() == "Deployment yard/kilns"));
    /// # Ok::<(), trimtab_controller::Error>(())
    /// ```
    pub fn manifests(&self, install: &Install) -> Result<Vec<Object>> {
        let declared = self.declare()?;
        let mut installation = self.installation(&declared, &install.namespace);
        installation.flags.certificate.clone_from(&install.webhook_certificate);
        let name = &installation.name;
        let mut all =
            declared.needs.crds.iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?;
        all.push(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": install.namespace}}));
        all.extend(self.permissions(&declared, &installation));
        all.extend(install.image.iter().map(|image| self.deployment(name, install, image)));
        if let Some(server) = self.server() {
            server.install(&installation, &mut all)?;
        }
        let label = |mut value| {
            self.complete_crd(&declared, &mut value)?;
            let mut object = Object::new(value)?;
            object.set_label("app.kubernetes.io/name", &self.name);
            Ok(object)
        };
        all.into_iter().map(label).collect()
    }

    fn permissions(&self, declared: &Declaration, installation: &Installation) -> Vec<Value> {
        let Installation { name: account, namespace: home, .. } = installation;
        let needs = &declared.needs;
        let grant =
            |name: &str, namespace, rules| rbac::grant(installation, name, namespace, rules);
        let with = |wanted: fn(&Kind) -> bool, extras: &[PolicyRule]| {
            json!([&rbac::rules(declared, wanted), extras].concat())
        };
        let name = format!("{account}-{home}");

        let mut all = Vec::new();
        if self.scope.names().next().is_none() {
            let extras = [&needs.rules[..], &needs.cluster_rules].concat();
            all.extend(grant(&name, None, with(|_| true, &extras)));
        } else {
            all.extend(grant(&name, None, with(Kind::is_cluster_scoped, &needs.cluster_rules)));
            for namespace in self.scope.names() {
                all.extend(grant(
                    &name,
                    Some(namespace),
                    with(|kind| !kind.is_cluster_scoped(), &needs.rules),
                ));
            }
            // Events about cluster-scoped objects go there.
            if declared.parents.iter().any(|(kind, _)| kind.is_cluster_scoped())
                && !self.scope.includes(Some("default"))
            {
                all.extend(grant(
                    &name,
                    Some("default"),
                    json!(rbac::rules(declared, |kind| *kind == Kind::of::<Event>())),
                ));
            }
        }
        if self.elect {
            let leases = json!([
                {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create"]},
                {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": [account], "verbs": ["get", "list", "update", "watch"]},
            ]);
            all.extend(grant(
                &format!("{account}:lease"),
                Some(self.lease_namespace.as_deref().unwrap_or(home)),
                leases,
            ));
        }
        all
    }

    fn deployment(&self, name: &str, install: &Install, image: &str) -> Value {
        let mut args = install.command.clone();
        args.extend(["run", "--listen=0.0.0.0:8080", "--log-format=json"].map(str::to_owned));
        args.extend(self.scope.names().map(|namespace| format!("--namespace={namespace}")));
        args.extend(
            (!self.selector.selects_all()).then(|| format!("--selector={}", self.selector)),
        );
        let instance = &name[name.len().saturating_sub(63)..].trim_start_matches('-');
        let labels =
            json!({"app.kubernetes.io/name": &*self.name, "app.kubernetes.io/instance": instance});
        let probe = |path: &str| json!({"httpGet": {"path": path, "port": "http"}});
        let mut container = json!({
            "name": "operator", "image": image, "args": args,
            "ports": [{"name": "http", "containerPort": 8080}],
            "livenessProbe": probe("/healthz"), "readinessProbe": probe("/readyz"),
            "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
            },
        });
        if let Some(name) = &self.installed_as {
            // Not a flag, so that the other commands get it too when they run in the Pod.
            container["env"] = json!([{"name": "TRIMTAB_INSTALLATION", "value": name}]);
        }
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"name": name, "namespace": install.namespace},
            "spec": {
                "selector": {"matchLabels": labels},
                "strategy": {"type": if self.elect { "RollingUpdate" } else { "Recreate" }},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": {
                        "serviceAccountName": name,
                        "terminationGracePeriodSeconds": self.drain.as_secs().saturating_add(5),
                        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
                        "containers": [container],
                    },
                },
            },
        })
    }
}

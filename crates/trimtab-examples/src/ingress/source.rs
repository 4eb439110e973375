//! Reads an Ingress and what it refers to.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use k8s_openapi::api::{
    core::v1::{Secret, Service},
    discovery::v1::EndpointSlice,
    networking::v1::{Ingress, IngressBackend, IngressClass},
};
use kube::{ResourceExt, core::Expression};
use trimtab::{
    Result,
    core::names::is_domain,
    syncer::{Context, IngressSyncer, Keep, Source},
};

use super::{
    certificate,
    desired::Desired,
    routes::{self, Rule},
    settings::Settings,
    stages::Stages,
};

/// The `spec.controller` of our IngressClasses.
const CONTROLLER: &str = "trimtab.dev/caddy";

pub struct Ingresses(pub(super) Settings);

impl Source<IngressSyncer<Stages>> for Ingresses {
    type Resource = Ingress;

    async fn claims(&self, ingress: &Ingress, cx: &Context) -> Result<bool> {
        let named = (ingress.annotations().get("kubernetes.io/ingress.class"))
            .or(ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_ref()));
        if named.is_some_and(|named| *named != self.0.class) {
            return Ok(false);
        }
        // Deleting the IngressClass by mistake must not take down the sites that name it.
        let Some(class) = cx.get_opt::<IngressClass>(&self.0.class).await? else {
            return Ok(named.is_some());
        };
        let default = class.annotations().get("ingressclass.kubernetes.io/is-default-class");
        let controller = class.spec.as_ref().and_then(|spec| spec.controller.as_deref());
        Ok(controller == Some(CONTROLLER)
            && (named.is_some() || default.is_some_and(|it| it == "true")))
    }

    async fn state(&self, ingress: &Ingress, cx: &Context) -> Result<Desired> {
        let (backends, balancer, problems) = Default::default();
        let mut desired = Desired { cx: cx.clone(), backends, balancer, problems };
        let spec = ingress.spec.clone().unwrap_or_default();
        let namespace = ingress.namespace().unwrap_or_default();
        let age = ingress.creation_timestamp().map_or(0, |time| time.0.as_second());

        for (index, (rule, backend)) in Rule::all(&spec).into_iter().enumerate() {
            if let Some(host) = rule.host.filter(|host| !is_host(host)) {
                desired.problems.insert(format!("{host:?} is not a host name; correct the rule"));
                continue;
            }
            let backend = self.backend(&mut desired, &namespace, backend).await?;
            let id = format!("{}.{age:012}.{index:05}", rule.rank());
            desired.balancer.routes.insert(id, rule.route(cx.mark(), backend.as_deref()));
        }
        for (index, tls) in spec.tls.iter().flatten().enumerate() {
            let (name, hosts) =
                (tls.secret_name.as_deref(), tls.hosts.as_deref().unwrap_or_default());
            let found = match name.filter(|name| is_domain(name)) {
                _ if !hosts.iter().all(|host| is_host(host)) => Err("is for a malformed host"),
                None => Err("is not a name"),
                Some(name) => match cx.get_opt::<Secret>(name).await? {
                    None => Err("does not exist"),
                    Some(secret) => certificate::read(&secret),
                },
            };
            match found {
                Ok(pair) => {
                    // Caddy takes the first policy that fits, so exact names go first.
                    let (wild, exact): (Vec<_>, _) =
                        hosts.iter().partition(|it| it.starts_with('*'));
                    let groups = [(0, exact), (1, wild), (2, Vec::new())].into_iter();
                    for (rank, names) in
                        groups.filter(
                            |(rank, names)| {
                                if *rank == 2 { hosts.is_empty() } else { !names.is_empty() }
                            },
                        )
                    {
                        let id = format!("{rank}.{age:012}.{index:05}");
                        desired.balancer.policies.insert(id.clone(), routes::policy(&names));
                        desired.balancer.certificates.insert(id, pair.clone());
                    }
                }
                Err(problem) => {
                    let name = name.unwrap_or_default();
                    desired.problems.insert(format!(
                        "the TLS Secret {name:?} {problem}; HTTPS is off for its hosts until it is mended"
                    ));
                }
            }
        }
        Ok(desired)
    }

    async fn gc_state(&self, keep: Keep) -> Result<Keep> {
        Ok(keep)
    }
}

impl Ingresses {
    /// Adds a backend to `desired`, and returns its name.
    async fn backend(
        &self,
        desired: &mut Desired,
        namespace: &str,
        backend: &IngressBackend,
    ) -> Result<Option<String>> {
        let Some((name, port)) =
            backend.service.as_ref().and_then(|it| Some((&it.name, it.port.as_ref()?)))
        else {
            desired.problems.insert("a resource backend is not supported; name a Service".into());
            return Ok(None);
        };
        let wanted =
            port.number.map(|number| number.to_string()).or(port.name.clone()).unwrap_or_default();
        let id = format!("{namespace}/{name}/{wanted}");
        if desired.backends.contains_key(&id) {
            return Ok(Some(id));
        }
        let service = desired.cx.get_opt::<Service>(name).await?.and_then(|service| service.spec);
        let found = service.iter().flat_map(|spec| spec.ports.iter().flatten()).find(|it| {
            it.protocol.as_deref().is_none_or(|protocol| protocol == "TCP")
                && port.number.map_or(it.name == port.name, |number| it.port == number)
        });
        let upstreams = match (&service, found) {
            (None, _) => Err(format!("the Service {name} does not exist; create it")),
            (Some(spec), _) if spec.external_name.is_some() => {
                Err(format!("the Service {name} is an ExternalName; name one with endpoints"))
            }
            (_, None) => Err(format!("the Service {name} has no TCP port {wanted}; add it")),
            (_, Some(port)) => Ok(self.upstreams(&desired.cx, name, port.name.as_deref()).await?),
        };
        let upstreams = upstreams.unwrap_or_else(|problem| {
            desired.problems.insert(problem);
            BTreeSet::new()
        });
        desired.backends.insert(id.clone(), upstreams);
        Ok(Some(id))
    }

    /// The ready endpoints, or failing those the ones that still serve while they terminate.
    async fn upstreams(
        &self,
        cx: &Context,
        service: &str,
        port: Option<&str>,
    ) -> Result<BTreeSet<SocketAddr>> {
        let selector = Expression::Equal("kubernetes.io/service-name".into(), service.into());
        let mut by_readiness = BTreeMap::<bool, BTreeSet<_>>::new();
        for slice in cx.list::<EndpointSlice>(selector).await? {
            let number = (slice.ports.iter().flatten())
                .find(|it| it.name.as_deref().unwrap_or_default() == port.unwrap_or_default())
                .and_then(|it| u16::try_from(it.port?).ok());
            for endpoint in &slice.endpoints {
                let conditions = endpoint.conditions.clone().unwrap_or_default();
                let is_ready = conditions.ready != Some(false);
                let ip = endpoint.addresses.first().and_then(|address| address.parse().ok());
                if let Some((ip, number)) = ip.zip(number)
                    && (is_ready || conditions.serving == Some(true))
                {
                    let address = SocketAddr::new((self.0.dial)(ip), number);
                    by_readiness.entry(is_ready).or_default().insert(address);
                }
            }
        }
        Ok(by_readiness.pop_last().map(|(_, addresses)| addresses).unwrap_or_default())
    }
}

/// Caddy expands placeholders in host names and has no way to quote them.
fn is_host(host: &str) -> bool {
    is_domain(host.strip_prefix("*.").unwrap_or(host))
}

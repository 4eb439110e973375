//! Which Pods stand behind a Service. EndpointSlices cannot say, as they refuse loopback addresses.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{Container, Pod, Service, ServicePort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;

/// A Pod that has an address of this node, and has not ended.
pub(super) struct Endpoint {
    pub(super) pod: Arc<Pod>,
    pub(super) ip: Ipv4Addr,
}

impl Endpoint {
    pub(super) fn of(pod: &Arc<Pod>) -> Option<Self> {
        let status = pod.status.as_ref()?;
        let ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        let ip = status.pod_ip.as_ref()?.parse().ok().filter(|_| !ended)?;
        Some(Self { pod: pod.clone(), ip })
    }

    pub(super) fn serves(&self, service: &Service) -> bool {
        let Some(spec) = &service.spec else { return false };
        let Some(selector) = spec.selector.as_ref().filter(|it| !it.is_empty()) else {
            return false;
        };
        self.pod.metadata.namespace == service.metadata.namespace
            && selector.iter().all(|(key, value)| self.pod.labels().get(key) == Some(value))
            && (spec.publish_not_ready_addresses == Some(true) || self.is_ready())
    }

    fn is_ready(&self) -> bool {
        let mut conditions = self.pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
        self.pod.metadata.deletion_timestamp.is_none()
            && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
    }

    /// The Pod's own name under a headless Service.
    pub(super) fn hostname_in(&self, service: &Service) -> Option<&str> {
        let spec = self.pod.spec.as_ref()?;
        spec.hostname.as_deref().filter(|_| spec.subdomain == service.metadata.name)
    }

    pub(super) fn target(&self, port: &ServicePort) -> Option<SocketAddr> {
        let port = port.target_port.clone().unwrap_or(IntOrString::Int(port.port));
        Some((self.ip, port_number(&port, &self.pod.spec.as_ref()?.containers)?).into())
    }
}

/// A port's number, or that of the containers' port of that name.
pub(in crate::node) fn port_number(port: &IntOrString, containers: &[Container]) -> Option<u16> {
    let mut ports = containers.iter().flat_map(|container| container.ports.iter().flatten());
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            ports.find(|it| it.name.as_ref() == Some(name))?.container_port
        }
    };
    number.try_into().ok()
}

pub(super) fn tcp_ports(service: &Service) -> impl Iterator<Item = (u16, &ServicePort)> {
    let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    ports
        .filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
        .filter_map(|port| Some((port.port.try_into().ok()?, port)))
}

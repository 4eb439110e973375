//! Refuses the parts of a Pod that the node would otherwise ignore to its harm.

use std::{fmt::Display, io, net::IpAddr};

use k8s_openapi::api::core::v1::{Container, PodSpec};

pub(super) fn unsupported(feature: impl Display) -> io::Error {
    io::Error::other(format!("the stand-in node does not support {feature}"))
}

pub(super) fn all_containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().flatten().chain(&spec.containers)
}

pub(super) fn check(spec: &PodSpec) -> io::Result<()> {
    let of_pod = [
        ("hostNetwork", spec.host_network == Some(true)),
        ("hostPID", spec.host_pid == Some(true)),
        ("shareProcessNamespace", spec.share_process_namespace == Some(true)),
        ("hostAliases", spec.host_aliases.is_some()),
        ("a Pod's activeDeadlineSeconds", spec.active_deadline_seconds.is_some()),
    ];
    let mut features = of_pod.into_iter().chain(all_containers(spec).flat_map(features));
    features.find(|(_, used)| *used).map_or(Ok(()), |(feature, _)| Err(unsupported(feature)))
}

fn features(container: &Container) -> [(&'static str, bool); 6] {
    let probes = [&container.startup_probe, &container.readiness_probe, &container.liveness_probe];
    let probes = || probes.into_iter().flatten();
    let gets = || probes().filter_map(|probe| probe.http_get.as_ref());
    let sockets = probes().filter_map(|probe| probe.tcp_socket.as_ref());
    let mut hosts = gets().flat_map(|it| &it.host).chain(sockets.flat_map(|it| &it.host));
    let mut hooks =
        container.lifecycle.iter().flat_map(|it| it.post_start.iter().chain(&it.pre_stop));
    [
        ("a container's own restartPolicy", container.restart_policy.is_some()),
        ("volumeDevices", container.volume_devices.is_some()),
        ("gRPC probes", probes().any(|probe| probe.grpc.is_some())),
        ("HTTPS probes", gets().any(|get| get.scheme.as_deref() == Some("HTTPS"))),
        ("probes of a host outside loopback", hosts.any(|host| loopback(host).is_none())),
        ("httpGet and tcpSocket hooks", hooks.any(|it| it.exec.is_none() && it.sleep.is_none())),
    ]
}

pub(super) fn loopback(host: &str) -> Option<IpAddr> {
    let host = if host == "localhost" { "127.0.0.1" } else { host };
    host.parse().ok().filter(IpAddr::is_loopback)
}

//! The command lines of the three servers. Paths are relative to the cluster's directory.

/// kube-apiserver makes this certificate and its key before it reads the service account flags, so
/// the key can sign tokens too, and no key has to be generated or shipped.
pub(super) const CERTIFICATE: &str = "certs/apiserver.crt";
pub(super) const KEY: &str = "certs/apiserver.key";

pub(super) const TOKENS: &str = "tokens.csv";
pub(super) const AUDIT_POLICY: &str = "audit-policy.json";
pub(super) const AUDIT_LOG: &str = "audit.log";
pub(super) const SYSTEM_KUBECONFIG: &str = "system.kubeconfig";

#[derive(Clone, Copy, Debug)]
pub(super) struct Ports {
    pub(super) etcd: u16,
    pub(super) etcd_peer: u16,
    pub(super) apiserver: u16,
}

pub(super) fn etcd(ports: Ports) -> Vec<String> {
    let client = format!("http://127.0.0.1:{}", ports.etcd);
    let peer = format!("http://127.0.0.1:{}", ports.etcd_peer);
    vec![
        "--data-dir=etcd".into(),
        "--unsafe-no-fsync".into(),
        format!("--listen-client-urls={client}"),
        format!("--advertise-client-urls={client}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
        // The only member still waits for an election before it serves.
        "--heartbeat-interval=20".into(),
        "--election-timeout=200".into(),
    ]
}

pub(super) fn apiserver(ports: Ports, audit: bool) -> Vec<String> {
    let mut flags = vec![
        format!("--etcd-servers=http://127.0.0.1:{}", ports.etcd),
        // If another cluster's etcd wins the race for that port, its data stays untouched.
        format!("--etcd-prefix=/registry-{:x}", fastrand::u64(..)),
        "--bind-address=127.0.0.1".into(),
        "--advertise-address=127.0.0.1".into(),
        format!("--secure-port={}", ports.apiserver),
        "--cert-dir=certs".into(),
        format!("--token-auth-file={TOKENS}"),
        "--authorization-mode=RBAC".into(),
        format!("--service-account-key-file={KEY}"),
        format!("--service-account-signing-key-file={KEY}"),
        "--service-account-issuer=https://kubernetes.default.svc".into(),
        // The other reconcilers refuse to advertise a loopback address.
        "--endpoint-reconciler-type=none".into(),
        // With these two, an APIService or webhook without a server is never dialled off the machine.
        "--service-cluster-ip-range=127.96.0.0/16".into(),
        "--enable-aggregator-routing".into(),
        "--allow-privileged".into(),
    ];
    if audit {
        flags.push(format!("--audit-policy-file={AUDIT_POLICY}"));
        flags.push(format!("--audit-log-path={AUDIT_LOG}"));
        // In megabytes. A rotation would lose entries.
        flags.push("--audit-log-maxsize=100000".into());
    }
    flags
}

pub(super) fn controller_manager() -> Vec<String> {
    vec![
        format!("--kubeconfig={SYSTEM_KUBECONFIG}"),
        "--secure-port=0".into(),
        "--leader-elect=false".into(),
        format!("--service-account-private-key-file={KEY}"),
        format!("--root-ca-file={CERTIFICATE}"),
        "--kube-api-qps=1000".into(),
        "--kube-api-burst=2000".into(),
        // The stand-in node sends no heartbeats.
        "--controllers=*,-nodelifecycle".into(),
        // The default is a directory under /usr, which it would create.
        "--flex-volume-plugin-dir=volume-plugins".into(),
    ]
}

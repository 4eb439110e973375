//! A Pod's `/etc/hosts`, which stands in for the cluster's DNS.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Write},
    net::Ipv4Addr,
    os::unix::fs::FileExt,
    path::Path,
};

/// The address of `NAME.NAMESPACE.svc.cluster.local`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::node) struct Record {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) ip: Ipv4Addr,
}

/// A mounted file cannot be replaced, and programs read it at any moment. So no line ever moves:
/// a new one is appended, and the `1` of `127` becomes a `#` while a line does not apply.
pub(in crate::node) struct HostsFile {
    file: File,
    namespace: String,
    /// The offset of each line, and whether it applies.
    lines: BTreeMap<Record, (u64, bool)>,
}

impl HostsFile {
    pub(in crate::node) fn create(
        path: &Path,
        namespace: &str,
        hostname: &str,
        subdomain: Option<&str>,
        ip: Ipv4Addr,
    ) -> io::Result<Self> {
        let full = subdomain.map(|it| format!("{hostname}.{it}.{namespace}.svc.cluster.local "));
        let mut file = File::create(path)?;
        writeln!(file, "127.0.0.1 localhost\n{ip} {}{hostname}", full.unwrap_or_default())?;
        Ok(Self { file, namespace: namespace.into(), lines: BTreeMap::new() })
    }

    pub(in crate::node) fn update(&mut self, records: &BTreeSet<Record>) -> io::Result<()> {
        for record in records {
            if !self.lines.contains_key(record) {
                let Record { namespace, name, ip } = record;
                let short = if *namespace == self.namespace { name } else { "" };
                let name = format!("{name}.{namespace}");
                let line = format!("{ip} {name}.svc.cluster.local {name}.svc {name} {short}\n");
                let end = self.file.metadata()?.len();
                self.file.write_all_at(line.as_bytes(), end)?;
                self.lines.insert(record.clone(), (end, true));
            }
        }
        for (record, (offset, applies)) in &mut self.lines {
            if records.contains(record) != *applies {
                self.file.write_all_at(if *applies { b"#" } else { b"1" }, *offset)?;
                *applies = !*applies;
            }
        }
        Ok(())
    }
}

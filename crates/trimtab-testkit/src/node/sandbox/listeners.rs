//! Notices a container that listens outside loopback, where other machines could reach it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::sync::watch;

const PERIOD: Duration = Duration::from_millis(200);
const LISTEN: &str = "0A";

/// This machine's TCP listeners outside loopback, by the text of a link to them in `/proc`.
#[derive(Default)]
pub(in crate::node) struct Listeners(watch::Sender<BTreeMap<PathBuf, SocketAddr>>);

impl Listeners {
    /// Keeps the table current while a container runs. One scan serves them all.
    pub(in crate::node) async fn scan(&self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            if self.0.receiver_count() > 0 {
                let now = exposed();
                if now != *self.0.borrow() {
                    self.0.send_replace(now);
                }
            }
        }
    }

    /// Waits until the sandbox of the process at `proc` has such a listener.
    pub(in crate::node) async fn wait_for_one_of(&self, proc: Option<PathBuf>) -> SocketAddr {
        let mut found = None;
        let owned = |exposed: &BTreeMap<_, _>| {
            let mut descriptors = proc.iter().flat_map(|proc| descriptors(proc));
            found = descriptors.find_map(|link| exposed.get(&link).copied());
            found.is_some()
        };
        let _ = self.0.subscribe().wait_for(owned).await;
        match found {
            Some(address) => address,
            None => std::future::pending().await,
        }
    }
}

/// The sandbox's own `/proc` lists just its processes.
fn descriptors(proc: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
    entries(proc.join("root/proc"))
        .flat_map(move |process| entries(process.path().join("fd")))
        .filter_map(|descriptor| fs::read_link(descriptor.path()).ok())
}

fn exposed() -> BTreeMap<PathBuf, SocketAddr> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open);
    // Listeners come first, and the connections after them can be many.
    let rows = |table| BufReader::new(table).lines().skip(1).map_while(|row| listener(&row.ok()?));
    tables.flat_map(rows).filter(|(_, at)| !at.ip().to_canonical().is_loopback()).collect()
}

fn listener(row: &str) -> Option<(PathBuf, SocketAddr)> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = columns[..] else { return None };
    let (ip, port) = local.split_once(':')?;
    // The address is printed as 32-bit words in the machine's byte order.
    let mut bytes = Vec::new();
    for start in (0..ip.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(ip.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(bytes.as_slice()) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    let address = SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?);
    Some((format!("socket:[{inode}]").into(), address))
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_table_is_read_for_both_families() {
        for (local, state, expected) in [
            ("0100007F:18EB", "0A", Some("127.0.0.1:6379")),
            ("00000000:0050", "0A", Some("0.0.0.0:80")),
            ("00000000000000000000000001000000:0050", "0A", Some("[::1]:80")),
            ("0100007F:18EB", "01", None),
        ] {
            let row = format!("0: {local} 00000000:0000 {state} 0:0 00:0 0 0 0 1295 1");
            let address = listener(&row).map(|(_, address)| address.to_string());
            assert_eq!(address.as_deref(), expected, "{row}");
        }
    }
}

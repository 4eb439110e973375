//! Hands out loopback addresses that no other cluster on this machine uses.

use std::{
    io,
    net::{Ipv4Addr, UdpSocket},
};

/// A cluster owns a /24 while it has this port bound on the first address. The kernel thus
/// arbitrates between processes and users, and frees the block however a process ends.
const RESERVATION_PORT: u16 = 30_096;

/// No address is used twice, so that a stale one never reaches another Pod.
#[derive(Default)]
pub(super) struct Addresses {
    blocks: Vec<([u8; 2], UdpSocket)>,
    last: u8,
}

impl Addresses {
    pub(super) fn next(&mut self) -> io::Result<Ipv4Addr> {
        loop {
            if let Some(([b, c], _)) = self.blocks.last().filter(|_| self.last < 254) {
                self.last += 1;
                return Ok(Ipv4Addr::new(127, *b, *c, self.last));
            }
            self.blocks.push(reserve()?);
            self.last = 1;
        }
    }

    pub(super) fn contains(&self, ip: Ipv4Addr) -> bool {
        self.blocks.iter().any(|([b, c], _)| ip.octets().starts_with(&[127, *b, *c]))
    }
}

fn reserve() -> io::Result<([u8; 2], UdpSocket)> {
    let mut attempts = (0..100).map(|_| {
        // Above the cluster IPs in 127.96.0.0/16.
        let (b, c) = (fastrand::u8(100..255), fastrand::u8(..));
        UdpSocket::bind((Ipv4Addr::new(127, b, c, 1), RESERVATION_PORT)).map(|it| ([b, c], it))
    });
    attempts.find_map(Result::ok).ok_or_else(|| {
        io::Error::other(format!("cannot bind UDP port {RESERVATION_PORT} on a loopback address"))
    })
}

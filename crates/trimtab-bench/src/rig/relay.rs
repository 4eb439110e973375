//! Counts a program's connections and bytes by passing them on, still encrypted.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    task::JoinSet,
};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Traffic {
    pub(super) connections: u64,
    pub(super) sent: u64,
    pub(super) received: u64,
}

pub(super) struct Relay {
    pub(super) address: SocketAddr,
    traffic: Arc<Mutex<Traffic>>,
    _accepting: JoinSet<()>,
}

impl Relay {
    pub(super) async fn to(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, traffic) = (listener.local_addr()?, Arc::<Mutex<Traffic>>::default());
        let (mut accepting, counted) = (JoinSet::new(), traffic.clone());
        accepting.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                counted.lock().connections += 1;
                tokio::spawn(join(client, port, counted.clone()));
            }
        });
        Ok(Self { address, traffic, _accepting: accepting })
    }

    pub(super) fn traffic(&self) -> Traffic {
        *self.traffic.lock()
    }
}

async fn join(mut client: TcpStream, port: u16, traffic: Arc<Mutex<Traffic>>) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        ended = pass(from_client, to_server, |bytes| traffic.lock().sent += bytes) => ended,
        ended = pass(from_server, to_client, |bytes| traffic.lock().received += bytes) => ended,
    }
}

async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    count: impl Fn(u64),
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(256 * 1024);
    while from.read_buf(&mut buffer).await? > 0 {
        count(buffer.len() as u64);
        to.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}

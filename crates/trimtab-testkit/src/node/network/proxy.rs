//! Forwards one port of a Service, as kube-proxy would.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    task::AbortHandle,
};

/// Dropping it closes the port. Connections stay until one side closes them.
pub(super) struct Proxy {
    pub(super) address: SocketAddr,
    accepting: AbortHandle,
}

impl Proxy {
    /// Asks `backend` for each connection. Takes another port if it cannot have `port`, as a user
    /// who is not root cannot have port 80.
    pub(super) fn start(
        ip: Ipv4Addr,
        port: u16,
        backend: impl Fn() -> Option<SocketAddr> + Send + 'static,
    ) -> io::Result<Self> {
        let bind = |port| std::net::TcpListener::bind((ip, port));
        let listener = bind(port).or_else(|_| bind(0))?;
        listener.set_nonblocking(true)?;
        let (address, listener) = (listener.local_addr()?, TcpListener::from_std(listener)?);
        let accepting = tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(backend().map(|to| tokio::spawn(forward(client, to)))),
                    // Out of descriptors, which asking again at once does not mend.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(Self { address, accepting: accepting.abort_handle() })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn forward(mut client: TcpStream, backend: SocketAddr) -> io::Result<()> {
    let mut server = TcpStream::connect(backend).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

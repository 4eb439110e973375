//! Reads an operator's probes and metrics.

use std::io;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, ToSocketAddrs},
};

/// The status and the body of a plain HTTP `GET`.
///
/// # Errors
///
/// If nothing listens there, or the answer is not HTTP.
pub async fn probe(address: impl ToSocketAddrs, path: &str) -> io::Result<(u16, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut answer).await?;
    let parts = answer
        .split_once("\r\n\r\n")
        .and_then(|(head, body)| Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned())));
    parts.ok_or_else(|| io::Error::other("the answer is not HTTP"))
}

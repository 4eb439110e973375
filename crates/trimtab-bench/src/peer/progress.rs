//! Tells the benchmark how far the peer has come, in the way that trimtab's metrics do.

use std::{collections::HashSet, io, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

const SERIES: &str = r#"trimtab_parents{condition="Ready"}"#;

#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<Mutex<HashSet<String>>>);

impl Progress {
    pub(crate) async fn serve(address: &str) -> io::Result<Self> {
        let (listener, progress) = (TcpListener::bind(address).await?, Self::default());
        let checked = progress.0.clone();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let _ = stream.read(&mut [0; 256]).await;
                let count = checked.lock().len();
                let answer = format!("HTTP/1.0 200 OK\r\n\r\n{SERIES} {count}\n");
                let _ = stream.write_all(answer.as_bytes()).await;
            }
        });
        Ok(progress)
    }

    pub(crate) fn checked(&self, name: String) {
        self.0.lock().insert(name);
    }
}

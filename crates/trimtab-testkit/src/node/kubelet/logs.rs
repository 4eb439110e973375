//! The end of what each container has printed.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    task::JoinHandle,
};

const BYTES: usize = 256 * 1024;
const LOGS: usize = 1024;

/// By namespace, Pod name and container. The log whose container started longest ago is first.
#[derive(Default)]
pub(super) struct Logs(Mutex<VecDeque<([String; 3], Log)>>);

#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<VecDeque<u8>>>);

impl Logs {
    /// The log to append to, which goes on from that of any earlier Pod of this name.
    pub(super) fn open(&self, key: [&str; 3]) -> Log {
        let mut logs = self.0.lock();
        let known = logs.iter().position(|(name, _)| *name == key).and_then(|at| logs.remove(at));
        let (name, log) = known.unwrap_or_else(|| (key.map(String::from), Log::default()));
        if logs.len() == LOGS {
            logs.pop_front();
        }
        logs.push_back((name, log.clone()));
        log
    }

    pub(super) fn text(&self, key: [&str; 3]) -> String {
        let logs = self.0.lock();
        logs.iter().find(|(name, _)| *name == key).map(|(_, log)| log.text()).unwrap_or_default()
    }
}

impl Log {
    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(self.0.lock().make_contiguous()).into_owned()
    }

    /// Appends from `pipe` until it closes.
    pub(super) fn follow(
        &self,
        pipe: Option<impl AsyncRead + Send + Unpin + 'static>,
    ) -> JoinHandle<()> {
        let log = self.0.clone();
        tokio::spawn(async move {
            let (Some(mut pipe), mut buffer) = (pipe, vec![0; 8192]) else { return };
            while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
                let mut log = log.lock();
                log.extend(&buffer[..length]);
                let excess = log.len().saturating_sub(BYTES);
                log.drain(..excess);
            }
        })
    }
}

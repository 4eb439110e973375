//! Calls to systems outside the cluster.

use tracing::Instrument;

use crate::{Error, Result, gate::Gate, spans};

/// Makes outside calls, where a test can see them and inject faults. `caller` is a step or a
/// syncer, and `name` says which of its calls it is.
#[derive(Clone)]
pub struct Outside(pub(crate) Gate);

impl Outside {
    /// A call that changes nothing.
    pub async fn read<T: Send>(
        &self,
        caller: &str,
        name: &str,
        call: impl Future<Output = Result<T>> + Send,
    ) -> Result<T> {
        let call = async {
            let Some(interceptor) = self.0.interceptor() else { return call.await };
            let mut result = None;
            interceptor.around(caller, name, Box::pin(async { result = Some(call.await) })).await?;
            result.unwrap_or_else(|| Err(Error::retry("the call was not made")))
        };
        let span = spans::outside_call(caller, name);
        let result = call.instrument(span.clone()).await;
        spans::end(&span, format_args!("{caller} {name}"), result.as_ref().err());
        result
    }

    /// Any other call. It is refused, or cut off, unless this process leads.
    pub async fn write<T: Send>(
        &self,
        caller: &str,
        name: &str,
        call: impl Future<Output = Result<T>> + Send,
    ) -> Result<T> {
        tokio::select! {
            biased;
            () = self.0.shut() => Err(Error::retry("this process does not lead")),
            result = self.read(caller, name, call) => result,
        }
    }
}

impl std::fmt::Debug for Outside {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Outside")
    }
}

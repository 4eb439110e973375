//! The way of an operator's outside call through a tap.

use std::{io, sync::Arc};

use http::Response;
use kube::client::Body;
use parking_lot::Mutex;
use trimtab_client::internal::{Call, Interceptor};

use super::{Request, service::apply_fault, state::State};

pub(super) struct OutsideCalls(pub(super) Arc<Mutex<State>>);

impl Interceptor for OutsideCalls {
    fn around<'a>(
        &'a self,
        caller: &str,
        name: &str,
        call: Call<'a, ()>,
    ) -> Call<'a, io::Result<()>> {
        let request = Request::outside(caller, name);
        Box::pin(async move {
            let admitted = self.0.lock().admit(&request);
            let Some((fault, handle)) = &admitted.fault else {
                call.await;
                return Ok(());
            };
            let send = async {
                call.await;
                Ok(Response::new(Body::empty()))
            };
            match apply_fault(*fault, handle, &request, send)
                .await
                .map_err(io::Error::other)?
                .status()
            {
                status if status.is_success() => Ok(()),
                status => Err(io::Error::other(format!("injected fault: {status}"))),
            }
        })
    }
}

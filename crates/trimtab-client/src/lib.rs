//! Builds a kube `Client` that connects as kubectl does. Start with [`Connection`].

mod authenticate;
mod connection;
mod credentials;
mod dial;
mod environment;
mod error;
// For trimtab's other crates, which pin this one's exact version.
#[doc(hidden)]
pub mod internal;
mod kubeconfig;
mod load;
mod multiplex;
mod pem;
mod pool;
mod proxy;
mod source;
mod tls;
mod url;

pub use connection::Connection;
pub use error::Error;

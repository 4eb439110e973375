//! Talks to a Kubernetes cluster: one object at a time through [`Runtime`], or a whole set of
//! them through [`Convergence`].

mod apply;
mod cache;
mod converge;
mod delete;
mod discovery;
mod error;
mod follow;
mod kind;
mod kubernetes;
mod read;
mod ready;
mod refusal;
mod runtime;
mod selector;
mod takeover;

pub use apply::ApplyOptions;
pub use cache::{Cache, Cached, Event, Listening, Query, Scope, Store, Subscription, Writer};
pub use converge::{Applied, Convergence, Depth, Policy, SharedMemory};
pub use delete::DeleteOptions;
pub use discovery::Served;
pub use error::{Error, Result};
pub use kind::Kind;
pub use kubernetes::Kubernetes;
pub use runtime::Runtime;
pub use selector::parse_selector;

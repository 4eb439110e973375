//! Talks to a Kubernetes cluster: one object at a time through [`Runtime`], a named [`Set`] of
//! them, or any owner's objects through [`Convergence`].

mod apply;
mod cache;
mod contention;
mod converge;
mod delete;
mod discovery;
mod error;
mod follow;
#[doc(hidden)]
pub mod internal;
mod kind;
mod kubernetes;
mod manifests;
mod read;
mod ready;
mod refusal;
mod resolve;
mod retry;
mod runtime;
mod selector;
mod set;
mod successor;
mod takeover;
mod watch;

pub use apply::ApplyOptions;
pub use cache::{Cache, Cached, Event, Listening, Query, Scope, Store, Subscription};
pub use converge::{Applied, Convergence, Depth, Policy};
pub use delete::DeleteOptions;
pub use discovery::Served;
pub use error::{Error, Result};
pub use kind::Kind;
pub use kubernetes::Kubernetes;
pub use manifests::Manifests;
pub use runtime::{ImportOptions, Runtime};
pub use selector::parse_selector;
pub use set::{Progress, Set};
pub use watch::{Relation, Row, Sighting, Tree, Watch};

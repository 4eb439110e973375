//! Talks to a Kubernetes cluster: one object at a time through [`Runtime`], a named [`Set`] of
//! them, or any owner's objects through [`Convergence`].

mod apply;
mod cache;
mod cached;
mod contention;
mod converge;
mod conversion;
mod delete;
mod discovery;
mod error;
mod evict;
mod follow;
// Only for trimtab's other crates, which pin this one's exact version.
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
mod scope;
mod selector;
mod served;
mod set;
mod successor;
mod takeover;
mod watch;

pub use apply::ApplyOptions;
pub use cache::{Cache, Event, Listening, Query, Store, Subscription};
pub use cached::Cached;
pub use converge::{Applied, Convergence, Depth, Policy};
pub use delete::DeleteOptions;
pub use error::{Error, Result};
pub use kind::Kind;
pub use kubernetes::Kubernetes;
pub use manifests::Manifests;
pub use runtime::{ImportOptions, Runtime};
pub use scope::Scope;
pub use selector::parse_selector;
pub use served::Served;
pub use set::{Progress, Set};
pub use watch::{Relation, Row, Sighting, Tree, Watch};

//! Admission and conversion webhooks, with no certificate to manage.
//!
//! [`Webhooks`] holds the rules and the versions, and is a component of an [`Operator`]. Beside a
//! kube-rs `Controller` of your own, run an operator that has nothing else:
//!
//! ```no_run
//! use k8s_openapi::api::apps::v1::Deployment;
//! use kube::ResourceExt;
//! use trimtab_webhook::{Operator, Review, Webhooks};
//!
//! fn has_team(new: &Deployment, _old: Option<&Deployment>, review: &mut Review) {
//!     if !new.labels().contains_key("team") {
//!         review.require("metadata.labels[team]", "say who is on call for it");
//!     }
//! }
//!
//! # async fn run(client: kube::Client, stop: impl Future<Output = ()>) -> Result<(), trimtab_webhook::Error> {
//! let webhooks = Webhooks::new().validate(has_team);
//! Operator::new("teams").client(client).leader_election(false).with(webhooks).run(stop).await
//! # }
//! ```

mod admission;
mod certificates;
mod component;
mod endpoint;
mod keep;
mod manifests;
mod routes;
mod server;
mod versions;
mod webhooks;

pub use admission::Review;
pub use trimtab_controller::{Error, Install, Operator};
pub use webhooks::Webhooks;

//! Runs one set of controllers for each tenant.
//!
//! A [`Provider`] watches ProviderConfigs. For each it asks a [`Starter`] for a [`ControllerSet`],
//! whose controllers see only the objects that are labelled with that tenant's name. It restarts
//! the set when the configuration changes or the set dies, and keeps it until its objects are gone.

mod attempt;
mod config;
mod map;
mod pass;
mod provider;
mod record;
mod router;
mod set;
mod starter;
mod supervisor;
mod tenancy;

pub use config::{Credentials, ProviderConfig, ProviderConfigSpec};
pub use map::ControllerMap;
pub use provider::{Provider, TENANT_LABEL};
pub use set::{ControllerSet, Stop};
pub use starter::{Starter, Tenant};

//! The versions of a custom resource: converting between them, and migrating to the stored one.

mod convert;
mod migration;
mod ownership;
mod review;
mod schema;

pub(crate) use self::{convert::Versions, migration::Migration, review::answer};

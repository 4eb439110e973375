//! An operator for a stateful service: a generated password, a referenced configuration, updates
//! that wait for approval, migrations, and a backup before deletion.

mod objects;
mod steps;

pub use self::{
    objects::{Database, DatabaseSpec, DatabaseStatus},
    steps::{APPROVE, reconciler},
};

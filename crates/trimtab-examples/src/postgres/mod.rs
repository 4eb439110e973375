//! An operator that makes a role, a database and its grants on an existing PostgreSQL server, and a
//! Secret to connect with.

mod database;
mod objects;
mod role;
mod server;

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use trimtab::prelude::*;

pub use self::objects::{PostgresDatabase, PostgresDatabaseSpec};
use self::{database::Databases, role::Roles};

// ANCHOR: steps
pub fn reconciler(poll: Duration) -> Reconciler<PostgresDatabase> {
    let keeps = |db: &PostgresDatabase| db.spec.keep;
    let mut db = Reconciler::new();
    let login = db.add(step("password", objects::password).generate(objects::generate));
    let role = external("role", Roles { login }).after(login).reads::<Secret>();
    let role = db.add(role.poll(poll).keep_if(keeps));
    let database = db.add(external("database", Databases).after(role).poll(poll).keep_if(keeps));
    let connection = move |cx| objects::connection(cx, login, database);
    db.add(step("connection", connection).after_applied(database));
    db
}
// ANCHOR_END: steps

//! The database and its grants. Its mark is its comment.
//!
//! `CREATE DATABASE` cannot be in one transaction with that comment. So the database is created
//! closed and with its mark for a name, and gets its comment, its grants and its real name in one
//! update.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Serialize;
use trimtab::{External, FoundBy, Observed, Readiness, Result, Thing};

use super::{
    objects::{Cx, PostgresDatabase, Privilege},
    server::{self, Address, Key, Server, checked},
};

pub(super) struct Databases;

#[derive(PartialEq, Serialize)]
pub(super) struct Database {
    name: String,
    owner: String,
    open: bool,
    grants: Grants,
}

/// The privileges of each role, as SQL spells them. `public` is every role.
type Grants = BTreeMap<String, BTreeSet<String>>;

pub(super) struct Client {
    server: Server,
    /// The spec's grants to roles that do not exist. The rest does not wait for them.
    pending: Grants,
}

type Live = Observed<Database, Address>;

const FIND: &str = "SELECT oid, datname, pg_get_userbyid(datdba), shobj_description(oid, 'pg_database'), \
                    datallowconn FROM pg_database WHERE datname IN ($1, $2) ORDER BY datname = $2 DESC LIMIT 1";
const GRANTS: &str = "SELECT coalesce(rolname, 'public'), privilege_type FROM pg_database AS d \
                      CROSS JOIN aclexplode(coalesce(datacl, acldefault('d', datdba))) \
                      LEFT JOIN pg_roles AS r ON r.oid = grantee WHERE d.oid = $1";
const EXISTING: &str =
    "SELECT rolname::text FROM pg_roles WHERE rolname::text = ANY($1) UNION SELECT 'public'";

fn spell(privileges: &[Privilege]) -> BTreeSet<String> {
    privileges.iter().map(|it| format!("{it:?}").to_uppercase()).collect()
}

fn grants_of(cx: &Cx) -> Result<Grants> {
    let grants = cx.parent().spec.grants.iter().filter(|(_, it)| !it.is_empty());
    grants.map(|(role, it)| Ok((checked("spec.grants", role)?, spell(it)))).collect()
}

impl External<PostgresDatabase> for Databases {
    const KIND: &str = "Database";
    const FOUND_BY: FoundBy = FoundBy::Name;
    const VISIBLE_WITHIN: Duration = Duration::ZERO;
    type Key = Key;
    type State = Database;
    type Outputs = Address;
    type Client = Client;

    async fn desired(&self, cx: &Cx) -> Result<(Key, Database)> {
        let (key, mut grants) = (Key::of(cx)?, grants_of(cx)?);
        grants.insert(
            key.name.clone(),
            spell(&[Privilege::Connect, Privilege::Create, Privilege::Temporary]),
        );
        let database =
            Database { name: key.name.clone(), owner: key.name.clone(), open: true, grants };
        Ok((key, database))
    }

    async fn system(&self, cx: &Cx, key: &Key) -> Result<String> {
        server::name(cx, key).await
    }

    async fn connect(&self, cx: &Cx, key: &Key) -> Result<Client> {
        // A deletion goes on whatever the spec says.
        let mut pending = grants_of(cx).unwrap_or_default();
        let server = server::connect(cx, key).await?;
        for role in server.sql.query(EXISTING, &[&Vec::from_iter(pending.keys())]).await? {
            pending.remove(role.get::<_, &str>(0));
        }
        Ok(Client { server, pending })
    }

    async fn observe(&self, client: &Client, it: &Thing<Key>) -> Result<Option<Live>> {
        let Client { server, pending } = client;
        let Some(row) = server.sql.query_opt(FIND, &[&it.key.name, &it.mark]).await? else {
            return Ok(None);
        };
        let mut database = Database {
            name: row.get(1),
            owner: row.get(2),
            open: row.get(4),
            grants: pending.clone(),
        };
        for grant in server.sql.query(GRANTS, &[&row.get::<_, u32>(0)]).await? {
            database.grants.entry(grant.get(0)).or_default().insert(grant.get(1));
        }
        let mark = if database.name == it.mark { Some(it.mark.clone()) } else { row.get(3) };
        let readiness = pending.keys().next().map_or(Readiness::Ready, |role| {
            Readiness::Progressing(format!("the role {role:?} of spec.grants does not exist"))
        });
        Ok(Some(
            Observed::new(database, server.address.clone())
                .with_mark(mark)
                .with_readiness(readiness),
        ))
    }

    async fn create(
        &self,
        client: &Client,
        it: &Thing<Key>,
        desired: &Database,
    ) -> Result<Option<String>> {
        let (name, owner) = (escape_identifier(&it.mark), escape_identifier(&desired.owner));
        let statement = format!("CREATE DATABASE {name} OWNER {owner} ALLOW_CONNECTIONS false");
        client.server.sql.batch_execute(&statement).await?;
        Ok(None)
    }

    async fn update(
        &self,
        Client { server, pending }: &Client,
        it: &Thing<Key>,
        live: &Live,
        desired: &Database,
    ) -> Result<()> {
        let (live, name) = (&live.state, escape_identifier(&desired.name));
        let mut statements = Vec::new();
        if live.name != desired.name {
            statements
                .push(format!("ALTER DATABASE {} RENAME TO {name}", escape_identifier(&live.name)));
        }
        statements.push(format!("COMMENT ON DATABASE {name} IS {}", escape_literal(&it.mark)));
        statements
            .push(format!("ALTER DATABASE {name} OWNER TO {}", escape_identifier(&desired.owner)));
        statements.push(format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true"));
        for role in live.grants.keys().filter(|role| !pending.contains_key(*role)) {
            statements.push(format!(
                "REVOKE ALL ON DATABASE {name} FROM {} CASCADE",
                escape_identifier(role)
            ));
        }
        for (role, privileges) in
            desired.grants.iter().filter(|(role, _)| !pending.contains_key(*role))
        {
            let privileges = Vec::from_iter(privileges.iter().map(String::as_str)).join(", ");
            statements.push(format!(
                "GRANT {privileges} ON DATABASE {name} TO {}",
                escape_identifier(role)
            ));
        }
        Ok(server.sql.batch_execute(&statements.join("; ")).await?)
    }

    async fn delete(&self, client: &Client, _: &Thing<Key>, live: &Live) -> Result<()> {
        let name = escape_identifier(&live.state.name);
        Ok(client.server.sql.batch_execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await?)
    }
}

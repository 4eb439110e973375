//! The role. Its mark is its comment.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use k8s_openapi::api::core::v1::Secret;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Serialize;
use sha2::{Digest, Sha256};
use trimtab::{Error, External, FoundBy, Handle, Hidden, Observed, Result, Thing};

use super::{
    objects::{Cx, PostgresDatabase},
    server::{self, Key, Server},
};

const FIND: &str = "SELECT rolcanlogin AND coalesce(rolvaliduntil, 'infinity') = 'infinity', \
                    rolsuper OR rolcreatedb OR rolcreaterole OR rolreplication OR rolbypassrls, \
                    rolconnlimit, coalesce(rolpassword, ''), shobj_description(oid, 'pg_authid') \
                    FROM pg_authid WHERE rolname = $1";
const ATTRIBUTES: &str =
    "LOGIN VALID UNTIL 'infinity' NOSUPERUSER NOCREATEDB NOCREATEROLE NOREPLICATION NOBYPASSRLS";

// ANCHOR: role
pub(super) struct Roles {
    pub(super) login: Handle<Secret>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Role {
    can_log_in: bool,
    is_privileged: bool,
    connection_limit: i32,
    password: Hidden<String>,
}

type Live = Observed<Role, ()>;

impl External<PostgresDatabase> for Roles {
    const KIND: &str = "Role";
    const FOUND_BY: FoundBy = FoundBy::Name;
    const VISIBLE_WITHIN: Duration = Duration::ZERO;
    type Key = Key;
    type State = Role;
    type Outputs = ();
    type Client = Server;

    async fn desired(&self, cx: &Cx) -> Result<(Key, Role)> {
        let (key, limit) = (Key::of(cx)?, cx.parent().spec.connection_limit);
        let password = Hidden::new(verifier(&self.password(cx).await?, &key)?);
        let connection_limit = limit.unwrap_or(-1);
        Ok((key, Role { can_log_in: true, is_privileged: false, connection_limit, password }))
    }

    async fn system(&self, cx: &Cx, key: &Key) -> Result<String> {
        server::name(cx, key).await
    }

    async fn connect(&self, cx: &Cx, key: &Key) -> Result<Server> {
        server::connect(cx, key).await
    }

    async fn observe(&self, server: &Server, it: &Thing<Key>) -> Result<Option<Live>> {
        Ok(server.sql.query_opt(FIND, &[&it.key.name]).await?.map(|row| {
            let (can_log_in, is_privileged, connection_limit) =
                (row.get(0), row.get(1), row.get(2));
            let password = Hidden::new(row.get(3));
            let role = Role { can_log_in, is_privileged, connection_limit, password };
            Observed::new(role, ()).with_mark(row.get(4))
        }))
    }

    async fn create(
        &self,
        server: &Server,
        it: &Thing<Key>,
        role: &Role,
    ) -> Result<Option<String>> {
        server.sql.batch_execute(&statements("CREATE", it, role)).await?;
        Ok(None)
    }

    async fn update(&self, server: &Server, it: &Thing<Key>, _: &Live, role: &Role) -> Result<()> {
        Ok(server.sql.batch_execute(&statements("ALTER", it, role)).await?)
    }

    async fn delete(&self, server: &Server, it: &Thing<Key>, _: &Live) -> Result<()> {
        let name = escape_identifier(&it.key.name);
        Ok(server.sql.batch_execute(&format!("DROP ROLE {name}")).await?)
    }
}

/// Statements that are sent together are one transaction, so the role is never without its mark.
fn statements(verb: &str, it: &Thing<Key>, role: &Role) -> String {
    let (name, mark) = (escape_identifier(&it.key.name), escape_literal(&it.mark));
    let (limit, password) = (role.connection_limit, escape_literal(role.password.expose()));
    format!(
        "{verb} ROLE {name} {ATTRIBUTES} CONNECTION LIMIT {limit} PASSWORD {password}; \
         COMMENT ON ROLE {name} IS {mark}"
    )
}
// ANCHOR_END: role

impl Roles {
    async fn password(&self, cx: &Cx) -> Result<String> {
        match server::text(&cx.child(self.login).await?, "password").filter(|it| !it.is_empty()) {
            Some(password) => Ok(password),
            // A plan generates none.
            None if cx.is_preview() => Ok(String::new()),
            None => Err(Error::permanent(
                "the password's Secret has lost its password; delete the Secret",
            )),
        }
    }
}

/// The password as the server stores it, by RFC 5802, so that the server and its log never see it.
/// The salt follows from the name, which makes it comparable with what is stored.
fn verifier(password: &str, key: &Key) -> Result<String> {
    const ROUNDS: u32 = 4096;
    let salt = &Sha256::digest(&key.name)[..16];
    let salted = pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password.as_bytes(), salt, ROUNDS);
    let sign = |text: &str| {
        Hmac::<Sha256>::new_from_slice(&salted)
            .map(|it| it.chain_update(text).finalize().into_bytes())
    };
    let (stored, server) = (Sha256::digest(sign("Client Key")?), sign("Server Key")?);
    let [salt, stored, server] = [salt, &stored, &server].map(|bytes| STANDARD.encode(bytes));
    Ok(format!("SCRAM-SHA-256${ROUNDS}:{salt}${stored}:{server}"))
}

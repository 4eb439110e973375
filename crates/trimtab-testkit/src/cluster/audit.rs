//! The API server's own record of requests.

use std::{fs, io, path::Path};

use serde::Deserialize;
use serde_json::json;

use super::credentials::SYSTEM_USER;
use crate::Request;

/// A request as the API server logged it on arrival.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AuditEntry {
    /// Who sent it: `admin`, or an [`Identity::user`](crate::Identity::user).
    pub user: String,
    /// The `User-Agent` header, or nothing.
    pub user_agent: String,
    /// What was asked. The log has neither bodies nor content types, so an apply shows as a patch,
    /// a create has no name, a dry-run delete looks real, and there is no status.
    pub request: Request,
}

/// Logs on arrival only: whatever has been answered is then certain to be in the log, and once.
pub(super) fn policy() -> String {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseStarted", "ResponseComplete", "Panic"],
        "rules": [
            {"level": "None", "users": [SYSTEM_USER, "system:apiserver"]},
            {"level": "Metadata"},
        ],
    })
    .to_string()
}

pub(super) fn read(path: &Path) -> io::Result<Vec<AuditEntry>> {
    let log = fs::read(path)?;
    // The last line may be half written.
    let lines = log.split_inclusive(|byte| *byte == b'\n');
    lines.filter(|line| line.ends_with(b"\n")).map(parse).collect()
}

fn parse(line: &[u8]) -> io::Result<AuditEntry> {
    #[derive(Deserialize)]
    struct Event {
        verb: String,
        #[serde(rename = "requestURI")]
        uri: String,
        user: User,
        #[serde(rename = "userAgent", default)]
        user_agent: String,
    }
    #[derive(Deserialize)]
    struct User {
        #[serde(default)]
        username: String,
    }

    let event: Event = serde_json::from_slice(line)?;
    let method = match event.verb.as_str() {
        "create" | "post" => "POST",
        "update" | "put" => "PUT",
        "patch" => "PATCH",
        "delete" | "deletecollection" => "DELETE",
        _ => "GET",
    };
    let request = http::Request::builder().method(method).uri(event.uri).body(());
    let request = Request::parse(&request.map_err(io::Error::other)?, &[]);
    Ok(AuditEntry { user: event.user.username, user_agent: event.user_agent, request })
}

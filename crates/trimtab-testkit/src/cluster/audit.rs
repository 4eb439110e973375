//! The API server's own record of requests.

use std::{fs, io};

use serde::Deserialize;
use serde_json::json;

use super::{Cluster, control_plane::SYSTEM_USER, flags};
use crate::{Error, Request, Result, error::Action};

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

impl Cluster {
    /// Every request that the API server has received, apart from the control plane's own.
    ///
    /// Unlike a [`Tap`](crate::Tap), this also sees other processes.
    ///
    /// # Errors
    ///
    /// If the cluster was started without [`audit`](crate::ClusterBuilder::audit).
    ///
    /// ```no_run
    /// # async fn test() -> trimtab_testkit::Result<()> {
    /// let cluster = trimtab_testkit::Cluster::builder().audit().start().await?;
    /// let writes = cluster.audit_log()?.iter().filter(|it| it.request.is_write()).count();
    /// # Ok(())
    /// # }
    /// ```
    pub fn audit_log(&self) -> Result<Vec<AuditEntry>> {
        if !self.0.audit {
            return Err(Error::NoAuditLog);
        }
        let path = self.0.plane.processes.dir.join(flags::AUDIT_LOG);
        let read = || {
            let log = fs::read(&path)?;
            // The last line may be half written.
            let lines = log.split_inclusive(|byte| *byte == b'\n');
            lines.filter(|line| line.ends_with(b"\n")).map(parse).collect::<io::Result<_>>()
        };
        read().action(format_args!("read {}", path.display()))
    }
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

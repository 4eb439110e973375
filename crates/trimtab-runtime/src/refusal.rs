//! Turns the API server's error responses into [`Error`]s.

use std::time::Duration;

use kube::core::{Status, response::StatusCause};
use trimtab_core::{ObjectKey, internal::text::printable};

use crate::{Error, Kind};

/// A server quotes the offending value, which can be a whole Pod template.
const LONGEST_MESSAGE: usize = 600;

const WITHHELD: &str = "the server's reason is withheld, as it may quote the Secret; \
                        `kubectl apply --server-side --dry-run=server` shows it";

/// What a request is for, in words for a message.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Object(&'static str, &'a ObjectKey),
    Kind(&'static str, &'a Kind),
    Other(&'a str),
    /// A direct call of the client about a Secret whose name is not known.
    Secret,
}

impl Purpose<'_> {
    pub(crate) fn describe(self) -> String {
        match self {
            Self::Object(verb, key) => format!("{verb} {key}"),
            Self::Kind(verb, kind) => format!("{verb} {kind}"),
            Self::Other(text) => printable(text).into_owned(),
            Self::Secret => "complete a request about a Secret".into(),
        }
    }

    /// Whether the answer can quote a Secret's value.
    pub(crate) fn is_secret(self) -> bool {
        matches!(self, Self::Secret)
            || matches!(self, Self::Object(verb, key) if key.is_secret() && verb != "read")
    }
}

/// The answer to a direct call of the client.
impl From<&Status> for Error {
    fn from(status: &Status) -> Self {
        let kind = status.details.as_ref().map_or("", |details| &details.kind);
        let is_secret =
            matches!(kind, "Secret" | "secrets") || status.message.contains("Kind=Secret");
        let quotes = is_secret && !matches!(status.code, 404 | 409);
        interpret(
            if quotes { Purpose::Secret } else { Purpose::Other("complete a request") },
            status,
            None,
        )
    }
}

pub(crate) fn interpret(
    purpose: Purpose<'_>,
    status: &Status,
    retry_after: Option<Duration>,
) -> Error {
    let request = purpose.describe();
    let details = status.details.as_ref();
    let causes = details.map_or(&[][..], |details| &details.causes);
    let fields = || {
        let mut fields: Vec<_> = causes.iter().map(|cause| cause.field.clone()).collect();
        fields.dedup();
        fields
    };
    // A schema violation is reported as a fault of the server.
    let is_schema =
        status.code == 500 && status.message.contains("failed to create typed patch object");
    let message = if purpose.is_secret() {
        message_for_secret(status, causes)
    } else {
        shorten(&status.message)
    };

    if let Purpose::Object(_, key) = purpose {
        if causes.iter().any(|cause| cause.reason == "NamespaceTerminating") {
            return Error::NamespaceTerminating(key.clone());
        }
        if status.code == 409 || causes.iter().any(|cause| cause.field == "metadata.uid") {
            return Error::Stale(request);
        }
        if status.code == 422 && !causes.is_empty() && causes.iter().all(is_immutable) {
            return Error::Immutable { key: key.clone().into(), fields: fields(), obstacle: None };
        }
        if let (404, Some(namespace)) = (status.code, &key.namespace)
            && details.is_some_and(|details| details.kind == "namespaces")
        {
            let message = format!("namespace {} does not exist; create it", printable(namespace));
            return Error::Refused { request, code: 404, message, retry_after };
        }
    }
    match (status.code, missing_rule(status)) {
        (403, Some(rule)) => Error::Forbidden { request, rule },
        (400 | 413 | 422, _) => Error::Invalid { request, message, fields: fields() },
        _ if is_schema => Error::Invalid { request, message, fields: Vec::new() },
        (401, _) => {
            let message = "the server does not accept these credentials; log in again".into();
            Error::Refused { request, code: 401, message, retry_after }
        }
        (code, _) => {
            let asked = details.map(|it| it.retry_after_seconds).filter(|seconds| *seconds > 0);
            let retry_after =
                retry_after.or(asked.map(|seconds| Duration::from_secs(seconds.into())));
            Error::Refused { request, code, message, retry_after }
        }
    }
}

fn is_immutable(cause: &StatusCause) -> bool {
    // Those of Kubernetes' validation, and the usual ones of definitions' own rules. A claim that
    // "can not be less than" its capacity is left out: nobody means to get an empty, smaller one.
    const WORDINGS: &[&str] = &[
        "are forbidden",
        "are immutable",
        "can not be modified except",
        "can only be modified in tandem",
        "cannot be changed",
        "cannot be updated",
        "cannot change roleRef",
        "is immutable",
        "may not add or remove containers",
        "may not be changed",
        "may not be updated",
        "may not change fields other than",
        "may not change once set",
        "must be less than or equal to previous value",
        "must not update from a positive integer to nil value",
    ];
    matches!(cause.reason.as_str(), "FieldValueInvalid" | "FieldValueForbidden")
        && WORDINGS.iter().any(|wording| cause.message.contains(wording))
}

/// Reads `… cannot VERB resource "R" in API group "G" …`.
fn missing_rule(status: &Status) -> Option<String> {
    let rule = |group: &str, resource: &str, verb: &str| {
        format!("{{apiGroups: [{group:?}], resources: [{resource:?}], verbs: [{verb:?}]}}")
    };
    // Kubernetes 1.29 gives no reason when an apply may patch but not create.
    if status.message.trim_end().ends_with("\" is forbidden:") {
        return status.details.as_ref().map(|it| rule(&it.group, &it.kind, "create"));
    }
    let (verb, rest) = status.message.rsplit_once("\" cannot ")?.1.split_once(" resource \"")?;
    let (resource, rest) = rest.split_once("\" in API group \"")?;
    let group = rest.split_once('"')?.0;
    Some(rule(group, resource, verb))
}

/// Admission can quote a value in any encoding, so of a Secret's refusal only fields are named.
fn message_for_secret(status: &Status, causes: &[StatusCause]) -> String {
    let name = status.details.as_ref().map_or("", |details| &details.name);
    let forbidden = format!("secrets {name:?} is forbidden: ");
    let reason = status.message.strip_prefix(&forbidden).unwrap_or(&status.message);
    // A quota's message holds only amounts.
    if reason.starts_with("exceeded quota: ") {
        return shorten(&status.message);
    }
    // The server's own opening words say which policy or webhook it was.
    let openings = [
        ("ValidatingAdmissionPolicy '", "denied request"),
        ("admission webhook \"", "denied the request"),
        ("Internal error occurred: failed calling webhook \"", ".svc"),
    ];
    for (_, end) in openings.into_iter().filter(|(start, _)| reason.starts_with(start)) {
        if let Some((who, _)) =
            reason.split_once(end).filter(|(who, _)| who.matches('"').count() <= 3)
        {
            return shorten(&format!("{who}{end}; {WITHHELD}"));
        }
    }
    let named = causes
        .iter()
        .filter(|cause| !cause.field.is_empty() && cause.reason.starts_with("FieldValue"));
    // An invalid key may be a value that was written in the wrong place, as in `{pin:4471}`.
    let field = |cause: &StatusCause| cause.field.split('[').next().unwrap_or_default().to_owned();
    let named: Vec<_> = named.map(|cause| format!("{} ({})", field(cause), cause.reason)).collect();
    match status.code {
        _ if !named.is_empty() => shorten(&format!("the server rejects {}", named.join(", "))),
        429 => "the server is busy".into(),
        _ => WITHHELD.into(),
    }
}

/// Keeps both ends: the field comes first, and the verdict last.
fn shorten(message: &str) -> String {
    let message = printable(message.trim());
    if message.len() <= LONGEST_MESSAGE {
        return message.into_owned();
    }
    let head = message.floor_char_boundary(LONGEST_MESSAGE / 2);
    let tail = message.ceil_char_boundary(message.len() - LONGEST_MESSAGE / 2);
    format!("{} … {}", &message[..head], &message[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_field_and_its_verdict() {
        let short = shorten(&format!("spec.template: {}: not allowed", "ö".repeat(9000)));
        assert!(short.starts_with("spec.template") && short.ends_with("not allowed"));
        assert!(short.len() < LONGEST_MESSAGE + 10);
    }
}

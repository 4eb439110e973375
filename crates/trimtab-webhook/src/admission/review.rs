//! What a rule is told about a request, and what it says of it.

use std::fmt;

use k8s_openapi::api::authentication::v1::UserInfo;
use trimtab_core::internal::text::printable;

/// The request that a rule judges, and the errors and warnings so far. An error refuses the request.
///
/// A field is written as the API server writes it: `spec.ports[0].name`, `metadata.labels[team]`.
/// For a unit test, start from the default.
///
/// ```
/// let mut review = trimtab_webhook::Review::default();
/// review.invalid("spec.storage", "cannot shrink from 2Gi");
/// assert_eq!(review.errors(), ["spec.storage: Invalid value: cannot shrink from 2Gi"]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Review {
    pub(super) user: Option<UserInfo>,
    pub(super) is_dry_run: bool,
    pub(super) errors: Vec<FieldError>,
    pub(super) warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct FieldError {
    pub(super) field: String,
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

impl Review {
    /// More would only make the answer long.
    const MOST_ENTRIES: usize = 100;

    /// Who sent the request. There is nobody when a stored object is judged, as before a pass.
    pub fn user(&self) -> Option<&UserInfo> {
        self.user.as_ref()
    }

    /// Whether the request will store nothing.
    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    /// The field has a wrong value.
    pub fn invalid(&mut self, field: &str, detail: impl fmt::Display) {
        self.error(field, "FieldValueInvalid", format!("Invalid value: {detail}"));
    }

    /// The field must be set.
    pub fn require(&mut self, field: &str, detail: impl fmt::Display) {
        self.error(field, "FieldValueRequired", format!("Required value: {detail}"));
    }

    /// The value is well-formed, and not allowed here or now.
    pub fn forbid(&mut self, field: &str, detail: impl fmt::Display) {
        self.error(field, "FieldValueForbidden", format!("Forbidden: {detail}"));
    }

    fn error(&mut self, field: &str, reason: &'static str, message: String) {
        let (field, message) = (printable(field).into_owned(), printable(&message).into_owned());
        push_new(&mut self.errors, FieldError { field, reason, message });
    }

    /// Tells the client something, and refuses nothing.
    pub fn warn(&mut self, warning: impl fmt::Display) {
        // The API server drops a warning with a control character.
        push_new(
            &mut self.warnings,
            printable(&warning.to_string()).replace(char::is_control, " "),
        );
    }

    /// The errors so far, as kubectl prints them.
    pub fn errors(&self) -> Vec<String> {
        self.errors.iter().map(ToString::to_string).collect()
    }

    /// The warnings so far.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The message of the API server's own refusals.
    pub(super) fn message(&self, group: &str, kind: &str, name: &str) -> String {
        let errors = match &self.errors()[..] {
            [one] => one.clone(),
            several => format!("[{}]", several.join(", ")),
        };
        format!("{} {name:?} is invalid: {errors}", format!("{kind}.{group}").trim_end_matches('.'))
    }
}

fn push_new<T: PartialEq>(all: &mut Vec<T>, item: T) {
    if all.len() < Review::MOST_ENTRIES && !all.contains(&item) {
        all.push(item);
    }
}

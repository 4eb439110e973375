//! The types of variables, and their options.

use rand::RngExt;
use serde_json::{Value, json};

use super::certificate::Request;
use super::keys;
use crate::error::{Problem, Result};
use crate::field::Field;
use crate::vars::Vars;

pub(super) enum Recipe {
    Password { length: u32 },
    Certificate(Box<Request>),
    Rsa { bits: usize },
    Ssh { bits: usize },
}

impl Recipe {
    pub(super) fn read(place: &str, kind: &str, options: Value) -> Result<Self> {
        let entry = json!({"options": options});
        let entry = Field::root(place, &entry);
        let options = entry.get("options")?;
        let bits = || options.only(&["key_length"]).and_then(|()| keys::bits(&options, 2048));
        match kind {
            "password" => {
                options.only(&["length"])?;
                let length = options.optional("length", |length| length.count(65_536))?;
                Ok(Self::Password { length: length.filter(|&length| length > 0).unwrap_or(20) })
            }
            "certificate" => Ok(Self::Certificate(Request::read(&options)?.into())),
            "rsa" => Ok(Self::Rsa { bits: bits()? }),
            "ssh" => Ok(Self::Ssh { bits: bits()? }),
            other => Err(entry.error(format!(
                "has the type {other:?}; use password, certificate, rsa or ssh, or give it a value"
            ))),
        }
    }

    /// The variable that must have a value first.
    pub(super) fn ca(&self) -> Option<&str> {
        match self {
            Self::Certificate(request) => request.ca.as_deref(),
            _ => None,
        }
    }

    /// The options with their defaults. A hash of this is stored, and a change to its form would
    /// replace credentials.
    #[cfg(feature = "operator")]
    pub(super) fn settings(&self) -> Value {
        match self {
            Self::Password { length } => json!([length]),
            Self::Certificate(request) => request.settings.clone(),
            Self::Rsa { bits } | Self::Ssh { bits } => json!([bits]),
        }
    }

    /// What [`make`](Self::make) returns, with one fixed text in every field.
    #[cfg(feature = "operator")]
    pub(super) fn stand_in(&self) -> Value {
        const TEXT: &str = "not-generated-yet";
        let fields = fields_of(match self {
            Self::Password { .. } => return TEXT.into(),
            Self::Certificate(_) => "certificate",
            Self::Rsa { .. } => "rsa",
            Self::Ssh { .. } => "ssh",
        });
        fields.iter().map(|&field| (field, TEXT)).collect()
    }

    pub(super) fn make(&self, vars: &Vars) -> Result<Value, Problem> {
        match self {
            Self::Password { length } => Ok(password(*length).into()),
            Self::Certificate(request) => request.make(vars),
            Self::Rsa { bits } => keys::rsa(*bits),
            Self::Ssh { bits } => keys::ssh(*bits),
        }
    }
}

/// The keys of the Secret that holds a generated variable of this type.
#[cfg(feature = "operator")]
pub(crate) fn fields_of(kind: &str) -> &'static [&'static str] {
    match kind {
        "certificate" => &["ca", "certificate", "private_key"],
        "rsa" => &["private_key", "public_key"],
        "ssh" => &["private_key", "public_key", "public_key_fingerprint"],
        _ => &["password"],
    }
}

fn password(length: u32) -> String {
    const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
    let mut rng = rand::rng();
    (0..length).map(|_| char::from(ALPHABET[rng.random_range(..ALPHABET.len())])).collect()
}

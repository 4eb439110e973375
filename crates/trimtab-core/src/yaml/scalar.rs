//! What a scalar means to go-yaml v2.

use std::borrow::Cow;

use serde_json::{Number, Value};

use super::error::Cause;

pub(super) enum Scalar<'a> {
    Null,
    Bool(bool),
    Integer(Number),
    Float(f64),
    Text(Cow<'a, str>),
    /// An unquoted `<<`.
    Merge,
}

impl<'a> Scalar<'a> {
    /// Reads a scalar that has neither quotes nor a tag.
    pub(super) fn plain(text: Cow<'a, str>) -> Self {
        match &*text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Self::Bool(true),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Self::Bool(false),
            "true" | "True" | "TRUE" => Self::Bool(true),
            "false" | "False" | "FALSE" => Self::Bool(false),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            "<<" => Self::Merge,
            other => number(other).unwrap_or(Self::Text(text)),
        }
    }

    /// Reads a scalar under the standard tag `!!name`.
    pub(super) fn tagged(text: Cow<'a, str>, name: &str) -> Result<Self, Cause> {
        match (name, Self::plain(text.clone())) {
            ("null", scalar @ Self::Null)
            | ("bool", scalar @ Self::Bool(_))
            | ("int", scalar @ Self::Integer(_))
            | ("float", scalar @ (Self::Float(_) | Self::Integer(_)))
            | ("merge", scalar @ Self::Merge) => Ok(scalar),
            ("null", _) => Err(Cause::TagMismatch("null")),
            ("bool", _) => Err(Cause::TagMismatch("bool")),
            ("int", _) => Err(Cause::TagMismatch("int")),
            ("float", _) => Err(Cause::TagMismatch("float")),
            ("binary", _) => crate::base64::decode(&text)
                .and_then(|bytes| String::from_utf8(bytes).ok())
                .map(|text| Self::Text(text.into()))
                .ok_or(Cause::TagMismatch("binary (UTF-8 text in base64)")),
            _ => Ok(Self::Text(text)),
        }
    }

    pub(super) fn to_value(&self) -> Result<Value, Cause> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(*value),
            Self::Integer(value) => Value::Number(value.clone()),
            // Go prints a whole float without a fraction, so the server sees an integer.
            Self::Float(value) => match value.to_string().parse::<i64>() {
                Ok(whole) => whole.into(),
                Err(_) => Number::from_f64(*value).ok_or(Cause::NotFinite)?.into(),
            },
            Self::Text(text) => Value::String(text.to_string()),
            Self::Merge => "<<".into(),
        })
    }

    /// The string that kubectl makes of this scalar as a key.
    pub(super) fn to_key(&self) -> Result<String, Cause> {
        Ok(match self {
            Self::Null => return Err(Cause::UnusableKey),
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => float_key(*value as f32),
            Self::Text(text) => text.to_string(),
            Self::Merge => "<<".to_owned(),
        })
    }
}

fn number(text: &str) -> Option<Scalar<'static>> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    // After a leading dot an underscore must stand between digits; elsewhere it may be anywhere.
    let digit_at = |index: usize| text.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
    if text.starts_with('.')
        && !text.match_indices('_').all(|(at, _)| digit_at(at - 1) && digit_at(at + 1))
    {
        return None;
    }
    let text = text.replace('_', "");
    // Rust's grammar for floats is go-yaml's plus the words `inf` and `nan`.
    let float = || text.parse().ok().filter(|value: &f64| value.is_finite());
    integer(&text).map(Scalar::Integer).or_else(|| float().map(Scalar::Float))
}

fn integer(text: &str) -> Option<Number> {
    if let Some(signed) = text.strip_prefix("0b").filter(|rest| rest.starts_with(['+', '-'])) {
        return i64::from_str_radix(signed, 2).ok().map(Number::from);
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    match text.as_bytes().first() {
        Some(b'-') => 0i64.checked_sub_unsigned(magnitude).map(Number::from),
        Some(b'+') => i64::try_from(magnitude).ok().map(Number::from),
        _ => Some(magnitude.into()),
    }
}

/// Go's shortest `%g` at single precision.
fn float_key(value: f32) -> String {
    let scientific = format!("{value:e}");
    let parts = scientific.split_once('e');
    match parts.and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((_, -4..6)) => value.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None if value.is_nan() => ".nan".to_owned(),
        None if value < 0.0 => "-.inf".to_owned(),
        None => ".inf".to_owned(),
    }
}

//! Kubernetes quantities, which the server normalizes: `2000m` is stored as `2`.

use std::cmp::Ordering;

use serde_json::Value;

/// Whether a built-in kind holds a quantity in `field` of a map called `parent`.
pub(crate) fn is_quantity(parent: &str, field: &str) -> bool {
    matches!(
        (parent, field),
        ("requests" | "limits" | "hard" | "capacity" | "overhead" | "podFixed", _)
            | ("default" | "defaultRequest" | "max" | "min" | "maxLimitRequestRatio", _)
            | ("emptyDir", "sizeLimit")
            | ("resourceFieldRef", "divisor")
            | ("target", "value" | "averageValue")
    )
}

/// Whether both values are quantities of one amount.
pub(crate) fn same_amount(desired: &Value, live: &Value) -> bool {
    let amount = |value: &Value| match value {
        Value::String(text) => nanos(text),
        Value::Number(number) => nanos(&number.to_string()),
        _ => None,
    };
    amount(desired).is_some_and(|desired| Some(desired) == amount(live))
}

/// Whether both are quantities, and the first is no more than the second.
pub fn is_at_most(amount: &str, limit: &str) -> bool {
    compare_quantities(amount, limit).is_some_and(Ordering::is_le)
}

/// Compares two Kubernetes quantities by their amounts. `None` if either is malformed, finer than
/// `1n` or too large.
///
/// ```
/// # use std::cmp::Ordering;
/// assert_eq!(trimtab_core::compare_quantities("1G", "1Gi"), Some(Ordering::Less));
/// ```
pub fn compare_quantities(one: &str, other: &str) -> Option<Ordering> {
    Some(nanos(one)?.cmp(&nanos(other)?))
}

/// The exact amount in billionths, if it has one that fits.
fn nanos(text: &str) -> Option<i128> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c)).unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
    let (twos, tens) = if let Some(n) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (n + 1), 0)
    } else if let Some(n) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * i64::try_from(n).ok()? - 9)
    } else {
        (0, i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?))
    };
    let tens = tens + 9 - i64::try_from(fraction.len()).ok()?;
    let scale = 10_i128.checked_pow(u32::try_from(tens.abs()).ok()?)?;
    let scaled = digits.checked_mul(1 << twos)?;
    if tens >= 0 {
        scaled.checked_mul(scale)
    } else {
        (scaled % scale == 0).then(|| scaled / scale)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_compare_by_amount() {
        for (desired, live, same) in [
            (json!("2000m"), json!("2"), true),
            (json!("0.5Gi"), json!("512Mi"), true),
            (json!(0.1), json!("100m"), true),
            (json!(1), json!("1"), true),
            (json!("1e3"), json!("1k"), true),
            (json!("1E"), json!("1e18"), true),
            (json!("2100m"), json!("2"), false),
            (json!("1G"), json!("1Gi"), false),
            (json!("1e-12"), json!("1n"), false),
            (json!("1e2147483647"), json!("1e2147483646"), false),
            (json!("many"), json!("some"), false),
        ] {
            assert_eq!(same_amount(&desired, &live), same, "{desired} and {live}");
        }
    }
}

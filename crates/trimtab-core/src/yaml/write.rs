//! Values to YAML text.

use serde_json::Value;

use super::scalar::Scalar;
use super::scan::needs_escape;

/// Readers look only so far for the colon that makes text a key. Longer keys need `? `.
const LONGEST_SIMPLE_KEY: usize = 1000;

/// Writes `value` as one YAML document in block style, with sorted keys and a final newline.
///
/// # Guarantees
///
/// [`parse`](super::parse) and kubectl read the text back as `value`, except that both make an
/// integer of a whole float. Lines are never folded, and text of several lines stays several
/// lines, so the output suits a line diff.
///
/// ```
/// let value = serde_json::json!({"script": "cd /\nls\n", "args": ["on", 8]});
/// let text = trimtab_core::yaml::to_string(&value);
/// assert_eq!(text, "args:\n- \"on\"\n- 8\nscript: |\n  cd /\n  ls\n");
/// ```
pub fn to_string(value: &Value) -> String {
    let mut out = String::new();
    node(&mut out, value, 0);
    out
}

/// Writes `value` from the cursor to the end of its last line. Further lines start at `indent`.
fn node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (position, item) in items.iter().enumerate() {
                pad(out, if position == 0 { 0 } else { indent });
                out.push_str("- ");
                node(out, item, indent + 2);
            }
        }
        Value::Object(map) if !map.is_empty() => {
            // serde_json's `preserve_order`, which any crate may enable, unsorts the map.
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_unstable_by_key(|&(key, _)| key);
            for (position, (key, value)) in entries.into_iter().enumerate() {
                pad(out, if position == 0 { 0 } else { indent });
                entry(out, key, value, indent);
            }
        }
        Value::String(text) if indent > 0 && suits_block(text) => block(out, text, indent),
        Value::String(text) => {
            inline(out, text);
            out.push('\n');
        }
        other => {
            out.push_str(&other.to_string());
            out.push('\n');
        }
    }
}

fn entry(out: &mut String, key: &str, value: &Value, indent: usize) {
    let start = out.len();
    inline(out, key);
    if out.len() - start > LONGEST_SIMPLE_KEY {
        out.insert_str(start, "? ");
        out.push('\n');
        pad(out, indent);
    }
    out.push(':');
    let below = match value {
        Value::Array(items) if !items.is_empty() => Some(indent),
        Value::Object(map) if !map.is_empty() => Some(indent + 2),
        _ => None,
    };
    out.push(if below.is_some() { '\n' } else { ' ' });
    pad(out, below.unwrap_or(0));
    node(out, value, below.unwrap_or(indent + 2));
}

fn pad(out: &mut String, width: usize) {
    out.extend(std::iter::repeat_n(' ', width));
}

fn is_invisible(character: char) -> bool {
    needs_escape(character) || matches!(character, '\r' | '\u{feff}')
}

fn suits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.contains(is_invisible)
        && !text.trim_ascii().is_empty()
        && !text.trim_start_matches('\n').starts_with('\t')
}

fn block(out: &mut String, text: &str, indent: usize) {
    out.push('|');
    if text.starts_with([' ', '\n']) {
        out.push('2');
    }
    if text.ends_with("\n\n") {
        out.push('+');
    } else if !text.ends_with('\n') {
        out.push('-');
    }
    out.push('\n');
    for line in text.split_terminator('\n') {
        pad(out, if line.is_empty() { 0 } else { indent });
        out.push_str(line);
        out.push('\n');
    }
}

fn inline(out: &mut String, text: &str) {
    if text.contains(|c| is_invisible(c) || c == '\n' || c == '\t') || looks_typed(text) {
        double_quoted(out, text);
    } else if looks_like_syntax(text) {
        out.push('\'');
        out.push_str(&text.replace('\'', "''"));
        out.push('\'');
    } else {
        out.push_str(text);
    }
}

/// Whether we, or a YAML 1.1 reader that knows dates and `12:30`, would read another type.
fn looks_typed(text: &str) -> bool {
    let is_date = matches!(text.as_bytes(), [a, b, c, d, b'-', e, ..]
        if [a, b, c, d, e].into_iter().all(u8::is_ascii_digit));
    let is_time = text.contains(':') && text.bytes().all(|byte| b"0123456789:._+-".contains(&byte));
    is_date || is_time || text == "=" || !matches!(Scalar::plain(text.into()), Scalar::Text(_))
}

fn looks_like_syntax(text: &str) -> bool {
    text.starts_with(|first| " ,[]{}#&*!|>'\"%@`".contains(first))
        || ["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
}

fn double_quoted(out: &mut String, text: &str) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            c if is_invisible(c) => out.push_str(&format!("\\u{:04X}", u32::from(c))),
            c => out.push(c),
        }
    }
    out.push('"');
}

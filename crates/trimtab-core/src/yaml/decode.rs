//! Bytes to text.

use std::borrow::Cow;

use encoding_rs::UTF_8;

use super::error::{Cause, Fault};
use super::limits::MAX_BYTES;

pub(super) fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Fault> {
    if bytes.len() > MAX_BYTES {
        return Err(Cause::TooLarge.at(1));
    }
    // A byte order mark chooses the encoding, and is dropped.
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    if let Some(at) = text.find('\0') {
        return Err(Cause::ZeroByte.after(&text.as_bytes()[..at]));
    }
    if is_malformed {
        let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        return Err(Cause::Encoding(encoding.name()).after(&text.as_bytes()[..at]));
    }
    // Files that were joined into one stream each bring their own byte order mark.
    Ok(if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n").into() } else { text })
}

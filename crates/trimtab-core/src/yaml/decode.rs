//! Bytes to text.

use std::borrow::Cow;

use super::error::{Cause, Fault};
use super::tape::MAX_BYTES;

pub(super) fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Fault> {
    if bytes.len() > MAX_BYTES {
        return Err(Cause::TooLarge.at(1));
    }
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => Cow::Owned(utf16(rest, u16::from_le_bytes)?),
        [0xfe, 0xff, rest @ ..] => Cow::Owned(utf16(rest, u16::from_be_bytes)?),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Cow::Borrowed(utf8(rest)?),
    };
    if let Some(at) = text.find('\0') {
        return Err(Cause::ZeroByte.after(&text.as_bytes()[..at]));
    }
    // Files that were joined into one stream each bring their own byte order mark.
    Ok(if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n").into() } else { text })
}

fn utf8(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|error| {
        let cause = if bytes.contains(&0) { Cause::ZeroByte } else { Cause::Encoding("UTF-8") };
        cause.after(&bytes[..error.valid_up_to()])
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Fault> {
    let invalid = |read: &str| Cause::Encoding("UTF-16").after(read.as_bytes());
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| invalid(&text))?);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(invalid(&text)) }
}

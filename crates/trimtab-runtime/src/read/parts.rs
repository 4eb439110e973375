//! Takes the JSON of a list apart as its bytes arrive. serde_json reads each value, but cannot wait
//! for more input between the items of an array.

use kube::core::ListMeta;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

/// The text is not a whole list.
#[derive(Debug, PartialEq)]
pub(super) struct Malformed;

#[derive(Default)]
pub(super) struct Parts {
    bytes: Vec<u8>,
    /// How many of them have been read.
    read: usize,
    /// How many unread bytes the next attempt waits for, so that a large value is not read again
    /// for each of its chunks.
    wanted: usize,
    place: Place,
    metadata: Option<ListMeta>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Name,
    Metadata,
    Other,
    Items,
    Item,
    End,
}

impl Parts {
    /// Adds a chunk, or with `None` says that there are no more.
    pub(super) fn push(&mut self, chunk: Option<&[u8]>) {
        self.bytes.drain(..std::mem::take(&mut self.read));
        match chunk {
            Some(chunk) => self.bytes.extend(chunk),
            None => self.wanted = 0,
        }
    }

    /// The next item and its text, if it has arrived whole.
    pub(super) fn next<'a, T: Deserialize<'a>>(
        &'a mut self,
    ) -> Result<Option<(T, &'a str)>, Malformed> {
        while self.bytes.len() - self.read >= self.wanted {
            let is_gap = |byte: &&u8| byte.is_ascii_whitespace() || b",:".contains(byte);
            self.read += self.bytes[self.read..].iter().take_while(is_gap).count();
            let Some(byte) = self.bytes.get(self.read) else { break };
            let after_bracket = match (self.place, byte) {
                (Place::Start, b'{') | (Place::Item, b']') => Some(Place::Name),
                (Place::Name, b'}') => Some(Place::End),
                (Place::Items, b'[') => Some(Place::Item),
                _ => None,
            };
            let next = match (after_bracket, self.place) {
                (Some(place), _) => {
                    self.read += 1;
                    Some(place)
                }
                (None, Place::Start | Place::End) => return Err(Malformed),
                (None, Place::Item) => return self.value_and_text(),
                (None, Place::Name) => self.value::<String>()?.map(|name| match name.as_str() {
                    "metadata" => Place::Metadata,
                    "items" => Place::Items,
                    _ => Place::Other,
                }),
                (None, Place::Metadata) => {
                    self.metadata = self.value()?;
                    self.metadata.as_ref().map(|_| Place::Name)
                }
                // Go writes an empty list as `null`.
                (None, Place::Items) => self.value::<()>()?.map(|()| Place::Name),
                (None, Place::Other) => self.value::<IgnoredAny>()?.map(|_| Place::Name),
            };
            let Some(next) = next else { break };
            self.place = next;
        }
        Ok(None)
    }

    /// The list's metadata, if the list has come to its end.
    pub(super) fn finish(self) -> Result<ListMeta, Malformed> {
        self.metadata.filter(|_| self.place == Place::End).ok_or(Malformed)
    }

    fn value<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Malformed> {
        Ok(self.value_and_text()?.map(|(value, _)| value))
    }

    fn value_and_text<'a, T: Deserialize<'a>>(
        &'a mut self,
    ) -> Result<Option<(T, &'a str)>, Malformed> {
        let mut unread = &self.bytes[self.read..];
        // To serde_json, a number that ends too early is malformed and not incomplete.
        while let [before @ .., b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'] = unread {
            unread = before;
        }
        let mut values = serde_json::Deserializer::from_slice(unread).into_iter();
        match values.next() {
            Some(Ok(value)) => {
                let text = &unread[..values.byte_offset()];
                (self.read, self.wanted) = (self.read + text.len(), 0);
                Ok(Some((value, str::from_utf8(text).map_err(|_| Malformed)?)))
            }
            Some(Err(error)) if !error.is_eof() => Err(Malformed),
            _ => {
                self.wanted = unread.len() * 2;
                Ok(None)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The items and the version, from chunks of random lengths up to `longest`.
    fn read(text: &str, longest: usize) -> Result<(Vec<Value>, String), Malformed> {
        let (mut parts, mut items) = (Parts::default(), Vec::new());
        let (mut rng, mut rest) = (fastrand::Rng::with_seed(longest as u64), text.as_bytes());
        loop {
            let chunk = rest.split_off(..rng.usize(1..=longest).min(rest.len()));
            let chunk = chunk.filter(|chunk| !chunk.is_empty());
            parts.push(chunk);
            while let Some((IgnoredAny, text)) = parts.next()? {
                items.push(serde_json::from_str(text).unwrap());
            }
            if chunk.is_none() {
                return Ok((items, parts.finish()?.resource_version.unwrap_or_default()));
            }
        }
    }

    fn items() -> Vec<Value> {
        vec![
            json!({"items": [{"metadata": {}}], "text": "]},\"é\\\u{1}😀"}),
            json!({"numbers": [-1.5e-7, 0, 12, 1e300, true, null]}),
            json!({}),
        ]
    }

    #[test]
    fn a_list_reads_the_same_however_it_is_cut_into_chunks() {
        let (all, metadata) = (json!(items()), r#""metadata": {"resourceVersion": "7"}"#);
        for (text, expected) in [
            (format!(r#"{{"kind":"List",{metadata},"items":{all}}}"#), items()),
            (format!("{{ \"items\" : {all:#} , \"more\": [{{}}],\n{metadata} }}\n"), items()),
            (format!(r#"{{{metadata},"items":[]}}"#), Vec::new()),
            (format!(r#"{{"items":null,{metadata}}}"#), Vec::new()),
        ] {
            for longest in 1..200 {
                assert_eq!(read(&text, longest), Ok((expected.clone(), "7".into())), "{text}");
            }
        }
    }

    #[test]
    fn a_list_that_is_cut_short_or_is_none_is_refused() {
        let list = format!(r#"{{"metadata": {{}}, "items": {}}}"#, json!(items()));
        let short = (0..list.len()).filter_map(|end| list.get(..end));
        let others =
            ["<html>", "[]", "{}", r#"{"metadata": {}, "items": {}}"#, r#"{"metadata": {}} 1"#];
        for text in short.chain(others) {
            assert_eq!(read(text, 9), Err(Malformed), "{text}");
        }
    }

    #[test]
    fn only_what_is_unread_is_kept() {
        let mut parts = Parts::default();
        parts.push(Some(br#"{"items": ["#));
        for _ in 0..1000 {
            parts.push(Some(br#"{"a": 1},"#));
            assert_eq!(parts.next(), Ok(Some((IgnoredAny, r#"{"a": 1}"#))));
        }
        assert!(parts.bytes.len() < 20);
    }
}

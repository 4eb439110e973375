//! Compresses an object's JSON against that of a neighbour, which it mostly repeats.

use std::{borrow::Cow, sync::Arc};

use lz4_flex::block::{compress_with_dict, decompress_with_dict};
use parking_lot::Mutex;
use serde_json::Value;

use super::spare::Spares;

/// Objects change their shape, as when they get a status, so a sample serves only this many.
const USES: u16 = 256;
const LONGEST_SAMPLE: usize = 16 << 10;

#[derive(Clone)]
pub(super) enum Text {
    Plain(Box<str>),
    Compressed { bytes: Box<[u8]>, length: usize, sample: Arc<Sample> },
}

/// What the texts of neighbours share.
#[derive(Default)]
pub(super) struct Sample {
    text: Box<[u8]>,
    spares: Arc<Spares>,
}

impl Text {
    pub(super) fn get(&self) -> Cow<'_, str> {
        match self {
            Self::Plain(text) => Cow::Borrowed(text),
            Self::Compressed { bytes, length, sample } => {
                let bytes = decompress_with_dict(bytes, *length, &sample.text).ok();
                let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
                text.expect("it was compressed from text").into()
            }
        }
    }

    pub(super) fn parse(&self) -> serde_json::Result<Value> {
        match self {
            Self::Plain(text) => serde_json::from_str(text),
            Self::Compressed { sample, .. } => sample.spares.parse(&self.get()),
        }
    }

    /// Takes back a tree that was [parsed](Self::parse), for that of a neighbour to be read into.
    pub(super) fn take_back(&self, tree: Value) {
        if let Self::Compressed { sample, length, .. } = self {
            sample.spares.keep(tree, *length);
        }
    }
}

/// Serves the objects of one kind. It holds a sample and how often that may still be used.
#[derive(Default)]
pub(crate) struct Compressor(Mutex<(Arc<Sample>, u16)>);

impl Compressor {
    pub(super) fn compress(&self, text: &mut Text) {
        let Text::Plain(plain) = text else { return };
        let (plain, mut state) = (plain.as_bytes(), self.0.lock());
        if state.1 == 0 {
            let text = plain[..plain.len().min(LONGEST_SAMPLE)].into();
            *state = (Sample { text, spares: state.0.spares.clone() }.into(), USES);
        }
        state.1 -= 1;
        let sample = state.0.clone();
        drop(state);
        // Copied, as shrinking the compressor's buffer in place would leave a hole in the heap.
        let bytes = compress_with_dict(plain, &sample.text).as_slice().into();
        *text = Text::Compressed { bytes, length: plain.len(), sample };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_whole_across_changes_of_the_sample() {
        let (compressor, mut rng) = (Compressor::default(), fastrand::Rng::with_seed(1));
        let lengths = [0, 1, 3, 12, 700, LONGEST_SAMPLE + 1, 70_000].into_iter().cycle();
        let compressed: Vec<_> = (0..8 * usize::from(USES))
            .zip(lengths)
            .map(|(nth, length)| {
                let length = if nth % usize::from(USES) < 2 { length } else { length % 1000 };
                let plain: String =
                    (0..length).filter_map(|_| rng.choice(['a', 'b', 'é'])).collect();
                let mut text = Text::Plain(plain.as_str().into());
                compressor.compress(&mut text);
                (plain, text)
            })
            .collect();
        for (plain, text) in compressed {
            assert!(matches!(text, Text::Compressed { .. }));
            assert_eq!(text.get(), plain);
        }
    }
}

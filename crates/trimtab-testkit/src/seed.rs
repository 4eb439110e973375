use std::{
    env,
    hash::{DefaultHasher, Hash, Hasher},
};

/// The source of every random choice in a test.
///
/// ```
/// use trimtab_testkit::Seed;
///
/// let (fixed, fresh) = (Seed(7), Seed::from_env());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seed(pub u64);

impl Seed {
    /// Takes the seed from `TRIMTAB_SEED`, or else draws a new one.
    ///
    /// A value that is not a number is hashed, so a commit id will do.
    pub fn from_env() -> Self {
        match env::var("TRIMTAB_SEED") {
            Ok(text) if !text.is_empty() => Self(text.parse().unwrap_or_else(|_| hash(&text))),
            _ => Self(fastrand::u32(..).into()),
        }
    }

    /// Prints the seed. The test harness shows the line if the test fails.
    pub(crate) fn announce(self, purpose: &str) {
        eprintln!("{purpose}: replay with TRIMTAB_SEED={}", self.0);
    }

    /// A generator that depends on nothing but the seed and `key`.
    pub(crate) fn rng(self, key: impl Hash) -> fastrand::Rng {
        fastrand::Rng::with_seed(hash((self, key)))
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

use std::{fmt, str::FromStr};

use crate::Error;

/// A Kubernetes release, or without `patch` any release of a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    minor: u32,
    patch: Option<u32>,
}

impl Version {
    /// What is installed where nobody chose.
    pub(super) const DEFAULT: Self = Self { minor: 34, patch: Some(3) };

    pub(super) fn is_exact(self) -> bool {
        self.patch.is_some()
    }

    pub(super) fn admits(self, found: Self) -> bool {
        self.minor == found.minor && self.patch.is_none_or(|patch| found.patch == Some(patch))
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // Distributions add suffixes, as in `v1.34.3+abc`.
        let release = text.trim().trim_start_matches('v').split(['-', '+']).next().unwrap_or("");
        let numbers: Result<Vec<u32>, _> = release.split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[1, minor]) => Ok(Self { minor, patch: None }),
            Ok(&[1, minor, patch]) => Ok(Self { minor, patch: Some(patch) }),
            _ => Err(Error::Version(text.to_owned())),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

//! What the Secret holds, and the phases in which that changes. No I/O, and no clock.
//!
//! 1. The next CA is added to every `caBundle`.
//! 2. Once the API servers have loaded that, the next certificate is served.
//! 3. Once every replica serves it, the previous CA is dropped.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use k8s_openapi::ByteString;
use trimtab_controller::{Error, Result};

use super::issued::{Issued, roots};

/// The previous CA stays for this many propagation delays, which outlasts a replica's silent watch.
const DELAYS_BEFORE_DROP: u32 = 4;

const CURRENT: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];
const NEXT: [&str; 3] = ["next-ca.crt", "next-tls.crt", "next-tls.key"];
const PREVIOUS: &str = "previous-ca.crt";
const ROTATION: &str = "rotation";

pub(super) type Data = BTreeMap<String, ByteString>;

#[derive(Clone, PartialEq)]
pub(super) struct Certificates {
    pub(super) current: Issued,
    next: Option<Issued>,
    previous_ca: Option<Vec<u8>>,
    /// The value of the annotation that last asked for a rotation.
    rotation: Option<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub(super) hosts: &'a [String],
    pub(super) now: SystemTime,
    pub(super) lifetime: Duration,
    pub(super) delay: Duration,
    /// The value of the annotation that asks for a rotation.
    pub(super) rotation: Option<&'a str>,
}

pub(super) enum Step {
    Store(Certificates, &'static str),
    Wait(Duration),
}

pub(crate) fn check_lifetime(lifetime: Duration, delay: Duration) -> Result<()> {
    let century = Duration::from_secs(100 * 365 * 24 * 3600);
    if (delay.saturating_mul(20).max(Duration::from_secs(5))..=century).contains(&lifetime) {
        return Ok(());
    }
    Err(Error::permanent(
        "the certificate's lifetime must be at least 5 seconds and 20 propagation delays, and at most 100 years",
    ))
}

impl Certificates {
    pub(super) fn decode(data: &Data) -> Option<Self> {
        let get = |key: &str| Some(data.get(key)?.0.clone());
        let issued = |[ca, certificate, key]: [&str; 3]| {
            Some(Issued { ca: get(ca)?, certificate: get(certificate)?, key: get(key)? })
        };
        let previous_ca = get(PREVIOUS).filter(|ca| roots(ca).is_some());
        Some(Self {
            current: issued(CURRENT)?,
            next: issued(NEXT),
            previous_ca,
            rotation: get(ROTATION),
        })
    }

    pub(super) fn encode(&self) -> Data {
        let Self { current, next, previous_ca, rotation } = self.clone();
        let entries = |keys: [&'static str; 3], it: Issued| {
            keys.into_iter().zip([it.ca, it.certificate, it.key])
        };
        let all =
            entries(CURRENT, current).chain(next.into_iter().flat_map(|next| entries(NEXT, next)));
        let all = all
            .chain(previous_ca.map(|it| (PREVIOUS, it)))
            .chain(rotation.map(|it| (ROTATION, it)));
        all.map(|(key, value)| (key.to_owned(), ByteString(value))).collect()
    }

    /// The CAs that the API servers must trust.
    pub(super) fn bundle(&self) -> Vec<u8> {
        let next = self.next.iter().map(|next| &next.ca);
        self.previous_ca.iter().chain([&self.current.ca]).chain(next).flatten().copied().collect()
    }

    pub(super) fn can_be_served(&self, facts: Facts<'_>) -> bool {
        self.current.is_valid(facts.hosts, facts.now)
    }

    /// What to store at once where the `stored` certificates cannot be served. The `last` that
    /// this replica has seen are preferred, since the API servers trust them.
    pub(super) fn in_place_of(
        stored: Option<&Self>,
        last: Option<&Self>,
        facts: Facts<'_>,
    ) -> Result<Self> {
        if let Some(last) = last.filter(|last| last.can_be_served(facts)) {
            return Ok(last.clone());
        }
        let previous_ca = stored.map(|it| it.current.ca.clone()).filter(|ca| roots(ca).is_some());
        Ok(Self {
            current: facts.issue()?,
            next: None,
            previous_ca,
            rotation: facts.rotation.map(Into::into),
        })
    }

    /// The next phase, given for how long every `caBundle` has held this [bundle](Self::bundle).
    pub(super) fn advance(&self, trusted_for: Duration, facts: Facts<'_>) -> Result<Step> {
        let Facts { hosts, now, lifetime, delay, rotation } = facts;
        let mut new = self.clone();
        let after = |pause: Duration, new, what| match pause.saturating_sub(trusted_for) {
            Duration::ZERO => Step::Store(new, what),
            left => Step::Wait(left),
        };
        if let Some(next) = new.next.take_if(|next| next.is_valid(hosts, now)) {
            new.previous_ca = Some(std::mem::replace(&mut new.current, next).ca);
            return Ok(after(delay, new, "serving the next certificate"));
        }
        if new.previous_ca.take().is_some() {
            return Ok(after(delay * DELAYS_BEFORE_DROP, new, "dropping the previous CA"));
        }
        let is_asked = rotation.is_some_and(|it| Some(it.as_bytes()) != self.rotation.as_deref());
        if is_asked || self.next.is_some() || !self.current.is_valid(hosts, now + lifetime / 3) {
            (new.next, new.rotation) =
                (Some(facts.issue()?), rotation.map(Into::into).or(new.rotation));
            return Ok(Step::Store(new, "adding the next CA"));
        }
        Ok(Step::Wait((lifetime / 30).min(Duration::from_secs(3600))))
    }
}

impl Facts<'_> {
    fn issue(&self) -> Result<Issued> {
        Issued::new(self.hosts, self.now + self.lifetime)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    fn facts(hosts: &[String]) -> Facts<'_> {
        let now = SystemTime::UNIX_EPOCH + 20_000 * DAY;
        Facts { hosts, now, lifetime: 30 * DAY, delay: Duration::from_secs(30), rotation: None }
    }

    fn first(facts: Facts<'_>) -> Certificates {
        Certificates::in_place_of(None, None, facts).unwrap()
    }

    #[test]
    fn each_certificate_is_trusted_before_and_after_it_is_served() {
        let hosts = ["a.b.svc".to_owned(), "127.0.0.1".to_owned()];
        let mut facts = facts(&hosts);
        let (mut state, mut since, end) = (first(facts), facts.now, facts.now + 70 * DAY);
        let holds =
            |state: &Certificates, ca: &[u8]| state.bundle().windows(ca.len()).any(|it| it == ca);
        let mut switches = 0;
        while facts.now < end {
            let trusted_for = facts.now.duration_since(since).unwrap();
            match state.advance(trusted_for, facts).unwrap() {
                Step::Wait(pause) => facts.now += pause,
                Step::Store(new, _) => {
                    assert!(holds(&state, &new.current.ca) && holds(&new, &state.current.ca));
                    assert!(new.next.is_some() || trusted_for >= facts.delay);
                    assert!(state.current.is_valid(&hosts, facts.now + 9 * DAY));
                    switches += usize::from(new.current != state.current);
                    (state, since) = (Certificates::decode(&new.encode()).unwrap(), facts.now);
                }
            }
        }
        assert_eq!((switches, state.bundle()), (3, state.current.ca));
    }

    #[test]
    fn what_cannot_be_served_is_restored_or_else_replaced() {
        let hosts = ["a.b.svc".to_owned()];
        let facts = facts(&hosts);
        let good = first(facts);
        assert!(good.can_be_served(facts));
        let mut wrong_key = good.clone();
        wrong_key.current.key = first(facts).current.key;
        let expired = first(Facts { now: facts.now - 31 * DAY, ..facts });
        let misnamed = first(Facts { hosts: &["c.b.svc".to_owned()], ..facts });
        for bad in [None, Some(&wrong_key), Some(&expired), Some(&misnamed)] {
            assert!(bad.is_none_or(|it| !it.can_be_served(facts)));
            assert!(Certificates::in_place_of(bad, Some(&good), facts).unwrap() == good);
            let new = Certificates::in_place_of(bad, bad, facts).unwrap();
            assert!(new.current.is_valid(&hosts, facts.now) && new.current != good.current);
        }
    }
}

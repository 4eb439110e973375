//! Which Pod of a StatefulSet may be stopped now.

use trimtab_core::{Object, ObjectKey, Readiness};

/// One ordinal of a StatefulSet.
pub(crate) struct Replica {
    pub(crate) key: ObjectKey,
    pub(crate) ordinal: i64,
    /// `None` if the Pod is missing.
    pub(crate) pod: Option<Object>,
    /// What Kubernetes says, and if that is "ready", what the user's check does.
    pub(crate) health: Readiness,
    /// Whether Kubernetes finds it not ready, or the user's check has given up on it.
    pub(crate) is_broken: bool,
    /// Whether it is the StatefulSet's own, is staying, and has an earlier template.
    pub(crate) is_outdated: bool,
    /// Whether it has not been ready for so long that it is not merely starting again.
    pub(crate) is_stuck: bool,
}

impl Replica {
    pub(crate) fn is_down(&self) -> bool {
        self.health != Readiness::Ready
    }

    /// Whether it has the new template and is down, so that the template may be bad.
    fn is_suspect(&self) -> bool {
        !self.is_outdated
            && !matches!(
                self.health,
                Readiness::Ready | Readiness::Missing | Readiness::Terminating
            )
    }
}

/// The ordinal in the name that `set` gives to a Pod.
pub(crate) fn ordinal(set: &ObjectKey, pod: &ObjectKey) -> Option<i64> {
    let digits = pod.name.strip_prefix(&set.name)?.strip_prefix('-')?;
    digits.parse::<u32>().ok().filter(|it| it.to_string() == digits).map(i64::from)
}

/// The Pod to restart next, of `replicas` in the user's order.
pub(crate) fn to_restart(replicas: &[Replica], is_paused: bool) -> Option<&Replica> {
    let mut due = replicas.iter().filter(|replica| may_restart(replicas, replica));
    due.clone().find(|replica| replica.is_broken).or_else(|| due.next().filter(|_| !is_paused))
}

/// A Pod that is not broken may restart only while all others are up.
///
/// A broken one may at once, unless the new template looks bad: with its old one it may recover.
/// But some programs become ready only together, so it does not wait for ever where the old
/// template works for no Pod.
pub(crate) fn may_restart(replicas: &[Replica], replica: &Replica) -> bool {
    let others = || replicas.iter().filter(|other| other.key != replica.key);
    let is_hopeless = replica.is_stuck && others().all(|it| !it.is_outdated || it.is_broken);
    replica.is_outdated
        && match replica.is_broken {
            true => is_hopeless || !others().any(Replica::is_suspect),
            false => !others().any(Replica::is_down),
        }
}

/// The Pods that keep `last` from being removed, where the ordinals below `end` are to stay.
pub(crate) fn removal_obstacles<'a>(
    replicas: &'a [Replica],
    last: &Replica,
    end: i64,
) -> Vec<&'a Replica> {
    let is_obstacle = |it: &&Replica| {
        it.ordinal > last.ordinal || (it.ordinal < end && it.is_down() && !last.is_broken)
    };
    replicas.iter().filter(is_obstacle).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One word for each ordinal. A capital letter marks an outdated Pod.
    fn replicas(words: &str) -> Vec<Replica> {
        let replica = |(ordinal, word): (i64, &str)| Replica {
            key: ObjectKey::new("", "Pod", None, &ordinal.to_string()),
            ordinal,
            pod: None,
            health: match word.to_lowercase().as_str() {
                "up" => Readiness::Ready,
                "missing" => Readiness::Missing,
                "stopping" => Readiness::Terminating,
                word => Readiness::Progressing(word.into()),
            },
            is_broken: ["broken", "stuck", "missing"].contains(&&*word.to_lowercase()),
            is_stuck: word == "Stuck",
            is_outdated: word.starts_with(char::is_uppercase),
        };
        (0..).zip(words.split(' ')).map(replica).collect()
    }

    #[test]
    fn a_healthy_pod_restarts_only_while_all_others_are_up() {
        #[rustfmt::skip]
        let cases = [
            ("nothing is outdated", "up up broken", false, None),
            ("the first in order", "up Up Up", false, Some(1)),
            ("a broken one first", "Up Up Broken", false, Some(2)),
            ("also while others are down", "Lagging missing stopping Broken", false, Some(3)),
            ("but not into a version that looks bad", "broken Broken", false, None),
            ("nor later, while the old one works", "broken Stuck Up", false, None),
            ("those that start only together all go", "broken Stuck Broken", false, Some(1)),
            ("a bad version stops", "broken Up Up", false, None),
            ("a missing Pod is down", "missing Up Up", false, None),
            ("so is one that stops", "stopping Up Up", false, None),
            ("so is one that lags", "lagging Up Up", false, None),
            ("the only one down goes first", "Up Up Lagging", false, Some(2)),
            ("two that lag may both be needed", "Up Lagging Lagging", false, None),
            ("a held change pauses", "Up Up Up", true, None),
            ("but not the mending", "Up Broken Up", true, Some(1)),
        ];
        for (case, words, is_paused, expected) in cases {
            let replicas = replicas(words);
            assert_eq!(to_restart(&replicas, is_paused).map(|it| it.ordinal), expected, "{case}");
        }
    }

    #[test]
    fn a_healthy_pod_is_removed_only_while_those_that_stay_are_up() {
        #[rustfmt::skip]
        let cases: [(_, _, &[i64]); 6] = [
            ("all are up", "up up up up", &[]),
            ("one that stays is down", "up lagging up up", &[1]),
            ("one that goes later is down", "up up broken up", &[]),
            ("the last is broken itself", "broken up up broken", &[]),
            ("the last only lags", "broken up up lagging", &[0]),
            ("the one before is still there", "up up up broken stopping", &[4]),
        ];
        for (case, words, expected) in cases {
            let replicas = replicas(words);
            let obstacles = removal_obstacles(&replicas, &replicas[3], 2);
            assert_eq!(Vec::from_iter(obstacles.iter().map(|it| it.ordinal)), expected, "{case}");
        }
    }

    #[test]
    fn only_the_names_that_a_stateful_set_gives_have_an_ordinal() {
        let key = |name| ObjectKey::new("", "", None, name);
        let ordinals = ["db-0", "db-12", "db-01", "db--1", "db-+1", "db-a-1", "db", "dba-1"]
            .map(|name| ordinal(&key("db"), &key(name)));
        assert_eq!(ordinals, [Some(0), Some(12), None, None, None, None, None, None]);
    }
}

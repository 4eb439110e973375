//! Whether what a watch has delivered is fresh: no older than the first time that this was asked.
//!
//! A list from the server's watch cache can be of any age, and a watch can lag without saying so.
//! There are three ways to know, from the cheapest to the dearest:
//!
//! - The watch passes the version that the server had after the question. A quiet kind's may take
//!   minutes to, since it moves only with an event or a bookmark.
//! - One object is read from the server, which settles that object.
//! - A consistent list settles them all.

use std::collections::{HashMap, HashSet};

use tokio::sync::watch;

use super::update::Update;
use crate::{Error, Result, cached::Name};

/// A list costs the server about as much as reading one in so many of its objects singly.
const LISTED_PER_READ: usize = 8;
/// So many single reads are made, however few objects there are.
const LEAST_READS: usize = 64;

#[derive(Default)]
pub(crate) struct Freshness(watch::Sender<Known>);

#[derive(Default)]
struct Known {
    is_confirmed: bool,
    /// The server's version after the question.
    required: Option<u64>,
    /// The version up to which the watch of each namespace, or of all, has been taken in.
    reached: HashMap<Option<String>, u64>,
    /// The objects that the server has returned since the question.
    read: HashSet<Name>,
    /// How often an object was found doubtful, and so had to be read.
    doubts: usize,
    wants_list: bool,
    has_begun_a_list: bool,
    /// Whether the latest list began after the question.
    list_confirms: bool,
    /// Why no list is about to complete: a failure, or `Ok` for a kind that is not served.
    obstacle: Option<Result<()>>,
}

impl Known {
    fn is_asked(&self) -> bool {
        self.doubts > 0 || self.wants_list
    }

    fn has_passed(&self, version: &u64) -> bool {
        self.required.is_some_and(|required| *version >= required)
    }

    fn confirm_if_passed(&mut self) -> bool {
        let has_passed =
            !self.reached.is_empty() && self.reached.values().all(|it| self.has_passed(it));
        if has_passed {
            self.confirm();
        }
        has_passed
    }

    fn confirm(&mut self) {
        *self = Self { is_confirmed: true, has_begun_a_list: true, ..Self::default() };
    }
}

/// For those who read the objects.
impl Freshness {
    pub(crate) fn is_confirmed(&self) -> bool {
        self.0.borrow().is_confirmed
    }

    /// Whether the object has to be read from the server. Once that is so for too many of the
    /// `count` that there are, a list begins.
    pub(crate) fn doubts(&self, name: &Name, count: usize) -> bool {
        let (mut is_doubtful, most) = (false, LEAST_READS.max(count / LISTED_PER_READ));
        self.edit(|known| {
            let own = known.reached.get(&name.namespace().map(str::to_owned));
            is_doubtful = !own.is_some_and(|it| known.has_passed(it)) && !known.read.contains(name);
            known.doubts += usize::from(is_doubtful);
            known.wants_list |= known.doubts > most;
            is_doubtful
        });
        is_doubtful
    }

    /// Whether the answer to a request that is sent now would settle its object.
    pub(crate) fn is_asked(&self) -> bool {
        self.0.borrow().is_asked()
    }

    pub(crate) fn was_read(&self, name: Name) {
        self.edit(|known| {
            known.read.insert(name);
            false
        });
    }

    /// Has a consistent list made, unless all is confirmed.
    pub(crate) fn request_list(&self) {
        self.edit(|known| {
            if !std::mem::replace(&mut known.wants_list, true) {
                known.obstacle = None;
            }
            true
        });
    }

    /// Waits until all is confirmed, or the kind is not served, or the watch fails.
    pub(crate) async fn confirmed(&self) -> Result<()> {
        let mut states = self.0.subscribe();
        // Read under the same lock, since the next list clears the obstacle.
        let known = states.wait_for(|known| known.is_confirmed || known.obstacle.is_some()).await;
        known.ok().and_then(|known| known.obstacle.clone()).unwrap_or(Ok(()))
    }
}

/// For the watch.
impl Freshness {
    /// Returns whether the list may come from the watch cache. A later one could go back in time.
    pub(super) fn begin_list(&self) -> bool {
        let mut is_cached = false;
        self.edit(|known| {
            known.list_confirms = known.is_asked();
            is_cached = !std::mem::replace(&mut known.has_begun_a_list, true) && !known.is_asked();
            known.obstacle = None;
            known.reached.clear();
            false
        });
        is_cached
    }

    /// Call once the list has been taken in, with the version of each of its namespaces.
    pub(super) fn end_list(&self, versions: &[(Option<&str>, String)]) {
        self.edit(|known| {
            if known.list_confirms {
                known.confirm();
                return true;
            }
            // On an aggregated server versions may be no numbers. Then only a list confirms.
            let reached = |(namespace, version): &(Option<&str>, String)| {
                (namespace.map(str::to_owned), version.parse().unwrap_or(0))
            };
            known.reached = versions.iter().map(reached).collect();
            known.confirm_if_passed()
        });
    }

    /// Call once the watch of `namespace` has been taken in up to `version`.
    pub(super) fn reach(&self, namespace: Option<&str>, version: &str) {
        self.edit(|known| {
            known.reached.insert(namespace.map(str::to_owned), version.parse().unwrap_or(0));
            known.confirm_if_passed()
        });
    }

    pub(super) fn note_obstacle(&self, update: &Update) {
        let obstacle = match update {
            Update::Failed(error) => Err::<(), Error>(error.clone()),
            Update::Unserved => Ok(()),
            _ => return,
        };
        self.edit(|known| {
            // The server may come back with an earlier state, and count those versions again.
            known.reached.values_mut().for_each(|version| *version = 0);
            known.obstacle = Some(obstacle);
            true
        });
    }

    /// Completes when the server's version is worth asking for.
    pub(super) async fn version_wanted(&self) {
        self.until(|known| known.doubts > 0 && known.required.is_none() && !known.wants_list).await;
    }

    pub(super) fn require(&self, version: u64) {
        self.edit(|known| {
            known.required = Some(version.max(1));
            known.confirm_if_passed()
        });
    }

    pub(super) fn wants_list(&self) -> bool {
        self.0.borrow().wants_list
    }

    pub(super) async fn list_wanted(&self) {
        self.until(|known| known.wants_list).await;
    }

    /// `edit` says whether those who wait should look again. What is confirmed stays so.
    fn edit(&self, edit: impl FnOnce(&mut Known) -> bool) {
        self.0.send_if_modified(|known| !known.is_confirmed && edit(known));
    }

    async fn until(&self, holds: impl FnMut(&Known) -> bool) {
        // `self` holds a sender, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(holds).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use trimtab_core::ObjectKey;

    use super::*;

    /// Whether `a/x` is doubtful in the end, and whether all is confirmed.
    fn play(script: &str) -> (bool, bool) {
        let (freshness, name) = (Freshness::default(), name("a"));
        assert!(freshness.begin_list());
        freshness.end_list(&[(Some("a"), "5".into()), (Some("b"), "5".into())]);
        for step in script.split(", ") {
            match step.split_once(' ').unwrap_or((step, "")) {
                ("ask", _) => drop(freshness.doubts(&name, 0)),
                ("server", version) => freshness.require(version.parse().unwrap()),
                ("read", _) => freshness.was_read(name.clone()),
                ("list", _) => assert!(!freshness.begin_list()),
                ("complete", _) => freshness.end_list(&[(None, "5".into())]),
                ("fail", _) => freshness.note_obstacle(&Update::Failed(Error::Usage("no".into()))),
                (namespace, version) => freshness.reach(Some(namespace), version),
            }
        }
        (freshness.doubts(&name, 0), freshness.is_confirmed())
    }

    fn name(namespace: &str) -> Name {
        Name::of(&ObjectKey::new("", "Pod", Some(namespace), "x"))
    }

    #[test]
    fn only_what_came_after_the_question_is_fresh() {
        for (case, script, expected) in [
            ("a watch alone proves nothing", "a 99, b 99", (true, false)),
            ("nothing has happened since the list", "ask, server 5", (false, true)),
            ("the watch is behind", "ask, server 9, a 8, b 8", (true, false)),
            ("one namespace has caught up", "ask, server 9, a 9", (false, false)),
            ("only the other has", "ask, server 9, b 9", (true, false)),
            ("both have", "ask, a 9, server 9, b 12", (false, true)),
            ("a version is no number", "ask, server 9, a x, b x", (true, false)),
            ("the object was read", "ask, read", (false, false)),
            ("a list after the question", "ask, list, complete", (false, true)),
            ("a list before it", "list, ask, complete", (true, false)),
            ("a list that has not ended", "ask, list", (true, false)),
            ("etcd may have been restored", "a 99, b 99, fail, ask, server 9", (true, false)),
            ("what is confirmed stays so", "ask, server 5, fail, list", (false, true)),
        ] {
            assert_eq!(play(script), expected, "{case}");
        }
    }

    #[test]
    fn a_kind_that_was_not_served_before_the_question_is_asked_about_again() {
        let freshness = Freshness::default();
        freshness.note_obstacle(&Update::Unserved);
        freshness.request_list();
        assert!(freshness.confirmed().now_or_never().is_none());
        freshness.note_obstacle(&Update::Unserved);
        assert!(matches!(freshness.confirmed().now_or_never(), Some(Ok(()))));
    }

    #[test]
    fn a_list_takes_over_from_many_reads() {
        for (count, reads) in [(0, LEAST_READS), (8000, 1000)] {
            let freshness = Freshness::default();
            let is_read =
                |_: &usize| freshness.doubts(&name("a"), count) && !freshness.wants_list();
            assert_eq!((0..).take_while(is_read).count(), reads);
        }
    }
}

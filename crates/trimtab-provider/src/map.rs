use std::sync::Arc;

use dashmap::{DashMap, Entry};

use crate::ControllerSet;

/// The sets that have not ended, by the uid of their ProviderConfig. Clones are the same map.
///
/// It hands out handles and never a guard, so no lock can be held across an `await`.
///
/// ```
/// let sets = trimtab_provider::ControllerMap::default();
/// let (_, existed) = sets.get_or_create("7c1e");
/// assert!(!existed && sets.get_or_create("7c1e").1);
/// ```
#[derive(Clone, Debug, Default)]
pub struct ControllerMap(Arc<DashMap<String, ControllerSet>>);

impl ControllerMap {
    /// The set for `uid`.
    pub fn get(&self, uid: &str) -> Option<ControllerSet> {
        self.0.get(uid).map(|set| set.clone())
    }

    /// The set for `uid`, and whether it existed. Of any number of callers, one creates it.
    pub fn get_or_create(&self, uid: &str) -> (ControllerSet, bool) {
        match self.0.entry(uid.to_owned()) {
            Entry::Occupied(entry) => (entry.get().clone(), true),
            Entry::Vacant(entry) => (entry.insert(ControllerSet::new()).clone(), false),
        }
    }

    /// Takes the set for `uid` out, without stopping it.
    pub(crate) fn remove(&self, uid: &str) -> Option<ControllerSet> {
        self.0.remove(uid).map(|(_, set)| set)
    }

    /// How many sets there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_many_callers_one_creates_the_entry() {
        let sets = ControllerMap::default();
        let all = std::thread::scope(|scope| {
            let callers = [(); 16].map(|()| scope.spawn(|| sets.get_or_create("a")));
            callers.map(|caller| caller.join().unwrap())
        });
        assert_eq!(all.iter().filter(|(_, existed)| !existed).count(), 1);
        assert!(all.iter().all(|(set, _)| set.is(&sets.get("a").unwrap())));
        assert!(sets.remove("a").is_some() && sets.is_empty());
    }
}

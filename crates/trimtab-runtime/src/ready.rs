use k8s_openapi::api::storage::v1::StorageClass;
use trimtab_core::{Facts, Object, Readiness, readiness};

use crate::{Error, Kind, Kubernetes, Result, Runtime};

impl Kubernetes {
    /// Judges a live object by the default rules, looking up what it does not say itself.
    ///
    /// # Errors
    ///
    /// If discovery fails, or the storage class of a pending claim cannot be read.
    pub async fn readiness(&self, live: &Object) -> Result<Readiness> {
        let mut facts = Facts::default();
        facts.has_status = !live.key().is_built_in()
            && self.discover(&Kind::from(live)).await?.is_some_and(|served| served.has_status);
        let judged = readiness(live, facts);
        let class =
            live.value()["spec"]["storageClassName"].as_str().filter(|class| !class.is_empty());
        let (("", "PersistentVolumeClaim"), Readiness::Progressing(_), Some(class)) =
            (live.key().group_kind(), &judged, class)
        else {
            return Ok(judged);
        };
        facts.binds_late = match self.read(&Kind::of::<StorageClass>(), None, class).await {
            Ok(class) => class
                .is_some_and(|class| class.value()["volumeBindingMode"] == "WaitForFirstConsumer"),
            // Someone confined to a namespace cannot know, and must not hold up the consumer.
            Err(Error::Forbidden { .. }) => true,
            Err(error) => return Err(error),
        };
        Ok(readiness(live, facts))
    }
}

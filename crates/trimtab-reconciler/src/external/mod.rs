//! Steps for things outside the cluster: what their authors write. `pass/external` runs them.

mod hidden;
pub(crate) mod inventory;
pub(crate) mod limits;

use std::{fmt, future::ready, marker::PhantomData, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use trimtab_controller::Result;
use trimtab_core::Readiness;

pub(crate) use self::hidden::mask;
pub use self::{hidden::Hidden, limits::Limits};
use crate::{Context, Parent};

/// One thing behind another API, for [`external`](crate::external). Write each method as an
/// `async fn`. trimtab decides which to call, and when.
///
/// Any call can be cut off, and then repeated. An error with a [delay](trimtab_controller::Error::after)
/// is the system's Retry-After, and holds for all parents. Keep secrets out of errors.
///
/// ```
/// # use trimtab_controller::Result;
/// # use trimtab_reconciler::{Context, External, FoundBy, Observed, Parent, Thing};
/// # struct Cloud;
/// # struct Bucket { is_public: bool, url: String, tag: Option<String> }
/// # impl Cloud {
/// #     async fn get(&self, _: &str) -> Result<Option<Bucket>> { Ok(None) }
/// #     async fn put(&self, _: &str, _: bool, _: &str) -> Result<()> { Ok(()) }
/// #     async fn remove(&self, _: &str) -> Result<()> { Ok(()) }
/// # }
/// struct Buckets;
///
/// impl<P: Parent> External<P> for Buckets {
///     const KIND: &str = "Bucket";
///     const FOUND_BY: FoundBy = FoundBy::Name;
///     type Key = String;
///     type State = bool;
///     type Outputs = String;
///     type Client = Cloud;
///
///     async fn desired(&self, cx: &Context<P>) -> Result<(String, bool)> {
///         Ok((cx.metadata("-assets").name.unwrap_or_default(), true))
///     }
///
///     async fn connect(&self, _: &Context<P>, _: &String) -> Result<Cloud> {
///         Ok(Cloud)
///     }
///
///     async fn observe(&self, cloud: &Cloud, it: &Thing<String>) -> Result<Option<Observed<bool, String>>> {
///         let found = cloud.get(&it.key).await?;
///         Ok(found.map(|bucket| Observed::new(bucket.is_public, bucket.url).with_mark(bucket.tag)))
///     }
///
///     async fn create(&self, cloud: &Cloud, it: &Thing<String>, is_public: &bool) -> Result<Option<String>> {
///         cloud.put(&it.key, *is_public, &it.mark).await.map(|()| None)
///     }
///
///     async fn update(&self, cloud: &Cloud, it: &Thing<String>, _: &Observed<bool, String>, is_public: &bool) -> Result<()> {
///         cloud.put(&it.key, *is_public, &it.mark).await
///     }
///
///     async fn delete(&self, cloud: &Cloud, it: &Thing<String>, _: &Observed<bool, String>) -> Result<()> {
///         cloud.remove(&it.key).await
///     }
/// }
/// ```
#[expect(unused_variables, reason = "the names document the methods")]
pub trait External<P: Parent, D: Send + 'static = ()>: Send + Sync + 'static {
    /// What such a thing is called, such as `Bucket`. It is stored on the parent, and tells which
    /// step can delete the thing, so it must not change.
    const KIND: &'static str;

    /// How the thing is found again after a create whose answer was lost.
    const FOUND_BY: FoundBy;

    /// Whether the system stores the thing's [mark](Thing::mark). Where it cannot, the thing is
    /// ours if it was absent before the parent recorded it, and whoever may edit the parent can
    /// forge that record.
    const STORES_MARK: bool = true;

    /// How long after a write, answered or not, `observe` may still show what was there before. For
    /// so long a missing thing is neither created again nor forgotten.
    const VISIBLE_WITHIN: Duration = Duration::from_secs(30);

    /// Which thing it is: its name, its server. When that changes, a new thing is made and the old
    /// one deleted. It is stored on the parent, where users can read and edit it.
    type Key: Serialize + DeserializeOwned + fmt::Display + Send + Sync;

    /// What is compared, repaired, and shown in diffs. Put secret fields into [`Hidden`].
    type State: PartialEq + Serialize + Send + Sync;

    /// What the system says of the thing, for [later steps](Context::outputs).
    type Outputs: Clone + Send + Sync + 'static;

    /// The connection for one step of one pass.
    type Client: Send + Sync;

    /// The thing that the parent needs. This is not called for a deletion.
    fn desired(
        &self,
        cx: &Context<P, D>,
    ) -> impl Future<Output = Result<(Self::Key, Self::State)>> + Send;

    /// The name of the system that has the thing, such as its address. Each has its own [`Limits`].
    fn system(
        &self,
        cx: &Context<P, D>,
        key: &Self::Key,
    ) -> impl Future<Output = Result<String>> + Send {
        ready(Ok("the outside system".to_owned()))
    }

    /// Reaches that system. Go by `key`, and not by the parent's spec, which may name another by now.
    fn connect(
        &self,
        cx: &Context<P, D>,
        key: &Self::Key,
    ) -> impl Future<Output = Result<Self::Client>> + Send;

    /// Reads the thing, also in `plan`. Return `None` only if the system says that there is none.
    fn observe(
        &self,
        client: &Self::Client,
        thing: &Thing<Self::Key>,
    ) -> impl Future<Output = Result<Option<Observed<Self::State, Self::Outputs>>>> + Send;

    /// Makes the thing and stores its mark, in one step. What is left to set, an update then sets.
    /// With [`FoundBy::Id`] it returns the id, and otherwise `None`.
    ///
    /// A wait or a permanent error says that nothing was made. After any other error, something
    /// may have been.
    fn create(
        &self,
        client: &Self::Client,
        thing: &Thing<Self::Key>,
        desired: &Self::State,
    ) -> impl Future<Output = Result<Option<String>>> + Send;

    /// Makes the thing as desired, and stores its mark.
    fn update(
        &self,
        client: &Self::Client,
        thing: &Thing<Self::Key>,
        live: &Observed<Self::State, Self::Outputs>,
        desired: &Self::State,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Deletes the thing, or begins to. It is gone once `observe` says so.
    fn delete(
        &self,
        client: &Self::Client,
        thing: &Thing<Self::Key>,
        live: &Observed<Self::State, Self::Outputs>,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// What [`External::observe`] looks a thing up by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FoundBy {
    /// Its [key](Thing::key), of which the system has at most one.
    Name,
    /// Its [mark](Thing::mark), which the system stores and can search for.
    Token,
    /// Only the [id](Thing::id) that its create returned. If that answer is lost, the step stalls
    /// until someone has looked.
    Id,
}

/// Which thing a call is about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Thing<K> {
    /// As [`External::desired`] gave it, now or earlier.
    pub key: K,
    /// What proves that it is this parent's. Store it in a tag, a label or a comment. It is a DNS
    /// label of 41 characters, differs for each key, and is no secret.
    pub mark: String,
    /// With [`FoundBy::Id`], what its create returned. There is none in that create, and none in a
    /// step that only observes.
    pub id: Option<String>,
}

/// A thing as it is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Observed<S, O> {
    /// What is compared with the desired state.
    pub state: S,
    /// What later steps read.
    pub outputs: O,
    /// What is stored where the [mark](Thing::mark) goes.
    pub mark: Option<String>,
    /// Whether later steps may start.
    pub readiness: Readiness,
}

impl<S, O> Observed<S, O> {
    /// A thing that is ready, and has no mark.
    pub fn new(state: S, outputs: O) -> Self {
        Self { state, outputs, mark: None, readiness: Readiness::Ready }
    }

    /// With whatever is stored where the mark goes, ours or not.
    #[must_use]
    pub fn with_mark(self, mark: Option<String>) -> Self {
        Self { mark, ..self }
    }

    /// For a thing that takes a while to be usable, or can fail.
    #[must_use]
    pub fn with_readiness(self, readiness: Readiness) -> Self {
        Self { readiness, ..self }
    }
}

/// In the type of an external step and of its handle, in place of the type of a step's children.
#[derive(Debug)]
pub struct Outputs<O>(PhantomData<fn() -> O>);

use crate::{GcError, Outcome, Stage, StageError, Syncer};

/// The five stages of something that has backends behind load balancers. Write each as an
/// `async fn`. A stage can leave things in the state for the next.
pub trait SyncController: Send + Sync + 'static {
    /// What one object needs.
    type State: Send + 'static;
    /// What to keep, across all objects.
    type GcState: Send + 'static;
    /// Why a stage failed.
    type Error: Send;

    /// Creates or updates the backends, which objects may share.
    fn sync_backends(
        &self,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<Backends, Self::Error>> + Send;

    /// Creates or updates the load balancer in front of them.
    fn sync_load_balancer(
        &self,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Does what is left, such as reporting the address.
    fn post_process(
        &self,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// As [`Syncer::preview`], for the three stages above.
    fn preview(
        &self,
        _state: &mut Self::State,
    ) -> impl Future<Output = Result<Vec<String>, Self::Error>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Removes the load balancers that are not to be kept.
    fn gc_load_balancers(
        &self,
        state: &mut Self::GcState,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Removes the backends that no load balancer uses. It runs even if `gc_load_balancers` has
    /// failed, so go by the balancers that exist, not by those that should.
    fn gc_backends(
        &self,
        state: &mut Self::GcState,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// What the backends stage tells the stages after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backends {
    /// Go on.
    Synced,
    /// Leave out the rest of this sync. That is no failure.
    Skip,
}

/// The [`Syncer`] that runs the stages of a [`SyncController`].
///
/// # Guarantees
///
/// A sync runs backends, load balancer and post-processing, and stops at the first error or skip.
/// A collection runs load balancers and then backends, both always, and reports both errors.
///
/// ```no_run
/// # use trimtab_syncer::{IngressSyncer, Outcome, StageError, SyncController, Syncer};
/// # async fn run<C: SyncController>(cloud: C, mut shop: C::State) -> Result<(), StageError<C::Error>> {
/// let syncer = IngressSyncer::new(cloud);
/// if syncer.sync(&mut shop).await? == Outcome::Skipped {
///     println!("the backends are not there yet");
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct IngressSyncer<C>(C);

impl<C: SyncController> IngressSyncer<C> {
    /// A syncer with these stages.
    pub fn new(controller: C) -> Self {
        Self(controller)
    }

    /// The stages.
    pub fn controller(&self) -> &C {
        &self.0
    }
}

impl<C: SyncController> Syncer for IngressSyncer<C> {
    type State = C::State;
    type GcState = C::GcState;
    type SyncError = StageError<C::Error>;
    type GcError = GcError<C::Error>;

    async fn sync(&self, state: &mut C::State) -> Result<Outcome, Self::SyncError> {
        if self.0.sync_backends(state).await.map_err(at(Stage::Backends))? == Backends::Skip {
            return Ok(Outcome::Skipped);
        }
        self.0.sync_load_balancer(state).await.map_err(at(Stage::LoadBalancer))?;
        self.0.post_process(state).await.map_err(at(Stage::PostProcess))?;
        Ok(Outcome::Synced)
    }

    async fn preview(&self, state: &mut C::State) -> Result<Vec<String>, Self::SyncError> {
        self.0.preview(state).await.map_err(at(Stage::Preview))
    }

    async fn gc(&self, state: &mut C::GcState) -> Result<(), Self::GcError> {
        let balancers = self.0.gc_load_balancers(state).await.map_err(at(Stage::GcLoadBalancers));
        let backends = self.0.gc_backends(state).await.map_err(at(Stage::GcBackends));
        let failures: Vec<_> = balancers.err().into_iter().chain(backends.err()).collect();
        if failures.is_empty() { Ok(()) } else { Err(GcError(failures)) }
    }
}

fn at<E>(stage: Stage) -> impl FnOnce(E) -> StageError<E> {
    move |source| StageError { stage, source }
}

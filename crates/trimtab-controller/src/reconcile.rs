use serde_json::Value;
use trimtab_runtime::Kind;

use crate::{Needs, Pass, Result, Typed};

/// Makes the world match one parent.
///
/// ```
/// # use k8s_openapi::api::core::v1::Namespace;
/// # use trimtab_controller::{Controller, Operator, Pass, Reconcile, Result};
/// struct Greeter;
///
/// impl Reconcile for Greeter {
///     type Parent = Namespace;
///     type State = ();
///
///     async fn reconcile(&self, namespace: Namespace, _: &(), _: Pass) -> Result<()> {
///         println!("hello, {:?}", namespace.metadata.name);
///         Ok(())
///     }
/// }
///
/// let operator = Operator::new("greeter").with(Controller::new(Greeter));
/// ```
pub trait Reconcile: Send + Sync + 'static {
    /// The kind that it reconciles.
    type Parent: Typed;

    /// What it keeps in memory about one parent. A parent re-created under the same name starts
    /// with a new one.
    type State: Default + Send + Sync + 'static;

    /// One pass. It is called for terminating parents too, but not for paused ones, and never
    /// twice at once for one parent. It runs on a thread of its own, so that a panic, a hang or
    /// blocking code costs this parent alone.
    fn reconcile(
        &self,
        parent: Self::Parent,
        state: &Self::State,
        pass: Pass,
    ) -> impl Future<Output = Result<()>> + Send;

    /// The kinds that it makes and reads.
    ///
    /// # Errors
    ///
    /// If it is put together wrongly.
    fn needs(&self) -> Result<Needs> {
        Ok(Needs::default())
    }

    /// Whether the parent's status has the fields of [`Status`](crate::Status), and they are this
    /// controller's to write. By default that is so for custom resources, and not for built-in kinds.
    fn writes_conditions(&self) -> bool {
        !Kind::of::<Self::Parent>().key(None, "").is_built_in()
    }

    /// The status of a parent that has none yet, for a CRD that requires some of its fields.
    // Only the reconciler knows its parents' status type.
    #[doc(hidden)]
    fn blank_status(&self) -> Value {
        Value::Null
    }

    /// The field manager, if it is not the operator's name.
    fn field_manager(&self) -> Option<&str> {
        None
    }
}

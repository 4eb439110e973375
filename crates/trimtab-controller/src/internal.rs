//! What trimtab's other crates need of this one, beyond its public API.
//!
//! | To | Use |
//! |---|---|
//! | Be a component of an operator | Implement [`Run`]; it is given an [`Env`] |
//! | Be called by the API server | Implement [`Server`] too |
//! | Run users' code, and be waited for at shutdown | [`Tasks`] |
//! | Give components other parents | Implement [`Parents`] |
//! | Call a system outside the cluster | [`Outside`] |
//! | Read inputs | [`Reader`] |
//! | Write a finalizer outside a pass | [`Finalizers`] |
//! | Run steps in a pass | [`PassExt`] |

pub use crate::{
    backoff::backoff,
    component::Run,
    controller::{only_building, polling, with_steps},
    env::{Env, ParentsByKind},
    events::emit,
    finalizer::Finalizers,
    metrics::{GaugeShare, Meter, Metrics},
    needs::{Check, Declaration, child_kinds, policy_rule},
    operator::grant,
    outline::StepOutline,
    outside::Outside,
    parents::{Listener, Membership, Parents, Registration},
    pass_ext::{Parked, PassExt},
    preview::empty_preview,
    reader::Reader,
    report::is_free_condition,
    rollout::Pending,
    server::{Installation, Server, WebhookFlags},
    tasks::{Tasks, panic_message},
};

//! The instruments, which are the same for every side.

mod fleet;
mod meter;
mod metrics;
mod operator;
mod plane;
mod process;
mod relay;
pub(crate) mod timed;

pub(crate) use self::{
    fleet::{Fleet, Shape},
    meter::Meter,
    metrics::Metrics,
    operator::{Operator, Role},
    plane::ControlPlane,
    process::{Usage, program},
};

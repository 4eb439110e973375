//! The instruments, which are the same for every side.

mod fleet;
mod meter;
mod operator;
mod plane;
mod process;
mod relay;
pub(crate) mod timed;

pub(crate) use self::{
    fleet::Fleet,
    meter::Meter,
    operator::{Operator, Role},
    plane::ControlPlane,
    process::{Usage, program},
};

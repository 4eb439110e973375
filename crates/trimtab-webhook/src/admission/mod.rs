//! Validation and defaulting, as functions from a request to its answer.

mod patch;
mod request;
mod restarts;
mod review;
mod rules;

pub use self::review::Review;
pub(crate) use self::{
    request::Request,
    restarts::Restarts,
    rules::{Phase, Rules},
};

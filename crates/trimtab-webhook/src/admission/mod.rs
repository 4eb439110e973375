//! Validation and defaulting, as functions from a request to its answer.

mod patch;
mod request;
mod review;
mod rules;

pub use self::review::Review;
pub(crate) use self::{
    request::Request,
    rules::{Phase, Rules},
};

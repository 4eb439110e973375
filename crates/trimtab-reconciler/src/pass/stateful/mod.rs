//! What a StatefulSet needs beyond an apply.

pub(crate) mod grow;
mod orphans;
mod replicas;
pub(crate) mod restart;
pub(crate) mod scale_down;

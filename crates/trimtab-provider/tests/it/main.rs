//! The provider on a real API server.

mod leaving;
mod lifecycle;
mod rig;
mod routing;
mod scale;
mod workshop;

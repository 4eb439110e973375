//! External steps, on a cloud in memory that can show things late. `postgres` has a real system.

mod cloud;
mod exactly_once;
mod manners;
mod ownership;

//! Runs a program with a root, processes and host name of its own. It knows nothing of Pods.

mod exec;
mod listeners;
mod process;
mod root;
mod spec;
mod tools;

pub(super) use self::{
    exec::Exec,
    listeners::Listeners,
    process::Process,
    root::{Mount, directory_inside, path_inside},
    spec::Spec,
    tools::Tools,
};

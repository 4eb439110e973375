use parking_lot::Mutex;
use trimtab_runtime::internal::SharedMemory;

use crate::decide::deadline::Deadlines;

/// What is kept about one parent between passes. Losing it costs a request or restarts a clock.
#[derive(Default)]
pub(crate) struct State {
    pub(super) memory: SharedMemory,
    pub(super) deadlines: Mutex<Deadlines>,
}

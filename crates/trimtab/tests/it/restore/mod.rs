//! Objects that have trimtab's marks and no proof of ownership, as after the restore of a backup.

mod backup;
mod children;
#[cfg(all(feature = "bosh", feature = "provider"))]
mod namespace;
mod rolling;

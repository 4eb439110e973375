//! Decides what must change in a Kubernetes cluster. Values in, values out: no I/O, no clock.
//!
//! ```
//! use serde_json::json;
//! use trimtab_core::{Action, Memory, Mode, Object, Preparation, classify};
//!
//! let knobs = Object::new(json!({
//!     "apiVersion": "v1", "kind": "ConfigMap",
//!     "metadata": {"name": "knobs", "namespace": "shop"},
//!     "data": {"colour": "red"},
//! }))?;
//! let desired = Preparation::new("my-manager").prepare(knobs, None)?;
//! let plan = classify(Mode::Prove, vec![desired], vec![], &Memory::default())?.without_answers();
//!
//! assert!(plan.has(Action::Create));
//! assert!(plan.to_string().contains("+  colour: red"));
//! # Ok::<(), trimtab_core::Error>(())
//! ```

mod base64;
mod change;
mod classify;
mod desired;
mod diff;
mod empty;
mod entry_versions;
mod error;
mod fields;
mod handover;
mod hash;
mod hazard;
mod impact;
mod import;
mod intent;
// Only for trimtab's other crates, which pin this one's exact version.
#[doc(hidden)]
pub mod internal;
mod inventory;
mod keep;
mod key;
mod leftover;
mod loss;
mod managers;
pub mod manifest;
mod memory;
mod merge;
pub mod names;
mod object;
mod order;
mod owner;
mod plan;
mod proof;
mod quantity;
mod readiness;
mod redact;
mod roll;
mod selector;
mod successor;
mod text;
mod tidy;
mod tree;
pub mod yaml;

pub use change::{Action, Change};
pub use classify::{Classification, Mode, classify};
pub use desired::{Desired, Preparation};
pub use error::Error;
pub use impact::Impact;
pub use import::import;
pub use key::ObjectKey;
pub use loss::Loss;
pub use memory::{Answer, Memory};
pub use object::Object;
pub use owner::{Claim, Lifetime, Owner};
pub use plan::Plan;
pub use quantity::compare_quantities;
pub use readiness::{Facts, Readiness, readiness};

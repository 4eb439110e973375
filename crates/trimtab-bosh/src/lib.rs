//! Reads BOSH manifests: ops files, variables, credentials, add-ons and links.
//!
//! The feature `operator` adds the module of that name, which runs manifests on Kubernetes. The
//! rest needs no cluster, and only [`render`] touches files. A manifest goes through three types:
//! a [`Template`] takes [`Ops`] and generates credentials; with [`Vars`] it becomes
//! [`Interpolated`], which is what `bosh interpolate` prints; and that can be read as a typed
//! [`Manifest`], whose [`Links`] can be resolved.
//!
//! ```
//! use trimtab_bosh::{Ops, Template, VarFlags, Vars};
//!
//! let manifest = b"{url: 'https://((domain))', variables: [{name: key, type: password}]}";
//! let ops = b"[{type: replace, path: '/login?/password', value: ((key))}]";
//! let template = Template::parse("shop.yml", manifest)?.apply(&Ops::parse("login.yml", ops)?)?;
//!
//! let mut flags = VarFlags::new();
//! flags.var("domain=shop.example")?;
//! let mut vars = flags.over(Vars::new())?;
//! let generated = template.generate(&vars)?; // Store these: they cannot be made again.
//! vars.merge(generated);
//!
//! let result = template.interpolate(&vars)?;
//! result.require_all_found()?;
//! assert_eq!(result.print(&"/url".parse()?)?, "https://shop.example\n");
//! assert_eq!(result.print(&"/login/password".parse()?)?.trim().len(), 20);
//! # Ok::<(), trimtab_bosh::Error>(())
//! ```
//!
//! # Guarantees
//!
//! No error and no `Debug` output shows the value of a variable, an operation or a property.
//! They do show names (of keys, groups, jobs, releases and CAs), also where a variable gave one.

mod error;
mod field;
mod flags;
mod generate;
mod group_data;
mod interpolated;
mod links;
mod manifest;
pub mod names;
#[cfg(feature = "operator")]
pub mod operator;
mod ops;
mod path;
mod placeholder;
mod runtime;
mod substitute;
mod template;
mod vars;

pub use error::Error;
pub use flags::VarFlags;
pub use interpolated::Interpolated;
pub use links::{JobSpecs, Links};
pub use manifest::{Instance, InstanceGroup, Job, Link, Manifest, Properties, Release, Stemcell};
pub use ops::Ops;
pub use path::Path;
pub use runtime::render;
pub use template::Template;
pub use vars::Vars;

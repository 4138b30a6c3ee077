//! Resolves sources and toolchains to pins, keeps them in `boardrig.lock`, and fetches what they name.
//!
//! [`Lockfile`] is the file, and the rules for changing it. [`source`] turns a source recipe into files, and
//! [`toolchain`] a toolchain recipe into a place where scripts run. Both offer `pin`, which only completes the lock,
//! and `peek`, which changes nothing. What they fetch is kept in the user's cache, which all projects share.

mod detached;
mod lockfile;
pub mod source;
pub mod toolchain;
mod version;

pub use lockfile::{FILE, Lockfile, Pinned, Policy, Update};
pub use version::{VERSION, why_images_differ};

/// A package's name as indexes spell it.
fn normalized(name: &str) -> String {
    name.to_lowercase().split(['-', '_', '.']).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")
}

/// A recipe's list as a spec holds it, where neither order nor repeats matter.
fn sorted(texts: &[boardrig_recipe::Text]) -> std::collections::BTreeSet<&str> {
    texts.iter().map(|text| text.as_str()).collect()
}

//! Kernel modules and device trees: reading them, checking them against a kernel, and installing them.
//!
//! `module` and `device_tree` parse single files, and `set` gathers those of one input. `install` checks sets against
//! the image's kernel and adds them, and `depmod` writes the index that `modprobe` needs.

mod booted;
mod depmod;
mod device_tree;
mod install;
mod module;
mod set;

pub(crate) use booted::booted;
pub use device_tree::DeviceTree;
pub use install::{Installed, install, releases};
pub use module::Module;
pub use set::ModuleSet;

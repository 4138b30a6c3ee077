//! Kernel modules and device trees: reading them, checking them against a kernel, and installing them.

mod depmod;
mod device_tree;
mod install;
mod module;
mod set;

pub use device_tree::DeviceTree;
pub use install::{Installed, install, releases};
pub use module::Module;
pub use set::ModuleSet;

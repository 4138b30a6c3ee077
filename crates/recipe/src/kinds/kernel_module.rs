//! `kind: kernel-module`: a step whose script is given.
//!
//! The recipe's keys become the inputs and variables of a [`Step`] that runs `kernel-module.sh`, so it is planned, built and
//! cached like any other step.

use super::{Resources, Step};
use crate::Text;
use crate::units::Duration;
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The output that tells an image or a board what to expect of the modules.
pub const MODULE_NOTES: &str = "kernel-module.json";

/// The content of [`MODULE_NOTES`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModuleNotes {
    pub format: u32,
    pub devices: Vec<String>,
    pub built_in: Vec<String>,
}

/// Kernel modules and device-tree overlays, built for one kernel.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "KernelModuleKeys")]
pub struct KernelModule {
    pub step: Step,
    written: KernelModuleKeys,
}

/// The recipe as it is written.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KernelModuleKeys {
    /// Where the compiler is, by default `host`. It needs `make`, the cross-compiler for the architecture in the
    /// kernel's `.config`, and for overlays `dtc` and `fdtoverlay`.
    toolchain: Option<Text>,
    /// Debian's header packages, or a kernel's build tree as a folder or a tar archive. It must have `Module.symvers`.
    /// The programs in `linux-kbuild` run under `qemu-user-static`, so list `libc6` with the packages.
    kernel: Text,
    /// A folder with a `Kbuild` or a `Makefile`, or one C file.
    source: Option<Text>,
    /// Sources of device-tree overlays, which may `#include` the kernel's `dt-bindings` and the headers in `source`.
    #[serde(default)]
    overlays: Vec<Text>,
    /// A board's compiled device tree, to merge the overlays into, for boot loaders that apply none. The merged tree is
    /// an output of the same name.
    device_tree: Option<Text>,
    /// Paths that must appear on the board within 15 s once the modules are loaded, or the run fails.
    #[serde(default)]
    device: Vec<Text>,
    /// The overlays' `compatible` strings whose drivers are part of the kernel itself, such as `generic-uio`. They are
    /// not checked.
    #[serde(default)]
    built_in: Vec<String>,
    /// Environment variables, such as `CROSS_COMPILE`, `KCFLAGS` and `CONFIG_…`.
    #[serde(default)]
    env: BTreeMap<String, Text>,
    /// What the scheduler reserves for the build.
    #[serde(default)]
    resources: Resources,
    /// Ends the build after this long.
    timeout: Option<Duration>,
}

impl From<KernelModuleKeys> for KernelModule {
    fn from(written: KernelModuleKeys) -> Self {
        let mut inputs = BTreeMap::new();
        let mut env = written.env.clone();
        let named = [
            ("kernel", Some(&written.kernel)),
            ("source", written.source.as_ref()),
            ("device_tree", written.device_tree.as_ref()),
        ];
        for (name, input) in named {
            let Some(input) = input else { continue };
            inputs.insert(name.to_owned(), input.clone());
            let path = written.kernel.with_value(format!("{{{{ inputs.{name} }}}}"));
            env.insert(format!("MODULE_{}", name.to_uppercase()), path);
        }
        let devices = written.device.iter().map(|device| device.value.clone()).collect();
        let notes = ModuleNotes { format: 1, devices, built_in: written.built_in.clone() };
        let notes = serde_json::to_string(&notes).expect("notes have string keys");
        env.insert("MODULE_NOTES".to_owned(), written.kernel.with_value(notes));
        let mut run = "out={{ out }}; set --".to_owned();
        for (number, overlay) in (1..).zip(&written.overlays) {
            inputs.insert(format!("overlay_{number}"), overlay.clone());
            run += &format!(" {{{{ inputs.overlay_{number} }}}}");
        }
        let step = Step {
            run: Some(written.kernel.with_value(format!("{run}\n{}", include_str!("kernel-module.sh")))),
            toolchain: written.toolchain.clone(),
            inputs,
            env,
            resources: written.resources.clone(),
            timeout: written.timeout,
            ..Step::default()
        };
        KernelModule { step, written }
    }
}

impl KernelModule {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        let KernelModuleKeys { source, overlays, device_tree, device, .. } = &self.written;
        if source.is_none() && overlays.is_empty() {
            let error = name.error(format!("`{}` has nothing to build", name.value));
            errors.push(error.help("add `source` or `overlays`"));
        }
        if overlays.is_empty()
            && let Some(tree) = device_tree
        {
            errors.push(tree.error("there is no overlay to merge into this device tree").help("add `overlays`"));
        }
        for path in device.iter().filter(|path| !path.starts_with('/')) {
            errors.push(path.is_not("a path on the board").help("write it like `/dev/npu0`"));
        }
        self.step.check(name, errors);
    }
}

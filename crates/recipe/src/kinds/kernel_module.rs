//! `kind: kernel-module`: a step whose script is given.

use super::{Resources, Step};
use crate::Text;
use crate::units::Duration;
use boardrig_core::Error;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The output that tells an image or a board what to expect of the modules.
pub const MODULE_NOTES: &str = "kernel-module.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModuleNotes {
    pub format: u32,
    pub devices: Vec<String>,
    pub built_in: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Written")]
pub struct KernelModule {
    pub step: Step,
    written: Written,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename = "KernelModule")]
struct Written {
    toolchain: Option<Text>,
    /// Debian's header packages, or a kernel's build tree as a folder or a tar archive.
    kernel: Text,
    /// A folder with a `Kbuild` or a `Makefile`, or one C file.
    source: Option<Text>,
    /// Sources of device-tree overlays.
    #[serde(default)]
    overlays: Vec<Text>,
    /// A board's compiled device tree, to merge the overlays into.
    device_tree: Option<Text>,
    /// What must appear once the modules are loaded.
    #[serde(default)]
    device: Vec<Text>,
    /// The overlays' `compatible` strings whose drivers are part of the kernel itself.
    #[serde(default)]
    built_in: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, Text>,
    #[serde(default)]
    resources: Resources,
    timeout: Option<Duration>,
}

impl From<Written> for KernelModule {
    fn from(written: Written) -> Self {
        let text = |value: String| Text { value, span: written.kernel.span.clone() };
        let named = [
            ("kernel", Some(&written.kernel)),
            ("source", written.source.as_ref()),
            ("device_tree", written.device_tree.as_ref()),
        ];
        let mut inputs: BTreeMap<_, _> =
            named.into_iter().filter_map(|(name, input)| Some((name.to_owned(), input?.clone()))).collect();
        let mut env = written.env.clone();
        env.extend(
            inputs
                .keys()
                .map(|name| (format!("MODULE_{}", name.to_uppercase()), text(format!("{{{{ inputs.{name} }}}}")))),
        );
        let devices = written.device.iter().map(|device| device.value.clone()).collect();
        let notes = ModuleNotes { format: 1, devices, built_in: written.built_in.clone() };
        env.insert("MODULE_NOTES".to_owned(), text(serde_json::to_string(&notes).expect("notes have string keys")));
        let mut run = "out={{ out }}; set --".to_owned();
        for (number, overlay) in (1..).zip(&written.overlays) {
            inputs.insert(format!("overlay_{number}"), overlay.clone());
            run += &format!(" {{{{ inputs.overlay_{number} }}}}");
        }
        let step = Step {
            run: Some(text(format!("{run}\n{}", include_str!("kernel-module.sh")))),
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
        let Written { source, overlays, device_tree, device, .. } = &self.written;
        if source.is_none() && overlays.is_empty() {
            errors
                .push(name.error(format!("`{}` has nothing to build", name.value)).help("add `source` or `overlays`"));
        }
        if let Some(tree) = device_tree.as_ref().filter(|_| overlays.is_empty()) {
            errors.push(tree.error("there is no overlay to merge into this device tree").help("add `overlays`"));
        }
        for path in device.iter().filter(|path| !path.starts_with('/')) {
            errors.push(
                path.error(format!("`{}` is not a path on the board", path.value)).help("write it like `/dev/npu0`"),
            );
        }
        self.step.check(name, errors);
    }
}

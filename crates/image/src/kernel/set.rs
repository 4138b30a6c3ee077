//! The modules and overlays of one input: a `kernel-module`'s outputs, or files that a vendor built.
//!
//! An image installs a set, and a benchmark loads one on a running board, so its modules are kept in loading order.

use super::DeviceTree;
use super::module::{self, Module};
use crate::content::Content;
use boardrig_core::{Context, Error, Result};
use boardrig_recipe::{MODULE_NOTES, ModuleNotes};
use boardrig_store::Files;

/// What one input holds.
#[derive(Default)]
pub struct ModuleSet {
    /// Each after those of the set that it depends on.
    pub modules: Vec<Member>,
    /// By file name.
    pub overlays: Vec<(String, DeviceTree)>,
    pub notes: ModuleNotes,
}

/// One module of a set, with its uncompressed file.
pub struct Member {
    /// Within the input.
    pub path: String,
    pub module: Module,
    pub elf: Vec<u8>,
}

impl Member {
    /// Whether its file has this C string. A driver without `MODULE_DEVICE_TABLE` has no alias for a `compatible`, and
    /// still binds once it is loaded.
    pub(super) fn has_string(&self, text: &str) -> bool {
        let wanted = format!("\0{text}\0");
        self.elf.windows(wanted.len()).any(|bytes| bytes == wanted.as_bytes())
    }
}

impl ModuleSet {
    /// Parses the modules, overlays and notes among these files, and ignores the others.
    pub fn read(files: &Files) -> Result<ModuleSet> {
        let mut set = ModuleSet::default();
        for (path, content) in files.0.iter().filter_map(|(path, item)| Some((path, Content::of_item(item)?))) {
            set.add(path, &content).map_err(|error| error.during(path))?;
        }
        if set.modules.is_empty() && set.overlays.is_empty() {
            return Err(Error::failed("it has no `.ko` or `.dtbo` file")
                .help("name a `kernel-module`, a module, or a folder of them"));
        }
        let mut waiting = std::mem::take(&mut set.modules);
        while !waiting.is_empty() {
            let names: Vec<&String> = waiting.iter().map(|member| &member.module.name).collect();
            let ready = waiting.iter().position(|one| !one.module.depends.iter().any(|name| names.contains(&name)));
            let next = ready.ok_or_else(|| Error::failed("its modules depend on each other in a cycle"))?;
            set.modules.push(waiting.remove(next));
        }
        Ok(set)
    }

    fn add(&mut self, path: &str, content: &Content) -> Result<()> {
        if let Some(name) = module::name_of(path) {
            let elf = module::expand(&content.bytes()?)?;
            self.modules.push(Member { path: path.to_owned(), module: Module::parse(name, &elf)?, elf });
        } else if path.ends_with(".dtbo") {
            self.overlays.push((path.to_owned(), DeviceTree::parse(&content.bytes()?)?));
        } else if path == MODULE_NOTES {
            self.notes = serde_json::from_slice(&content.bytes()?).context(|| "cannot read it")?;
        }
        Ok(())
    }
}

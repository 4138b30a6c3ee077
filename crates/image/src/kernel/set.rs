//! The modules and overlays of one input: a `kernel-module`'s outputs, or files that a vendor built.

use super::DeviceTree;
use super::module::{self, Module};
use crate::content::Content;
use boardrig_core::{Context, Error, Result};
use boardrig_recipe::{MODULE_NOTES, ModuleNotes};
use boardrig_store::Files;

#[derive(Default)]
pub struct ModuleSet {
    /// Each after those of the set that it depends on.
    pub modules: Vec<Member>,
    /// By file name.
    pub overlays: Vec<(String, DeviceTree)>,
    pub notes: ModuleNotes,
}

pub struct Member {
    /// Within the input.
    pub path: String,
    pub module: Module,
    pub elf: Vec<u8>,
}

impl ModuleSet {
    pub fn read(files: &Files) -> Result<ModuleSet> {
        let (mut set, mut waiting) = (ModuleSet::default(), Vec::new());
        for (path, content) in files.0.iter().filter_map(|(path, item)| Some((path, Content::of_item(item)?))) {
            let mut add = || -> Result<()> {
                if let Some(name) = module::name_of(path) {
                    let elf = module::expand(&content.bytes()?)?;
                    waiting.push(Member { path: path.clone(), module: Module::parse(name, &elf)?, elf });
                } else if path.ends_with(".dtbo") {
                    set.overlays.push((path.clone(), DeviceTree::parse(&content.bytes()?)?));
                } else if path == MODULE_NOTES {
                    set.notes = serde_json::from_slice(&content.bytes()?).context(|| "cannot read it")?;
                }
                Ok(())
            };
            add().map_err(|error| error.during(path))?;
        }
        if waiting.is_empty() && set.overlays.is_empty() {
            return Err(Error::failed("it has no `.ko` or `.dtbo` file")
                .help("name a `kernel-module`, a module, or a folder of them"));
        }
        while !waiting.is_empty() {
            let is_ready =
                |member: &Member| waiting.iter().all(|other| !member.module.depends.contains(&other.module.name));
            let next = waiting
                .iter()
                .position(is_ready)
                .ok_or_else(|| Error::failed("its modules depend on each other in a cycle"))?;
            set.modules.push(waiting.remove(next));
        }
        Ok(set)
    }
}

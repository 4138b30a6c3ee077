//! What work needs a board to run: an image, and kernel modules on top of it.
//!
//! The board's worker flashes the image. The modules are loaded here, and the journal unloads them when the lease ends.

use super::journal::{Part, SCRIPT_TIMEOUT};
use super::leased_board::LeasedBoard;
use crate::Command;
use boardrig_core::text::{self, shell_word};
use boardrig_core::{Digest, Error, Result, TaskContext};
use boardrig_image::kernel::ModuleSet;
use boardrig_image::{Built, Identity};
use boardrig_store::Files;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Starts the names of the inputs that are kernel modules. A user's input cannot have such a name.
pub const MODULES_INPUT: &str = "kernel modules ";
const FUNCTIONS: &str = include_str!("sh/modules.sh");

/// The image and the modules that a cell or a step asks for.
#[derive(Clone, Default)]
pub struct Provisioning {
    /// By the board's name.
    pub images: BTreeMap<String, Arc<Built>>,
    pub modules: Vec<Files>,
}

/// The image and the modules of one board. A lease serves one such pair; work that needs another gets a new lease.
#[derive(PartialEq)]
pub struct Provisioned(Option<Identity>, Vec<Digest>);

impl Provisioning {
    /// What that board runs once this is applied.
    pub(super) fn on(&self, board: &str) -> Provisioned {
        let image = self.images.get(board).map(|image| image.identity.clone());
        Provisioned(image, self.modules.iter().map(Files::digest).collect())
    }

    /// Loads the modules until the lease ends, and waits for the devices that they and the image's own should bring.
    pub(super) fn apply(&self, leased: &mut LeasedBoard, ctx: &TaskContext) -> Result<()> {
        let name = leased.device.recipe_name().to_owned();
        let mut devices = self.images.get(&name).map(|image| image.devices.clone()).unwrap_or_default();
        let sets: Result<Vec<_>> = self.modules.iter().map(ModuleSet::read).collect();
        let sets = sets.map_err(|error| error.during("`modules`"))?;
        if !sets.is_empty() {
            check(&sets, leased, ctx)?;
        }
        let mut load = String::new();
        let mut unload = String::new();
        // Held until the modules are loaded.
        let mut sent = Vec::new();
        for (set, files) in sets.iter().zip(&self.modules) {
            let folder = leased.session.send(files, ctx)?;
            for member in &set.modules {
                let module = shell_word(&member.module.name);
                let path = shell_word(&format!("{}/{}", folder.path, member.path));
                let depends: String =
                    member.module.depends.iter().map(|name| format!(" {}", shell_word(name))).collect();
                load += &format!("load {module} {path}{depends}\n");
                unload.insert_str(0, &format!(" {module}"));
            }
            devices.extend(set.notes.devices.clone());
            sent.push(folder);
        }
        if !unload.is_empty() {
            let present = leased.session.ask(&format!("{FUNCTIONS}\nloaded{unload}"), ctx)?;
            let restore: String = present.lines().map(|name| format!("modprobe {} || :\n", shell_word(name))).collect();
            leased.journal.write(Part::Modules, &format!("{FUNCTIONS}\nunload{unload} || exit 1\n{restore}"), ctx)?;
            load.insert_str(0, &format!("unload{unload}\n"));
        }
        load.extend(devices.iter().map(|device| format!("await {}\n", shell_word(device))));
        if !load.is_empty() {
            ctx.status(format!("checking the drivers of {name}"));
            let output = leased.session.run(&Command::new(format!("{FUNCTIONS}\n{load}"), SCRIPT_TIMEOUT), ctx)?;
            if output.status != 0 {
                return Err(Error::failed(format!("on board {name}, {}", text::plain(&output.text?).trim_end())));
            }
        }
        leased.provisioned = Some(self.on(&name));
        Ok(())
    }
}

/// With symbol versions, a kernel loads a module of another release without a word.
fn check(sets: &[ModuleSet], leased: &LeasedBoard, ctx: &TaskContext) -> Result<()> {
    if sets.iter().any(|set| set.modules.is_empty()) {
        return Err(Error::failed("an item of `modules` has only overlays, which a running board cannot take")
            .help("add them to its image"));
    }
    let answer = leased.session.ask("uname -r; uname -m", ctx)?;
    let (release, machine) = answer.trim().split_once('\n').unwrap_or_default();
    for module in sets.iter().flat_map(|set| &set.modules).map(|member| &member.module) {
        let (built, runs) =
            if module.runs_on(machine) { (module.release(), release) } else { (module.architecture, machine) };
        if built != runs {
            let board = &leased.device.name;
            let name = &module.name;
            return Err(Error::lab(format!("module {name} is built for {built}, but board {board} runs {runs}"))
                .help("build it against the board's kernel, or give the board the matching `image`"));
        }
    }
    Ok(())
}

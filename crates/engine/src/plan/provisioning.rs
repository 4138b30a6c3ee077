//! The image and the kernel modules that a script needs its board to have.

use super::Command;
use super::boards::BoardEntry;
use super::planner::{Planned, Planner};
use boardrig_board::measure::MODULES_INPUT;
use boardrig_recipe::{Benchmark, Cell};

impl<'p> Planner<'p> {
    /// A benchmark's image goes before the board's own, and its modules come after those of the type.
    pub(super) fn provision(
        &mut self,
        command: &mut Command,
        entry: &BoardEntry,
        benchmark: Option<&Benchmark>,
        cell: &Cell,
    ) -> Planned<()> {
        let scope = command.script.scope.clone();
        for device in &entry.devices {
            if let Some(name) = benchmark.and_then(|benchmark| benchmark.image.as_ref()).or(device.image()) {
                let name = self.note(scope.text(name))?;
                command.images.insert(device.recipe_name().to_owned(), self.want_image(&name, cell)?);
            } else if let Some(qemu) = &device.board.qemu {
                let error = qemu.error(format!("board {} has no image to boot", device.name));
                return Err(self.report(error.help("add `image` under `qemu:`, or to its type or the benchmark")));
            }
        }
        let modules = entry.board_type.modules.iter().chain(benchmark.iter().flat_map(|benchmark| &benchmark.modules));
        for (number, written) in (1..).zip(modules) {
            let written = self.note(scope.text(written))?;
            command.inputs.insert(format!("{MODULES_INPUT}{number:02}"), self.bind(&written, cell)?);
        }
        Ok(())
    }
}

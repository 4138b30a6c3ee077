//! The tasks that only `boards check` asks for: a backend's `check`, and what a board is provisioned with.
//!
//! Both are steps on the board that are never cached. No target or reference can name them.

use super::boards::BoardEntry;
use super::model::{Reads, beside};
use super::planner::{Planned, Planner, Reported};
use super::step::{Setting, Written, template_file, written};
use super::{Build, TaskIndex, Work};
use boardrig_board::measure::Device;
use boardrig_recipe::{Backend, Cell, Project, Recipe, Step};
use std::collections::BTreeMap;
use std::sync::Arc;

impl<'p> Planner<'p> {
    /// Plans for this board alone, and takes it as it is given, whatever its recipes say.
    pub fn for_board(project: &'p Project, device: Arc<Device>) -> Self {
        let mut planner = Planner::new(project, &[]);
        planner.only_boards.push(device.recipe_name().to_owned());
        planner.devices.insert(device.recipe_name().to_owned(), device);
        planner
    }

    /// Asks for a backend's `check`. `board` is written as in a benchmark's `boards`.
    pub fn backend_check(&mut self, backend: &'p Recipe, board: &str) -> TaskIndex {
        self.want(backend, &Cell::default().with("board", board))
    }

    /// Asks for a step that does nothing on this board, and so needs only its image and its type's modules.
    pub fn provisioning(&mut self, board: &'p Recipe) -> TaskIndex {
        self.want(board, &Cell::default())
    }

    /// It gets only those of the backend's inputs and parameters that it reads, so it waits for no compiler.
    pub(super) fn lower_backend_check(&mut self, recipe: &'p Recipe, backend: &Backend, cell: &Cell) -> Planned<Work> {
        let check = backend.check.as_ref().ok_or_else(|| self.missing(recipe, "check", "add that stage"))?;
        let entry = self.board_entry(&beside(recipe, cell.get("board").ok_or(Reported)?), &[])?;
        let mut setting = Setting::new(recipe, cell);
        setting.env = backend.env.clone();
        setting.env.retain(|name, value| {
            !check.env.contains_key(name) && !Reads::of_check(backend, check, [&*value]).needs_a_model()
        });
        let files = Vec::from_iter(check.templates.values().filter_map(|path| template_file(path.clone()).ok()));
        let own = [&check.env, &check.inputs, &check.templates].into_iter().flat_map(BTreeMap::values);
        let reads = Reads::of_check(backend, check, own.chain([&check.run]).chain(&files).chain(setting.env.values()));
        setting.params = backend.params.clone();
        setting.params.retain(|name, _| reads.param(name));
        setting.shared_inputs = backend.inputs.clone();
        setting.shared_inputs.retain(|name, _| reads.has("inputs", name));
        self.uncached_step(&written!(check, run: Some(&check.run), secrets: None), setting, entry)
    }

    pub(super) fn lower_provisioning(&mut self, board: &'p Recipe) -> Planned<Work> {
        let entry = self.board_entry(&beside(board, &board.id()), &[])?;
        let nothing = Step { run: Some(beside(board, ":")), ..Step::default() };
        let written = written!(nothing, run: nothing.run.as_ref(), secrets: None);
        self.uncached_step(&written, Setting::new(board, &Cell::default()), entry)
    }

    fn uncached_step(&mut self, written: &Written, mut setting: Setting<'p>, entry: BoardEntry) -> Planned<Work> {
        setting.scope = entry.add_to(setting.scope);
        let mut command = self.command(written, setting)?;
        self.provision(&mut command, &entry, None, &Cell::default())?;
        Ok(Work::Build(Box::new(Build::uncached_on_board(command, entry))))
    }
}

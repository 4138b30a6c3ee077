//! A benchmark's cells, and the measurement behind each.
//!
//! Its cells are its boards, times its models and their backends, times its own matrix. A cell either runs the benchmark's
//! script, or times a model, which `scoring` plans.

use super::boards::BoardEntry;
use super::model::{beside, distinct};
use super::planner::{Planned, Planner, Reported, all};
use super::scoring::Subject;
use super::step::{Setting, written};
use super::{Measure, Work};
use boardrig_board::measure::Need;
use boardrig_core::text;
use boardrig_recipe::{Backend, Benchmark, Cell, Model, Recipe, Text};
use std::collections::BTreeSet;
use std::sync::Arc;

impl<'p> Planner<'p> {
    pub(super) fn benchmark_cells(&mut self, recipe: &'p Recipe, benchmark: &'p Benchmark) -> Planned<Vec<Cell>> {
        let models: Planned<Vec<_>> = all(benchmark.models.iter().map(|name| self.named::<Model>(name)));
        let entries = self.entries(recipe, benchmark);
        let models = models?;
        let mut outer = Vec::new();
        for entry in entries? {
            let cell = Cell::default().with("board", &entry.name);
            if models.is_empty() {
                outer.push(cell);
                continue;
            }
            let backends = self.backends_for(recipe, benchmark, &entry)?;
            self.check_params(&entry, &backends);
            for (owner, model) in &models {
                let matrix = self.model_axes(owner, model, benchmark)?;
                for backend in &backends {
                    for mut own in matrix.iter().cloned() {
                        own.0.extend(cell.0.clone());
                        outer.push(own.with("model", &owner.name).with("backend", &backend.name));
                    }
                }
            }
        }
        let mut cells = self.note(benchmark.matrix.cells_within(distinct(outer)))?;
        if !models.is_empty() {
            cells = self.complete_model_cells(recipe, benchmark, cells)?;
        }
        self.check_limits(benchmark, &cells);
        if !self.only_boards.is_empty() {
            cells = self.narrow(recipe, benchmark, cells)?;
            self.has_narrowed = true;
        }
        Ok(cells)
    }

    /// The entries of `boards:`. Under `--board`, the chosen boards stand in for `local` if no entry covers them.
    fn entries(&mut self, recipe: &Recipe, benchmark: &Benchmark) -> Planned<Vec<BoardEntry>> {
        let names = if benchmark.boards.is_empty() && !recipe.damaged {
            vec![beside(recipe, "local")]
        } else {
            benchmark.boards.clone()
        };
        let mut entries: Vec<BoardEntry> =
            all(names.iter().map(|name| self.entry(name, benchmark, benchmark.simulate)))?;
        let covered = entries.iter().flat_map(|entry| &entry.devices).any(|device| self.is_chosen(device));
        if !covered && entries.iter().any(|entry| entry.name == "local") {
            for name in self.only_boards.clone() {
                entries.push(self.board_entry(&beside(recipe, &name), &benchmark.labels)?);
            }
        }
        Ok(entries)
    }

    /// `quiet` drops the warning that it has no board.
    fn entry(&mut self, name: &Text, benchmark: &Benchmark, quiet: bool) -> Planned<BoardEntry> {
        let before = self.warnings.len();
        let entry = self.board_entry(name, &benchmark.labels);
        if quiet {
            self.warnings.truncate(before);
        }
        entry
    }

    fn narrow(&mut self, recipe: &Recipe, benchmark: &Benchmark, mut cells: Vec<Cell>) -> Planned<Vec<Cell>> {
        let mut entries = self.entries(recipe, benchmark)?;
        entries.retain(|entry| entry.devices.iter().any(|device| self.is_chosen(device)));
        cells.retain(|cell| entries.iter().any(|entry| cell.get("board") == Some(&entry.name)));
        Ok(cells)
    }

    fn backends_for(&mut self, recipe: &Recipe, benchmark: &Benchmark, entry: &BoardEntry) -> Planned<Vec<&'p Recipe>> {
        let asked: Vec<_> = all(benchmark.backends.iter().map(|name| Ok(self.named::<Backend>(name)?.0)))?;
        let mut offered: Vec<_> = all(entry.board_type.backends.iter().map(|name| Ok(self.named::<Backend>(name)?.0)))?;
        if offered.is_empty() {
            offered = if asked.is_empty() { self.portable_backends() } else { asked.clone() };
        }
        offered.retain(|backend| asked.is_empty() || asked.iter().any(|asked| std::ptr::eq(*asked, *backend)));
        if offered.is_empty() {
            let error = recipe.name.error(format!("`{}` has none of the backends of {}", entry.name, recipe.id()));
            return Err(self.report(error.help("add one to its type's `backends`, or take it out of `boards`")));
        }
        Ok(offered)
    }

    /// A condition limited to a misspelt name would never be checked.
    fn check_limits(&mut self, benchmark: &Benchmark, cells: &[Cell]) {
        for (axis, names) in benchmark.require.iter().flat_map(|requirement| requirement.limits()) {
            let known: BTreeSet<&str> = cells.iter().filter_map(|cell| cell.get(axis)).collect();
            for name in names.iter().filter(|name| !known.contains(name.as_str())) {
                let error = name.error(format!("this benchmark has no {axis} `{}`", name.value));
                self.report(error.help(text::suggest(name, &known)));
            }
        }
    }

    pub(super) fn lower_benchmark(
        &mut self,
        recipe: &'p Recipe,
        benchmark: &'p Arc<Benchmark>,
        cell: &Cell,
    ) -> Planned<Work> {
        let entry = self.entry(&beside(recipe, cell.get("board").ok_or(Reported)?), benchmark, true)?;
        let is_simulated = benchmark.simulate || self.trials.are_simulated;
        let require = self.conditions(&benchmark.require, cell);
        let mut needs = Need::all(&benchmark.needs, &recipe.id());
        let (mut time, warmup, model) = match cell.get("model") {
            None => {
                let mut setting = Setting::new(recipe, cell);
                setting.scope = entry.add_to(setting.scope);
                let written = written!(benchmark, run: benchmark.run.as_ref(), secrets: Some(&benchmark.secrets));
                (self.command(&written, setting)?, None, None)
            }
            Some(name) => {
                let (owner, model) = self.named::<Model>(&beside(recipe, name))?;
                let variant = self.variant(owner, model, cell.clone(), Some((recipe, benchmark)));
                let (_, backend) = self.backend(&variant)?;
                if let Some(reason) = self.refusal(&variant, backend) {
                    return Ok(Work::Unsupported(reason));
                }
                let is_calibrated = self.is_calibrated(&variant, backend);
                let reads = variant.pairing(self.project, backend).cell(is_calibrated, is_simulated);
                let mut setting = self.backend_setting(&variant, &reads)?;
                let toolchain =
                    backend.toolchain.as_ref().map(|name| format!(" (toolchain {})", name.value)).unwrap_or_default();
                needs.extend(Need::all(&backend.needs, &format!("backend {}{toolchain}", setting.recipe.name.value)));
                setting.scope = entry.add_to(setting.scope);
                let subject = Subject { benchmark, variant, backend, setting, is_simulated };
                if let Some(reason) = subject.refusal() {
                    return Ok(Work::Unsupported(reason));
                }
                let (time, scoring) = self.model_commands(&subject, require.as_deref().unwrap_or_default())?;
                (time, backend.time.as_ref().and_then(|time| time.warmup), Some(scoring))
            }
        };
        if !is_simulated {
            self.provision(&mut time, &entry, Some(benchmark), cell)?;
            for script in [&benchmark.setup, &benchmark.teardown].into_iter().flatten() {
                self.try_out(&time.script.sibling(script), recipe)?;
            }
        }
        let warmup = benchmark.warmup.or(warmup).unwrap_or(0);
        let require = require?;
        let benchmark = benchmark.clone();
        let measure = Measure { benchmark, is_simulated, boards: entry.devices, needs, time, warmup, require, model };
        Ok(Work::Measure(Box::new(measure)))
    }
}

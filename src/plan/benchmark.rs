//! A benchmark's cells, and the measurement behind each.

use super::boards::BoardEntry;
use super::model::{refusal, sample_axes, variants};
use super::planner::{Planned, Planner, all};
use super::step::{Setting, written};
use super::{Command, Inference, Input, Measure, Scoring, Work};
use crate::base::text;
use crate::measure::Need;
use crate::metrics::accuracy::{LABELLED, UNLABELLED};
use crate::recipe::{Backend, Benchmark, Cell, Dataset, Kind, Model, Recipe, Runner, Text, Typed};
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;

impl<'p> Planner<'p> {
    pub(super) fn benchmark_cells(&mut self, recipe: &'p Recipe, benchmark: &Benchmark) -> Planned<Vec<Cell>> {
        let models: Planned<Vec<_>> = all(benchmark.models.iter().map(|name| self.named::<Model>(name)));
        let entries = self.entries(recipe, benchmark);
        let (models, mut outer) = (models?, Vec::new());
        for entry in entries? {
            let cell = Cell::default().with("board", &entry.name);
            if models.is_empty() {
                outer.push(cell);
                continue;
            }
            let backends = self.backends_for(recipe, benchmark, &entry)?;
            for (model, _) in &models {
                outer.extend(
                    backends
                        .iter()
                        .map(|backend| cell.clone().with("model", &model.name).with("backend", &backend.name)),
                );
            }
        }
        let mut seen = BTreeSet::new();
        outer.retain(|cell| seen.insert(cell.axes()));
        let mut cells = Vec::new();
        for cell in self.note(benchmark.matrix.cells_within(outer))? {
            cells.extend(self.with_defaults(cell));
        }
        if !self.only_boards.is_empty() {
            cells = self.narrow(recipe, benchmark, cells)?;
        } else {
            self.check_limits(benchmark, &cells);
        }
        Ok(cells)
    }

    /// The entries of `boards:`. Under `--board`, the chosen boards stand in for `local` if no entry covers them.
    fn entries(&mut self, recipe: &Recipe, benchmark: &Benchmark) -> Planned<Vec<BoardEntry>> {
        let named = |name: &str| Text { value: name.to_owned(), span: recipe.name.span.clone() };
        let names = if benchmark.boards.is_empty() && !recipe.damaged {
            vec![named("local")]
        } else {
            benchmark.boards.clone()
        };
        let mut entries: Vec<BoardEntry> = all(names.iter().map(|name| self.board_entry(name, &benchmark.labels)))?;
        let covered = entries.iter().flat_map(|entry| &entry.devices).any(|device| self.is_chosen(device));
        if !covered && entries.iter().any(|entry| entry.name == "local") {
            for name in self.only_boards.clone() {
                entries.push(self.board_entry(&named(&name), &benchmark.labels)?);
            }
        }
        Ok(entries)
    }

    fn narrow(&mut self, recipe: &Recipe, benchmark: &Benchmark, mut cells: Vec<Cell>) -> Planned<Vec<Cell>> {
        let mut entries = self.entries(recipe, benchmark)?;
        entries.retain(|entry| entry.devices.iter().any(|device| self.is_chosen(device)));
        cells.retain(|cell| entries.iter().any(|entry| cell.get("board") == Some(&entry.name)));
        Ok(cells)
    }

    fn backends_for(&mut self, recipe: &Recipe, benchmark: &Benchmark, entry: &BoardEntry) -> Planned<Vec<&'p Recipe>> {
        let mut find = |names: &[Text]| -> Planned<Vec<&'p Recipe>> {
            all(names.iter().map(|name| Ok(self.named::<Backend>(name)?.0)))
        };
        let (asked, mut offered) = (find(&benchmark.backends)?, find(&entry.board_type.backends)?);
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

    /// Adds the backend's default precision and the model's variants, where the matrix leaves them open.
    fn with_defaults(&self, mut cell: Cell) -> Vec<Cell> {
        let find = |kind: Kind| self.project.get(kind, cell.get(kind.name())?);
        let (Some(model), Some(backend)) = (find(Kind::Model), find(Kind::Backend)) else { return vec![cell] };
        if let (None, Some(default)) =
            (cell.get("precision"), Backend::of(backend).and_then(|backend| backend.precisions.first()))
        {
            cell = cell.with("precision", default);
        }
        let open = Model::of(model).filter(|_| cell.get("variant").is_none());
        let cells: Vec<Cell> = open
            .iter()
            .flat_map(|model| variants(model, &backend.name))
            .map(|name| cell.clone().with("variant", name))
            .collect();
        if cells.is_empty() { vec![cell] } else { cells }
    }

    /// A condition limited to a misspelt name would never be checked.
    fn check_limits(&mut self, benchmark: &Benchmark, cells: &[Cell]) {
        for (axis, names) in benchmark.require.iter().flat_map(|requirement| requirement.limits()) {
            let known: BTreeSet<&str> = cells.iter().filter_map(|cell| cell.get(axis)).collect();
            for name in names.iter().filter(|name| !known.contains(name.as_str())) {
                self.report(
                    name.error(format!("this benchmark has no {axis} `{}`", name.value))
                        .help(text::suggest(name, &known)),
                );
            }
        }
    }

    pub(super) fn lower_benchmark(
        &mut self,
        recipe: &'p Recipe,
        benchmark: &'p Arc<Benchmark>,
        cell: &Cell,
    ) -> Planned<Work> {
        let axis =
            |name: &str| cell.get(name).map(|value| Text { value: value.to_owned(), span: recipe.name.span.clone() });
        let entry = self.board_entry(&axis("board").ok_or(super::planner::Reported)?, &benchmark.labels)?;
        let require = self.conditions(&benchmark.require, cell);
        let mut needs = needs_of(&benchmark.needs, recipe.id());
        let (time, warmup, model) = match axis("model") {
            None => {
                let mut setting = Setting::new(recipe, cell);
                setting.scope = entry.add_to(setting.scope);
                let written = written!(benchmark, run: benchmark.run.as_ref(), secrets: Some(&benchmark.secrets));
                (self.command(&written, setting)?, None, None)
            }
            Some(name) => {
                let (owner, model) = self.named::<Model>(&name)?;
                let (backend, mut setting) = self.backend_setting(owner, model, cell)?;
                if let Some(reason) = refusal(owner, model, backend, cell) {
                    return Ok(Work::Unsupported(reason));
                }
                let toolchain =
                    backend.toolchain.as_ref().map(|name| format!(" (toolchain {})", name.value)).unwrap_or_default();
                needs.extend(needs_of(&backend.needs, format!("backend {}{toolchain}", setting.recipe.name.value)));
                setting.scope = entry.add_to(setting.scope);
                let (time, scoring) = self.model_commands(benchmark, (owner, model), backend, setting)?;
                (time, backend.time.as_ref().and_then(|time| time.warmup), Some(scoring))
            }
        };
        for script in [&benchmark.setup, &benchmark.teardown].into_iter().flatten() {
            self.try_out(&time.script.sibling(script), recipe)?;
        }
        let warmup = benchmark.warmup.or(warmup).unwrap_or(0);
        let measure = Measure {
            benchmark: benchmark.clone(),
            boards: entry.devices,
            needs,
            time,
            warmup,
            require: require?,
            model,
        };
        Ok(Work::Measure(Box::new(measure)))
    }

    fn model_commands(
        &mut self,
        benchmark: &Benchmark,
        (owner, model): (&'p Recipe, &Model),
        backend: &'p Backend,
        mut setting: Setting<'p>,
    ) -> Planned<(Command, Scoring)> {
        let (dataset, count) = match (&benchmark.accuracy, &model.accuracy) {
            (Some(accuracy), _) => (Some(&accuracy.dataset), accuracy.count),
            (None, Some(samples)) => (Some(&samples.dataset), samples.count),
            (None, None) => (None, None),
        };
        let labelled = dataset
            .map(|name| self.named::<Dataset>(name))
            .transpose()?
            .is_some_and(|(_, dataset)| dataset.labels.is_some());
        let metric = benchmark.accuracy.as_ref().and_then(|accuracy| accuracy.metric.as_ref());
        if let Some(metric) = metric.filter(|metric| {
            !(UNLABELLED.contains(&metric.as_str()) || labelled && LABELLED.contains(&metric.as_str()))
        }) {
            let help = if LABELLED.contains(&metric.as_str()) {
                "give the dataset `labels`".to_owned()
            } else {
                text::suggest(metric, LABELLED.iter().chain(&UNLABELLED))
            };
            return Err(self.report(metric.error(format!("this dataset cannot give `{}`", metric.value)).help(help)));
        }
        let (cell, scored) = (setting.cell.clone(), sample_axes(dataset, count));
        let (conversion, samples) = (self.conversion(owner, &cell), self.stage(owner, "samples", &scored, &cell));
        let one_sample = self.stage(owner, "samples", &sample_axes(dataset, Some(NonZeroU32::MIN)), &cell);
        setting.inputs.insert("converted".to_owned(), Input::of(conversion));
        let time = backend
            .time
            .as_ref()
            .ok_or_else(|| self.missing(setting.recipe, "time", "add the command that times a model on the board"))?;
        let mut on_board = |runner: &Runner, samples| {
            let mut setting = setting.clone();
            setting.inputs.insert("samples".to_owned(), Input::of(samples));
            let params: BTreeMap<_, _> = runner.params.clone().into_iter().chain(benchmark.params.clone()).collect();
            let env: BTreeMap<_, _> = runner.env.clone().into_iter().chain(benchmark.env.clone()).collect();
            let mut written = written!(runner, run: Some(&runner.run), secrets: Some(&benchmark.secrets));
            (written.params, written.env, written.timeout) = (&params, &env, benchmark.timeout.or(runner.timeout));
            self.command(&written, setting)
        };
        let (time, infer) =
            (on_board(time, one_sample)?, backend.infer.as_ref().map(|infer| on_board(infer, samples)).transpose()?);
        let outputs = match (infer, &backend.simulate) {
            (Some(infer), _) => Inference::OnBoard(infer),
            (None, Some(_)) => Inference::Simulated(self.stage(owner, "simulate", &scored, &cell)),
            (None, None) => {
                return Err(self.missing(
                    setting.recipe,
                    "infer",
                    "add `infer` or `simulate`, so that the converted model can be scored",
                ));
            }
        };
        let (dataset, metric) = (dataset.map(|name| name.value.clone()), metric.map(|name| name.value.clone()));
        let shape = model.input.shape.iter().map(u32::to_string).collect::<Vec<_>>().join("x");
        Ok((
            time,
            Scoring {
                conversion,
                samples,
                shape,
                float: self.stage(owner, "float", &scored, &cell),
                outputs,
                dataset,
                metric,
            },
        ))
    }
}

fn needs_of(versions: &BTreeMap<String, Text>, by: String) -> Vec<Need> {
    versions
        .iter()
        .map(|(probe, version)| Need { probe: probe.clone(), version: version.clone(), by: by.clone() })
        .collect()
}

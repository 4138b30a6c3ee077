//! Plans for `profile` and `tune`, which both study one cell of a benchmark of models.
//!
//! A trial is that cell with a variant that no recipe has. Its name follows from what it changes, so its conversion is
//! cached like any other, and a search that is started again finds it.

use super::model::{Variant, beside, only};
use super::planner::{Planned, Planner, Reported};
use super::{Changes, Plan, TaskIndex, Work, gates};
use boardrig_board::measure::Device;
use boardrig_core::{Digest, Error, Result, text};
use boardrig_model::is_quantised;
use boardrig_recipe::{Axes, Backend, Benchmark, Cell, Count, Kind, Model, ModelVariant, NODES, Node, Project, Recipe};
use boardrig_recipe::{Reference, Tuning, Typed, VariantCalibration, task_id};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::rc::Rc;

/// The scored samples are dealt into two halves, so that a search's winner can be tried on some that it never saw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Half {
    Searched,
    HeldOut,
}

/// What a planner does otherwise than the recipes say.
#[derive(Default)]
pub(super) struct Trials {
    pub variants: Rc<BTreeMap<String, ModelVariant>>,
    pub are_simulated: bool,
    pub half: Option<Half>,
}

/// One cell of a benchmark of models.
pub struct Study<'p> {
    pub project: &'p Project,
    pub id: String,
    pub model: &'p Recipe,
    /// Whether it may use no board.
    pub is_simulated: bool,
    benchmark: &'p Recipe,
    backend: &'p Backend,
    cell: Cell,
    only_boards: Vec<String>,
    /// What tells the cell's conversion from the others of its model, and of those that extend it.
    limits: Axes,
    /// The metrics that its `require` is about.
    pub required: Vec<String>,
}

/// The tasks that make a cell's profile. All but the first need something that not every backend has.
pub struct Profiling {
    pub conversion: TaskIndex,
    /// The cell itself, on the samples that the others get.
    pub scored: Option<TaskIndex>,
    pub analysis: Option<TaskIndex>,
    pub sensitivity: Option<TaskIndex>,
    pub times: Option<TaskIndex>,
}

impl Half {
    pub(super) fn number(self) -> NonZeroU32 {
        NonZeroU32::MIN.saturating_add(u32::from(self == Half::HeldOut))
    }
}

impl<'p> Study<'p> {
    /// The one cell that a reference means. `None` if that has added to `errors`.
    pub fn select(
        project: &'p Project,
        written: &str,
        only_boards: &[String],
        simulate: bool,
        errors: &mut Vec<Error>,
    ) -> Option<Study<'p>> {
        let mut planner = Planner::new(project, only_boards);
        let study = planner.study(written, simulate);
        planner.finish(errors);
        study.ok()
    }

    fn axis(&self, name: &str) -> &str {
        self.cell.get(name).unwrap_or_default()
    }

    /// The backend's name.
    pub fn backend(&self) -> &str {
        self.axis("backend")
    }

    /// The cell's precision.
    pub fn precision(&self) -> &str {
        self.axis("precision")
    }

    /// The id that the cell has under this variant.
    pub fn id_in(&self, variant: &str) -> String {
        task_id(Kind::Benchmark, &self.benchmark.name, &self.cell.clone().with("variant", variant).axes())
    }

    /// Whether the benchmark lists the variants that it measures.
    pub fn names_its_variants(&self) -> bool {
        Benchmark::of(self.benchmark).is_some_and(|benchmark| benchmark.matrix.has_axis("variant"))
    }

    /// The backend's first precision that is not quantised.
    pub fn float_precision(&self) -> Option<&'p String> {
        self.backend.precisions.iter().find(|precision| !is_quantised(precision))
    }

    fn planner(&self, changes: &[Changes], half: Option<Half>) -> Planner<'p> {
        let mut planner = Planner::new(self.project, &self.only_boards);
        let made_up = changes.iter().filter(|changes| !changes.is_original());
        planner.trials = Trials {
            variants: Rc::new(made_up.map(|changes| (self.name_of(changes), self.variant(changes))).collect()),
            are_simulated: self.is_simulated || (half.is_some() && self.backend.simulate.is_some()),
            half,
        };
        planner
    }

    fn name_of(&self, changes: &Changes) -> String {
        format!("trial-{}", Digest::of_json(&(self.cell.get("variant"), changes)).short())
    }

    fn cell_with(&self, changes: &Changes) -> Cell {
        if changes.is_original() {
            self.cell.clone()
        } else {
            self.cell.clone().with("variant", &self.name_of(changes))
        }
    }

    /// The cell's own variant with these changes, for this conversion alone.
    pub fn variant(&self, changes: &Changes) -> ModelVariant {
        let own = Model::of(self.model).and_then(|model| model.variants.get(self.axis("variant")));
        let own = own.cloned().unwrap_or_default();
        let mut changed = json!(changes.options);
        if !changes.nodes.is_empty() {
            changed[NODES] = json!(changes.nodes);
        }
        let changed = Node::of_json(&changed, &self.model.name.span);
        let stated =
            own.options.get(self.backend()).into_iter().chain(&own.shared).filter(|options| !options.is_null());
        let options = stated.fold(changed, |options, base| options.over(base));
        let count = changes.calibration_count.map(|count| Count(beside(self.model, &count.to_string())));
        ModelVariant {
            only: self.limits.iter().map(|(axis, value)| (axis.clone(), beside(self.model, value))).collect(),
            calibration: count.map(|count| VariantCalibration { count }).or(own.calibration),
            shared: None,
            options: BTreeMap::from([(self.backend().to_owned(), options)]),
        }
    }

    /// The cell with these changes, scored on half of its samples, in the simulator if the backend has one.
    pub fn plan_trial(&self, changes: &Changes, half: Half) -> Result<(Plan<'p>, TaskIndex)> {
        let mut planner = self.planner(std::slice::from_ref(changes), Some(half));
        let cell = planner.want(self.benchmark, &self.cell_with(changes));
        Ok((planner.into_plan()?, cell))
    }

    /// The whole cell with each of these changes, and after them in `float`.
    pub fn plan_cells(&self, each: &[Changes], float: Option<&str>) -> Result<(Plan<'p>, Vec<TaskIndex>)> {
        let mut planner = self.planner(each, None);
        let mut cells = Vec::from_iter(each.iter().map(|changes| self.cell_with(changes)));
        if let Some(precision) = float {
            let mut cell = self.cell.clone().with("precision", precision);
            cell.0.remove("variant");
            cells.push(cell);
        }
        let tasks = cells.iter().map(|cell| planner.want(self.benchmark, cell)).collect();
        Ok((planner.into_plan()?, tasks))
    }

    /// The stages that profile the cell with these changes. Its board is the first that suits it.
    pub fn plan_profile(&self, changes: &Changes) -> Result<(Plan<'p>, Profiling)> {
        let (plan, cell) = self.plan_trial(changes, Half::Searched)?;
        let Work::Measure(measure) = &plan.tasks[cell].work else { return Err(Error::crashed()) };
        let samples = measure.scored().map(|scored| {
            plan.tasks[scored.samples].axes.iter().fold(Cell::default(), |cell, (axis, value)| cell.with(axis, value))
        });
        let board = measure.boards.iter().find(|device| !self.is_simulated || self.runs_here(device));

        let mut planner = self.planner(std::slice::from_ref(changes), Some(Half::Searched));
        planner.only_boards = Vec::from_iter(board.map(|device| device.recipe_name().to_owned()));
        let cell = self.cell_with(changes);
        let variant = self.in_cell(&planner, cell.clone())?;
        let conversion = planner.conversion(&variant, self.backend);
        let mut profiling = Profiling { conversion, scored: None, analysis: None, sensitivity: None, times: None };
        if let Some(samples) = &samples {
            profiling.analysis = planner.analysis(&variant, self.backend, samples);
            profiling.sensitivity = planner.sensitivity(&variant, self.backend, samples).unwrap_or_default();
        }
        if profiling.sensitivity.is_some() {
            profiling.scored = Some(planner.want(self.benchmark, &cell));
        }
        if board.is_some() || !self.is_simulated {
            profiling.times = planner.layer_times(&variant, self.backend);
        }
        Ok((planner.into_plan()?, profiling))
    }

    /// This machine is there even if the benchmark only simulates, but it has no NPU unless its type says so.
    fn runs_here(&self, device: &Device) -> bool {
        let is_listed = device.board_type.backends.iter().any(|listed| listed.value == self.backend());
        device.board.local.is_some() && (is_listed || !self.backend.bench.formats.is_empty())
    }

    fn in_cell(&self, planner: &Planner<'p>, cell: Cell) -> Result<Variant<'p>> {
        let (Some(model), Some(benchmark)) = (Model::of(self.model), Benchmark::of(self.benchmark)) else {
            return Err(Error::crashed());
        };
        Ok(planner.variant(self.model, model, cell, Some((self.benchmark, benchmark))))
    }

    /// Refuses a cell that no variant could pass, before any is converted.
    pub fn check_can_be_met(&self) -> Result<()> {
        let (plan, cells) = self.plan_cells(&[Changes::default()], None)?;
        let Work::Measure(measure) = &plan.tasks[cells[0]].work else { return Err(Error::crashed()) };
        if measure.scored().is_none_or(|scored| scored.is_parsed) {
            let error = Error::usage(format!("backend {} gives no outputs to score", self.backend()));
            return Err(error.help("a search needs them, to tell a sound variant from a ruined one"));
        }
        if !self.is_simulated && measure.boards.is_empty() {
            let error = Error::lab(format!("there is no board for `{}` to time the winner on", self.axis("board")));
            return Err(error.help("add one under boards/, or pass `--simulate` to time nothing"));
        }
        let known = gates::metrics(measure, &plan.tasks);
        let Some(absent) = self.required.iter().find(|metric| !known.contains(metric)) else { return Ok(()) };
        let error = Error::usage(format!("the cell requires {absent}, which it does not give"));
        Err(match text::nearest(absent, known.iter().map(String::as_str)) {
            None if self.is_simulated => error.help("a simulator times nothing, so a condition on time needs a board"),
            _ => error.help(text::suggest(absent, BTreeSet::from_iter(&known))),
        })
    }

    /// The backend's knobs that this cell can use. A set of options that it has already gives way to their defaults.
    pub fn tuning(&self) -> Result<Tuning> {
        let mut planner = self.planner(&[], None);
        let variant = self.in_cell(&planner, self.cell.clone())?;
        let (backend, precision) = (self.backend(), self.precision());
        let mut tuning = self.backend.tuning.clone().unwrap_or_default();
        if !tuning.takes_nodes() && tuning.calibration.is_empty() && tuning.arithmetic.is_empty() {
            let help = "`boardrig profile` still shows its layers; a backend declares its knobs under `tuning`";
            return Err(Error::usage(format!("backend {backend} has no knobs to tune")).help(help));
        }
        if !planner.is_quantising(&variant, self.backend) {
            let error = Error::usage(format!("this cell quantises nothing: it runs the model in {precision}"));
            return Err(error.help("tune a cell that converts a float model, such as one with `precision=int8`"));
        }
        if !planner.is_calibrated(&variant, self.backend) {
            tuning.calibration.clear();
            tuning.arithmetic.clear();
        }
        let current = json!(variant.merged_options(self.backend));
        let defaults = json!(self.backend.options);
        for sets in [&mut tuning.calibration, &mut tuning.arithmetic] {
            for set in sets.iter_mut().filter(|set| is_among(set, &current)) {
                let keys = set.entries().unwrap_or_default().iter().filter_map(|(key, _)| key.text());
                *set = Node::of_json(&keys.map(|key| (key, defaults[key].clone())).collect(), &set.span);
            }
            sets.retain(|set| !is_among(set, &current));
        }
        Ok(tuning)
    }
}

fn is_among(set: &Node, options: &Value) -> bool {
    let mut entries = set.entries().unwrap_or_default().iter();
    entries.all(|(key, value)| options[key.text().unwrap_or_default()] == json!(value))
}

impl<'p> Planner<'p> {
    fn study(&mut self, written: &str, simulate: bool) -> Planned<Study<'p>> {
        let reference = self.note(Reference::parse(written))?;
        let kind = reference.kind.unwrap_or(Kind::Benchmark);
        let recipe = self.note(self.project.find(&reference.name, &[kind], None))?;
        let Some(benchmark) = Benchmark::of(recipe).filter(|benchmark| !benchmark.models.is_empty()) else {
            let error = Error::usage(format!("{} is not a benchmark of models", recipe.id()));
            return Err(self.report(error.help("name a benchmark that has `models`, or one of its cells")));
        };
        let cells = self.select(recipe, &reference.axes, &Cell::default(), None)?.cells;
        let [cell] = &cells[..] else {
            let ids = cells.iter().map(|cell| text::shell_word(&task_id(kind, &recipe.name, &cell.axes())));
            let help = match cells.len() {
                0 => "none of its cells runs on the board that was named".to_owned(),
                _ => format!("name one, by as many axes as tell it apart: {}", text::list(ids)),
            };
            return Err(self.report(Error::usage(format!("`{written}` means {} cells", cells.len())).help(help)));
        };
        let is_simulated = simulate || benchmark.simulate;
        self.trials.are_simulated = is_simulated;
        let required = match self.lower_benchmark(recipe, benchmark, cell)? {
            Work::Measure(measure) => measure.require.into_iter().map(|condition| condition.metric).collect(),
            Work::Unsupported(why) => return Err(self.report(Error::usage(format!("this cell is unsupported: {why}")))),
            _ => return Err(Reported),
        };
        let (model, body) = self.named::<Model>(&beside(recipe, cell.get("model").ok_or(Reported)?))?;
        let (_, backend) = self.named::<Backend>(&beside(recipe, cell.get("backend").ok_or(Reported)?))?;
        let variant = self.variant(model, body, cell.clone(), Some((recipe, benchmark)));
        let is_calibrated = self.is_calibrated(&variant, backend);
        let mut limits = variant.converted_axes(&variant.pairing(self.project, backend).conversion(is_calibrated));
        limits.extend(only(cell, &["model", "precision"]).axes());
        Ok(Study {
            limits,
            required,
            project: self.project,
            id: task_id(kind, &recipe.name, &cell.axes()),
            model,
            is_simulated,
            benchmark: recipe,
            backend,
            cell: cell.clone(),
            only_boards: self.only_boards.clone(),
        })
    }
}

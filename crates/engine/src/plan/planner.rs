//! The planner's worklist. Naming a task only reserves it, and it is lowered later, so no chain is too long for the
//! stack and a cycle is found once, on the finished graph.

use super::cells::Cells;
use super::study::Trials;
use super::{PipelineRun, Plan, Task, TaskIndex, Work, gates, order};
use boardrig_board::measure::Device;
use boardrig_core::{Error, Result, Span, parallel, text};
use boardrig_model::{Format, ModelFile};
use boardrig_recipe::{Body, Cell, Kind, Project, Recipe, Text, Typed, task_id};
use boardrig_store::are_nested;
use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

const MAX_TASKS: usize = 500_000;
/// Every cell of one matrix may gather every cell of another.
const MAX_GATHERED: usize = 1_000_000;

/// Collects targets, and turns them and all that they need into a `Plan`.
pub struct Planner<'p> {
    pub(super) project: &'p Project,
    /// `--board`.
    pub(super) only_boards: Vec<String>,
    /// Whether that has been applied to a benchmark.
    pub(super) has_narrowed: bool,
    /// `--only`.
    pub(super) only_cells: Vec<String>,
    /// Whether the gates judge pairs, as under `--against`, and so need no baseline.
    pub is_paired: bool,
    pub(super) trials: Trials,
    pub(super) tasks: Vec<Task<'p>>,
    pub(super) pipelines: Vec<PipelineRun<'p>>,
    pub(super) cells: HashMap<*const Recipe, Rc<Cells>>,
    pub(super) devices: HashMap<String, Arc<Device>>,
    /// The user's own model files, as far as they could be read.
    pub(super) model_files: HashMap<(PathBuf, Format), Option<Rc<ModelFile>>>,
    /// `NAME:FILE` references, to check once their tasks are lowered.
    pub(super) selections: Vec<(TaskIndex, String, Option<Span>)>,
    pub(super) templates: Vec<Text>,
    pub(super) warnings: Vec<String>,
    /// Set once a limit is passed, so that no further matrix is expanded.
    pub(super) is_too_large: bool,
    /// Where the project's `out/` really is.
    pub(super) real_out: std::cell::OnceCell<PathBuf>,
    gathered: usize,
    by_id: HashMap<String, TaskIndex>,
    pending: VecDeque<(TaskIndex, Cell)>,
    /// Those that have a say in the plan, with repeats.
    recipes: Vec<&'p Recipe>,
    errors: Vec<Error>,
}

/// Planning something failed, and why is among the errors already.
pub(super) struct Reported;

pub(super) type Planned<T> = Result<T, Reported>;

impl<'p> Planner<'p> {
    /// `only_boards` narrows every benchmark to these boards, which also stand in for `local`.
    pub fn new(project: &'p Project, only_boards: &[String]) -> Self {
        let mut planner = Planner {
            project,
            only_boards: only_boards.to_vec(),
            has_narrowed: false,
            only_cells: Vec::new(),
            is_paired: false,
            trials: Trials::default(),
            tasks: Vec::new(),
            pipelines: Vec::new(),
            cells: HashMap::new(),
            devices: HashMap::new(),
            model_files: HashMap::new(),
            selections: Vec::new(),
            templates: Vec::new(),
            warnings: Vec::new(),
            is_too_large: false,
            real_out: Default::default(),
            gathered: 0,
            by_id: HashMap::new(),
            pending: VecDeque::new(),
            recipes: Vec::new(),
            errors: Vec::new(),
        };
        for name in only_boards {
            let _ = planner.note(project.find(name, &[Kind::Board, Kind::BoardType], None));
        }
        if project.own_recipes().map(matrix_size).sum::<usize>() > MAX_TASKS {
            let error = Error::usage(format!("the project's matrices have more than {MAX_TASKS} cells in all"));
            planner.give_up(error.help("make them smaller, or split the project"));
        }
        planner
    }

    fn give_up(&mut self, error: Error) -> Reported {
        self.is_too_large = true;
        self.report(error)
    }

    /// Counts the cells that an input gathers.
    pub(super) fn gather(&mut self, cells: usize, at: &Span) -> Planned<()> {
        self.gathered += cells;
        if self.gathered <= MAX_GATHERED {
            return Ok(());
        }
        let error = Error::usage(format!("inputs gather more than {MAX_GATHERED} cells in all")).at(at);
        Err(self.give_up(error.help("gather them once, in a step without a matrix, and take that step's output")))
    }

    /// Lowers everything that was asked for. The plan can only be run if no error was added.
    pub fn finish(mut self, errors: &mut Vec<Error>) -> Plan<'p> {
        while !self.is_too_large
            && let Some((index, cell)) = self.pending.pop_front()
        {
            if let Ok(work) = self.lower(self.tasks[index].recipe, &cell) {
                self.tasks[index].needs = work.needs();
                self.tasks[index].work = work;
            }
        }
        self.prerender();
        self.check_selections();
        if !self.is_paired {
            errors.extend(self.pipelines.iter().filter_map(gates::check_baseline));
        }
        let is_whole = self.only_boards.is_empty() && self.only_cells.is_empty();
        if is_whole && errors.is_empty() && self.errors.is_empty() {
            errors.extend(self.pipelines.iter().flat_map(|run| gates::check(run, &self.tasks)));
        }
        let order = order::topological(&self.tasks, &mut self.errors);
        errors.append(&mut self.errors);
        self.recipes.sort_unstable_by_key(|recipe| std::ptr::from_ref(*recipe));
        self.recipes.dedup_by_key(|recipe| std::ptr::from_ref(*recipe));
        self.warnings.sort();
        self.warnings.dedup();
        Plan {
            tasks: self.tasks,
            order,
            pipelines: self.pipelines,
            recipes: self.recipes,
            templates: self.templates,
            warnings: self.warnings,
        }
    }

    /// The plan, or its first mistake.
    pub fn into_plan(self) -> Result<Plan<'p>> {
        let mut errors = Vec::new();
        let plan = self.finish(&mut errors);
        errors.into_iter().next().map_or(Ok(plan), Err)
    }

    /// Renders every build's script for its key, on all cores. A task whose script has a mistake stays unplanned.
    fn prerender(&mut self) {
        let failed = parallel::map(&self.tasks, |task| {
            Ok(matches!(&task.work, Work::Build(build) if build.command.script.prerender().is_err()))
        });
        for (index, _) in failed.into_iter().flatten().enumerate().filter(|(_, has_failed)| *has_failed) {
            self.tasks[index].needs.clear();
            if let Work::Build(build) = std::mem::replace(&mut self.tasks[index].work, unplanned()) {
                let _ = self.try_out(&build.command.script, self.tasks[index].recipe);
            }
        }
    }

    fn lower(&mut self, recipe: &'p Recipe, cell: &Cell) -> Planned<Work> {
        match recipe.body.as_ref().ok_or(Reported)? {
            Body::Source(source) => Ok(Work::Fetch(source.clone())),
            Body::Toolchain(toolchain) => {
                Ok(Work::Toolchain(toolchain.clone(), self.bind_all(&toolchain.inputs(), cell)?))
            }
            Body::Image(image) => self.lower_image(recipe, image, cell),
            Body::Dataset(dataset) => self.lower_dataset(dataset, cell),
            Body::KernelModule(module) => self.lower_step(recipe, &module.step, cell),
            Body::Step(step) => self.lower_step(recipe, step, cell),
            Body::Model(model) => self.lower_model(recipe, model, cell),
            Body::Benchmark(benchmark) => self.lower_benchmark(recipe, benchmark, cell),
            Body::Backend(backend) => self.lower_backend_check(recipe, backend, cell),
            Body::Board(_) => self.lower_provisioning(recipe),
            _ => Err(self.report(recipe.name.error(format!("{} is not something to run", recipe.id())))),
        }
    }

    /// The task for one cell of a recipe.
    pub(super) fn want(&mut self, recipe: &'p Recipe, cell: &Cell) -> TaskIndex {
        let axes = cell.axes();
        let id = task_id(recipe.kind, &recipe.name, &axes);
        if let Some(index) = self.by_id.get(&id) {
            return *index;
        }
        let index = self.tasks.len();
        self.uses(recipe);
        self.by_id.insert(id.clone(), index);
        self.pending.push_back((index, cell.clone()));
        self.tasks.push(Task { id, recipe, axes, is_target: false, needs: Vec::new(), work: unplanned() });
        if index == MAX_TASKS {
            self.give_up(Error::usage(format!("there are more than {MAX_TASKS} tasks")).help("name fewer targets"));
        }
        index
    }

    pub(super) fn uses(&mut self, recipe: &'p Recipe) {
        self.recipes.push(recipe);
    }

    /// The recipe of one kind that a name refers to; `KIND/` in front of the name is allowed.
    pub(super) fn named<T: Typed>(&mut self, name: &Text) -> Planned<(&'p Recipe, &'p Arc<T>)> {
        let bare = name.strip_prefix(T::KIND.name()).and_then(|rest| rest.strip_prefix('/')).unwrap_or(name);
        let recipe = self.note(self.project.find(bare, &[T::KIND], Some(&name.span)))?;
        self.uses(recipe);
        Ok((recipe, T::of(recipe).ok_or(Reported)?))
    }

    pub(super) fn report(&mut self, error: Error) -> Reported {
        // Every cell of a matrix repeats its recipe's mistakes.
        let mut recent = self.errors.iter().rev().take(20);
        if !recent.any(|other| other.span == error.span && (other.span.is_some() || other.message == error.message)) {
            self.errors.push(error);
        }
        Reported
    }

    pub(super) fn note<T>(&mut self, result: Result<T>) -> Planned<T> {
        result.map_err(|error| self.report(error))
    }

    /// Reports that a required key is absent, unless an error in the recipe has removed it.
    pub(super) fn missing(&mut self, recipe: &Recipe, key: &str, help: &str) -> Reported {
        if recipe.damaged {
            return Reported;
        }
        self.report(recipe.name.error(format!("{} has no `{key}`", recipe.id())).help(help))
    }

    fn check_selections(&mut self) {
        for (task, file, at) in std::mem::take(&mut self.selections) {
            let task = &self.tasks[task];
            let outputs = match &task.work {
                Work::Build(build) if !build.outputs.is_empty() => {
                    build.outputs.iter().map(|output| output.value.clone()).collect()
                }
                Work::Fetch(source) => source.outputs().unwrap_or_default(),
                Work::Image(image, _) => image.outputs(&task.recipe.name),
                _ => Vec::new(),
            };
            if !outputs.is_empty() && !task.recipe.damaged && !outputs.iter().any(|output| are_nested(output, &file)) {
                let id = &task.id;
                let error = Error::usage(format!("{id} has no output `{file}`")).help(text::suggest(&file, outputs));
                self.report(at.iter().fold(error, Error::at));
            }
        }
    }
}

/// The work of a task that has not been lowered, or could not be.
fn unplanned() -> Work {
    Work::Unsupported("its recipe has errors".to_owned())
}

fn matrix_size(recipe: &Recipe) -> usize {
    match &recipe.body {
        Some(Body::Step(step)) => step.matrix.size(),
        Some(Body::Image(image)) => image.matrix.size(),
        Some(Body::Model(model)) => model.matrix.size(),
        Some(Body::Benchmark(benchmark)) => benchmark.matrix.size(),
        _ => 0,
    }
}

/// Like `collect`, but goes on after a failure so that every item gets its errors reported.
pub(super) fn all<T, C: FromIterator<T>>(items: impl Iterator<Item = Planned<T>>) -> Planned<C> {
    items.collect::<Vec<_>>().into_iter().collect()
}

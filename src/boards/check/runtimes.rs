//! Each backend's two checks: its `check` stage, and one inference that is scored as a benchmark's cell is.

use super::lab::{Finished, Lab};
use boardrig_board::measure::check::{Check, Checked, Found, Passed, Problem};
use boardrig_board::measure::{Device, Need};
use boardrig_core::{Error, Result, text};
use boardrig_engine::Outcome;
use boardrig_engine::plan::{Inference, Plan, Planner, TaskIndex, Work};
use boardrig_recipe::{Backend, Kind, Model, Project, Recipe, Text, Typed, arch_family};
use boardrig_results::Status;
use boardrig_results::metrics::definitions::Role;
use serde_json::json;
use std::sync::Arc;

/// For a board whose type lists none.
const DEFAULT_BACKEND: &str = "onnxruntime";
/// The catalog's tiny model in a format is called this, followed by that format.
const TINY_MODEL: &str = "board-check-";

/// A backend of the board, and the model to try it with.
pub struct Runtime<'p> {
    recipe: &'p Recipe,
    backend: &'p Backend,
    model: Option<&'p Recipe>,
    /// A portable backend that a benchmark gets only because the type lists none. It has no inference, and only warns.
    pub is_extra: bool,
}

/// One check for the engine, or why it cannot be made.
struct Trial<'a> {
    runtime: &'a Runtime<'a>,
    stage: Stage,
    problem: Option<Problem>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Libraries,
    Inference,
}

/// Each of `models` must suit one of the backends.
pub fn choose<'p>(project: &'p Project, device: &Device, models: &[String]) -> Result<Vec<Runtime<'p>>> {
    let named: Vec<_> = models.iter().map(|name| project.find(name, &[Kind::Model], None)).collect::<Result<_>>()?;
    let listed: &[Text] = &device.board_type.backends;
    let mut recipes: Vec<_> =
        listed.iter().map(|name| project.find(name, &[Kind::Backend], Some(&name.span))).collect::<Result<_>>()?;
    if recipes.is_empty() {
        recipes.push(project.find(DEFAULT_BACKEND, &[Kind::Backend], None)?);
    }
    let mut runtimes = Vec::new();
    for recipe in recipes {
        let backend = Backend::of(recipe).ok_or_else(|| Error::usage(format!("{} has errors", recipe.id())))?;
        // One that needs no converting to another format first is the cheaper.
        let mut formats = backend.formats();
        formats.sort_by_key(|format| *format != boardrig_recipe::ONNX);
        let tiny = formats.iter().filter_map(|format| project.get(Kind::Model, &format!("{TINY_MODEL}{format}")));
        let mut own = Vec::from_iter(project.own_recipes().filter(|recipe| recipe.kind == Kind::Model));
        // Its ONNX file is what a compiled model is scored against.
        own.sort_by_key(|recipe| Model::of(recipe).is_none_or(|model| model.onnx.is_none()));
        let model = named.iter().copied().chain(tiny).chain(own).find(|model| takes(backend, model));
        runtimes.push(Runtime { recipe, backend, model, is_extra: false });
    }
    for model in named {
        if !runtimes.iter().any(|runtime| runtime.model.is_some_and(|chosen| std::ptr::eq(chosen, model))) {
            let backends = text::list(runtimes.iter().map(Runtime::name));
            let error = Error::usage(format!("no backend of board {} would run {}", device.name, model.id()));
            return Err(error.help(format!("each of {backends} gets the first model that has a file in its format")));
        }
    }
    if listed.is_empty() {
        for recipe in project.of_kind(Kind::Backend).filter(|recipe| recipe.name.value != DEFAULT_BACKEND) {
            if let Some(backend) = Backend::of(recipe).filter(|backend| backend.portable) {
                runtimes.push(Runtime { recipe, backend, model: None, is_extra: true });
            }
        }
    }
    Ok(runtimes)
}

fn takes(backend: &Backend, model: &Recipe) -> bool {
    Model::of(model).is_some_and(|model| backend.formats().iter().any(|format| model.file(format).is_some()))
}

impl Runtime<'_> {
    pub fn name(&self) -> &str {
        &self.recipe.name
    }

    pub fn needs(&self) -> Vec<Need> {
        Need::all(&self.backend.needs, &format!("backend {}", self.name()))
    }

    fn benchmark(&self) -> String {
        format!("{TINY_MODEL}{}", self.name())
    }

    /// What the failure of an extra backend comes to.
    fn warning(&self, error: &Error) -> Passed {
        let mut caveat = format!(
            "a benchmark that names no backends also gets {}, and would fail; list `backends:` without it in the \
             board's type or in the benchmark",
            self.name()
        );
        if let Some(help) = &error.help {
            caveat += &format!(", or {help}");
        }
        Passed::with_caveat(&error.message, caveat)
    }

    fn lacks_model(&self) -> Error {
        let format = self.backend.formats().first().copied().unwrap_or_default();
        Error::lab(format!("backend {} converts nothing from ONNX, and no model has a {format} file", self.name()))
            .help(format!("add a model with `files: {{{format}: PATH}}` to the project, or pass `--no-inference`"))
    }
}

impl Trial<'_> {
    fn name(&self) -> String {
        let what = if self.stage == Stage::Libraries { "runtime" } else { "inference" };
        format!("{what} {}", self.runtime.name())
    }

    fn ask<'p>(&self, planner: &mut Planner<'p>, project: &'p Project, board: &str) {
        match (self.stage, project.get(Kind::Backend, self.runtime.name())) {
            (Stage::Libraries, Some(backend)) => _ = planner.backend_check(backend, board),
            _ => planner.targets(&[format!("benchmark/{}", self.runtime.benchmark())]),
        }
    }

    /// Of a model's many cells, the first that the backend takes.
    fn task(&self, plan: &Plan) -> Option<TaskIndex> {
        let (kind, name) = match self.stage {
            Stage::Libraries => (Kind::Backend, self.runtime.name().to_owned()),
            Stage::Inference => (Kind::Benchmark, self.runtime.benchmark()),
        };
        let tasks = plan.tasks.iter().enumerate();
        let ours = tasks.filter(|(_, task)| task.recipe.kind == kind && task.recipe.name.value == name);
        ours.min_by_key(|(_, task)| matches!(task.work, Work::Unsupported(_))).map(|(index, _)| index)
    }
}

/// The libraries go first: a board without them is not worth a compiler's download.
pub fn check(lab: &Lab, device: &Device, runtimes: &[Runtime], checked: &Checked, infers: bool) -> Result<Vec<Check>> {
    let is_ambiguous = lab.project.get(Kind::BoardType, device.recipe_name()).is_some();
    let board = format!("{}{}", if is_ambiguous { "board/" } else { "" }, device.recipe_name());
    let project = lab.project_with(benchmarks(runtimes, &board))?;
    let bench = Bench { lab, project: &project, board, device: checked.usable.clone().map(Arc::new) };

    let with_stage = Vec::from_iter(runtimes.iter().filter(|runtime| runtime.backend.check.is_some()));
    let mut checks = bench
        .run(with_stage.iter().map(|runtime| Trial { runtime, stage: Stage::Libraries, problem: None }).collect())?;
    blame_unstated_arch(&mut checks, device, checked);
    for (check, runtime) in checks.iter_mut().zip(with_stage) {
        if runtime.is_extra
            && let Err(Problem::Failed(error) | Problem::Untried(error)) = &check.found
        {
            check.found = Ok(runtime.warning(error));
        }
    }
    if !infers {
        return Ok(checks);
    }
    let mut trials = Vec::new();
    for runtime in runtimes.iter().filter(|runtime| !runtime.is_extra) {
        let libraries = Trial { runtime, stage: Stage::Libraries, problem: None }.name();
        let problem = match checks.iter().find(|check| check.name == libraries).map(|check| &check.found) {
            Some(Err(Problem::Blocked(by))) => Some(Problem::Blocked(by.clone())),
            Some(Err(_)) => Some(Problem::Blocked(libraries)),
            _ if runtime.model.is_none() => Some(Problem::Untried(runtime.lacks_model())),
            _ => checked.refused.get(runtime.name()).cloned(),
        };
        trials.push(Trial { runtime, stage: Stage::Inference, problem });
    }
    checks.extend(bench.run(trials)?);
    Ok(checks)
}

/// A board whose type states no `arch` is sent programs for this machine.
fn blame_unstated_arch(checks: &mut [Check], device: &Device, checked: &Checked) {
    let Some(arch) = checked.facts.get("arch") else { return };
    if device.board_type.arch.is_some() || arch_family(arch) == std::env::consts::ARCH {
        return;
    }
    for check in checks {
        if let Err(Problem::Failed(error)) = &mut check.found {
            let help = "so that it is not sent programs for this machine; `boardrig boards probe` suggests one";
            error.help = Some(format!("give the board a type with `arch: {arch}`, {help}"));
        }
    }
}

/// One invocation shows that timing works. Throttling has a check of its own, and spoils no output.
fn benchmarks(runtimes: &[Runtime], board: &str) -> String {
    let mut documents = Vec::new();
    for runtime in runtimes {
        let Some(model) = runtime.model else { continue };
        let benchmark = json!({
            "kind": "benchmark",
            "name": runtime.benchmark(),
            "models": [model.name.value],
            "boards": [board],
            "backends": [runtime.name()],
            "invocations": 1,
            "thermal": {"allow_throttling": true},
        });
        documents.push(format!("{benchmark}\n"));
    }
    documents.join("---\n")
}

struct Bench<'a> {
    lab: &'a Lab<'a>,
    project: &'a Project,
    /// As a benchmark's `boards` names it.
    board: String,
    device: Result<Arc<Device>, Problem>,
}

impl<'a> Bench<'a> {
    fn run(&self, mut trials: Vec<Trial>) -> Result<Vec<Check>> {
        // One by one first, so that a mistake in one backend's recipe keeps no other from being checked.
        for trial in trials.iter_mut().filter(|trial| trial.problem.is_none()) {
            trial.problem = self.plan(&[trial]).err();
        }
        let sound = Vec::from_iter(trials.iter().filter(|trial| trial.problem.is_none()));
        let mut finished = None;
        if !sound.is_empty()
            && let Ok(plan) = self.plan(&sound)
        {
            let tasks = Vec::from_iter(sound.iter().filter_map(|trial| trial.task(&plan)));
            finished = Some(self.lab.execute(self.project, plan, &tasks)?);
        }
        Ok(trials.iter().map(|trial| conclude(trial, finished.as_ref())).collect())
    }

    fn plan(&self, trials: &[&Trial]) -> Result<Plan<'a>, Problem> {
        let mut planner = Planner::for_board(self.project, self.device.clone()?);
        for trial in trials {
            trial.ask(&mut planner, self.project, &self.board);
        }
        planner.into_plan().map_err(|error| Problem::Untried(error.or_help("correct the recipe")))
    }
}

fn conclude(trial: &Trial, finished: Option<&Finished>) -> Check {
    let mut check = Check { name: trial.name(), found: Err(Error::crashed().into()), log_tail: Vec::new() };
    if let Some(problem) = &trial.problem {
        check.found = Err(problem.clone());
        return check;
    }
    let Some(finished) = finished else { return check };
    let Some(task) = trial.task(&finished.locked.plan) else { return check };
    if let Some((cause, outcome)) = finished.failure_before(task) {
        check.found = Err(Problem::Untried(finished.explain(cause, outcome)));
        check.log_tail.clone_from(&outcome.log_tail);
    } else if let Some(outcome) = finished.outcomes.get(&task) {
        check.found = judge(trial, task, outcome, finished);
        check.log_tail.clone_from(&outcome.log_tail);
    }
    check
}

fn judge(trial: &Trial, task: TaskIndex, outcome: &Outcome, finished: &Finished) -> Found {
    let name = trial.runtime.name();
    if let Some(error) = outcome.error.clone() {
        if outcome.status == Status::Unsupported {
            return Err(Problem::Untried(error.help("name a model that the backend takes with `--model`")));
        }
        let help =
            format!("install on the board what `boardrig show backend/{name}` runs there, or correct the backend");
        return Err(error.or_help(help).into());
    }
    if !outcome.unmet.is_empty() {
        let unmet = Vec::from_iter(outcome.unmet.iter().map(ToString::to_string)).join("; ");
        let help = "a result would be wrong: check that the board's runtime and driver match the backend's toolchain, \
                    and the layout and scaling in its `infer`";
        return Err(Error::lab(unmet).help(help).into());
    }
    match trial.stage {
        Stage::Libraries => Ok(Passed::new(last_words(task, finished))),
        Stage::Inference => scores(trial.runtime.backend, task, outcome, finished),
    }
}

/// What a backend's `check` printed last, which is the runtime's name and version.
fn last_words(task: TaskIndex, finished: &Finished) -> String {
    let printed = text::plain(&std::fs::read(finished.log(task)).unwrap_or_default());
    let last = printed.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or("it is there");
    last.strip_prefix("runtime: ").unwrap_or(last).to_owned()
}

fn scores(backend: &Backend, task: TaskIndex, outcome: &Outcome, finished: &Finished) -> Found {
    let task = &finished.locked.plan.tasks[task];
    let (Work::Measure(measure), Some(cell)) = (&task.work, &outcome.measurement) else {
        return Err(Error::crashed().into());
    };
    let model = task.axes.get("model").map_or("", String::as_str);
    let ran = format!("{model} in {}", task.axes.get("precision").map_or("", String::as_str));
    let Some(scored) = measure.scored() else {
        let remedy = if backend.timing_only { "give the backend an `infer`" } else { "give the model its `onnx` too" };
        let caveat = format!("a wrong output would go unnoticed; {remedy}");
        return Ok(Passed::with_caveat(format!("{ran} ran, but the backend only times it"), caveat));
    };
    let deviations = cell
        .metrics
        .iter()
        .filter(|(_, metric)| matches!(metric.role, Role::Deviation | Role::Similarity | Role::Score));
    let shown = text::list(deviations.map(|(name, metric)| format!("{name} {}", text::number(metric.value))));
    match scored.outputs {
        Inference::OnBoard(_) => Ok(Passed::new(format!("{ran} gives the float answer: {shown}"))),
        Inference::Simulated(_) => Ok(Passed::with_caveat(
            format!("{ran} ran, but only its simulator was scored: {shown}"),
            "a wrong output on the board would go unnoticed; give the backend an `infer`",
        )),
    }
}

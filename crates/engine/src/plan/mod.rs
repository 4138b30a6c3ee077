//! Expands matrices, and lowers every kind of recipe to one graph of fetches, builds and measurements.
//!
//! Planning reads no network and changes nothing, so `check` is planning everything.

mod benchmark;
mod board_check;
mod boards;
mod cells;
mod changes;
mod check;
mod dataset;
mod gates;
mod image;
mod input;
mod model;
mod model_benchmark;
mod order;
mod out_path;
mod planner;
mod provisioning;
mod scoring;
mod step;
mod study;
mod target;

pub use changes::{Changes, NodeChange};
pub use input::{Bindings, Input};
pub use out_path::{real_path, recipe_folder};
pub use planner::Planner;
pub use study::{Half, Profiling, Study};

use boardrig_board::measure::{Device, Need};
use boardrig_exec::Limits;
use boardrig_model::{Demands, Format, Overrides, Stated};
use boardrig_recipe::{Axes, Benchmark, Image, Node, Parser, Pipeline, Recipe, Script, Source, Text, Toolchain};
use boardrig_results::metrics::Condition;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A task's position in `Plan::tasks`.
pub type TaskIndex = usize;

pub struct Plan<'p> {
    pub tasks: Vec<Task<'p>>,
    /// Every task, after all that it needs.
    pub order: Vec<TaskIndex>,
    pub pipelines: Vec<PipelineRun<'p>>,
    /// Every recipe that has a say in these tasks.
    pub recipes: Vec<&'p Recipe>,
    /// The paths of the template files that were read for them, with repeats.
    pub templates: Vec<Text>,
    pub warnings: Vec<String>,
}

pub struct PipelineRun<'p> {
    pub recipe: &'p Recipe,
    pub pipeline: Arc<Pipeline>,
    pub tasks: Vec<TaskIndex>,
    pub reports: Vec<&'p Recipe>,
    /// The pipelines among its targets, and theirs.
    pub nested: Vec<&'p Recipe>,
}

impl PipelineRun<'_> {
    /// Whether it is the other, or has it among its targets.
    pub fn has(&self, other: &PipelineRun) -> bool {
        self.nested.iter().chain([&self.recipe]).any(|recipe| std::ptr::eq(*recipe, other.recipe))
    }
}

pub struct Task<'p> {
    pub id: String,
    pub recipe: &'p Recipe,
    pub axes: Axes,
    /// Whether it was asked for, so that its outputs go to `out/`.
    pub is_target: bool,
    pub needs: Vec<TaskIndex>,
    pub work: Work,
}

pub enum Work {
    Fetch(Arc<Source>),
    Toolchain(Arc<Toolchain>, Bindings),
    /// Puts each input in a folder of its name, as a dataset does.
    Collect(Bindings),
    Describe(Box<Describe>),
    Build(Box<Build>),
    Image(Arc<Image>, Bindings),
    Measure(Box<Measure>),
    /// A cell that a backend cannot take, and why.
    Unsupported(String),
}

/// Reads a model's file, and gathers the weight files that it names.
pub struct Describe {
    pub format: Format,
    pub stated: Stated,
    /// The `model`, and the samples of those of its datasets that are arrays.
    pub inputs: Bindings,
    /// The names that all its datasets would have among the inputs.
    pub datasets: Vec<&'static str>,
    /// The task of another of the model's files, if that one says what the inputs and outputs are.
    pub described_by: Option<TaskIndex>,
}

impl Describe {
    /// What the model's file is called among the task's outputs.
    pub fn file_name(format: Format) -> String {
        format!("model.{}", format.name())
    }
}

/// How a script gets its `model`, once that has been described.
#[derive(Clone)]
pub struct ModelScope {
    pub task: TaskIndex,
    /// They may refer to the model, so they are rendered again.
    pub params: BTreeMap<String, Node>,
    /// For a script that reads `network`: what to lay over the model's nodes.
    pub nodes: Option<Arc<Overrides>>,
}

/// A script with its inputs, and how to read its output.
#[derive(Clone)]
pub struct Command {
    /// With a `model`, that is only what was known when planning: run `Products::script`.
    pub script: Script,
    pub model: Option<ModelScope>,
    pub inputs: Bindings,
    /// The image that each board must run, by the board's name.
    pub images: BTreeMap<String, TaskIndex>,
    pub parser: Option<Arc<Parser>>,
    pub timeout: Option<Duration>,
}

#[derive(Clone)]
pub struct Build {
    pub command: Command,
    pub place: Place,
    /// Empty keeps all that the script writes to `{{ out }}`.
    pub outputs: Vec<Text>,
    pub require: Vec<Condition>,
    pub cache: bool,
    pub limits: Limits,
    pub network: bool,
    pub reproducible: bool,
    /// What must hold for the model, if this converts one whose file boardrig reads.
    pub converts: Option<Demands>,
}

#[derive(Clone)]
pub enum Place {
    /// The built-in `host` toolchain, which needs no preparing.
    Host,
    Toolchain(TaskIndex),
    /// A board or board type by name, and the boards that it stands for.
    Board(String, Vec<Arc<Device>>),
}

pub struct Measure {
    pub benchmark: Arc<Benchmark>,
    /// Whether it is scored in a simulator, and needs no board.
    pub is_simulated: bool,
    pub boards: Vec<Arc<Device>>,
    pub needs: Vec<Need>,
    pub time: Command,
    pub warmup: u32,
    pub require: Vec<Condition>,
    pub model: Option<Scoring>,
}

/// A converted model, and what scores it.
pub struct Scoring {
    pub conversion: TaskIndex,
    /// The task that describes the model, if it has a file that boardrig reads.
    pub described_by: Option<TaskIndex>,
    /// The shapes of its inputs as far as its recipe says, for a model that has no such file.
    pub stated_shapes: String,
    /// `None` for a backend that only times.
    pub scored: Option<Scored>,
    /// The backends' conditions on the metrics that the benchmark leaves open.
    pub expect: Vec<Condition>,
}

pub struct Scored {
    pub samples: TaskIndex,
    pub float: TaskIndex,
    pub outputs: Inference,
    /// Whether that stage's parser gives the scores, in place of outputs to compare.
    pub is_parsed: bool,
    pub calibration: Option<TaskIndex>,
    /// The model's own `score` step, which runs on the outputs of each attempt.
    pub own_score: Option<Build>,
    /// The dataset's name; `None` for random inputs.
    pub dataset: Option<String>,
    /// A score that the benchmark asks for by name.
    pub metric: Option<String>,
}

pub enum Inference {
    /// Under the lease of the measurement.
    OnBoard(Box<Command>),
    Simulated(TaskIndex),
}

impl Work {
    /// Its inputs; for a measurement, those of the timed command.
    pub fn bindings(&self) -> Option<&Bindings> {
        match self {
            Work::Fetch(_) | Work::Unsupported(_) => None,
            Work::Toolchain(_, inputs) | Work::Collect(inputs) | Work::Image(_, inputs) => Some(inputs),
            Work::Describe(describe) => Some(&describe.inputs),
            Work::Build(build) => Some(&build.command.inputs),
            Work::Measure(measure) => Some(&measure.time.inputs),
        }
    }

    /// The tasks that must finish first.
    fn needs(&self) -> Vec<TaskIndex> {
        let mut needs = match self {
            Work::Fetch(_) | Work::Unsupported(_) => Vec::new(),
            Work::Toolchain(_, inputs) | Work::Collect(inputs) | Work::Image(_, inputs) => {
                inputs.values().flat_map(Input::tasks).collect()
            }
            Work::Describe(describe) => {
                describe.inputs.values().flat_map(Input::tasks).chain(describe.described_by).collect()
            }
            Work::Build(build) => build.needs(),
            Work::Measure(measure) => measure.needs(),
        };
        needs.sort_unstable();
        needs.dedup();
        needs
    }
}

impl Command {
    fn needs(&self) -> Vec<TaskIndex> {
        let mut needs: Vec<_> = self.inputs.values().flat_map(Input::tasks).collect();
        needs.extend(self.images.values());
        needs.extend(self.model.iter().map(|model| model.task));
        needs
    }
}

impl Build {
    fn uncached_on_board(command: Command, entry: boards::BoardEntry) -> Build {
        Build {
            command,
            place: Place::Board(entry.name, entry.devices),
            outputs: Vec::new(),
            require: Vec::new(),
            cache: false,
            limits: Default::default(),
            network: false,
            reproducible: true,
            converts: None,
        }
    }

    fn needs(&self) -> Vec<TaskIndex> {
        let mut needs = self.command.needs();
        if let Place::Toolchain(toolchain) = self.place {
            needs.push(toolchain);
        }
        needs
    }
}

impl Measure {
    /// What scores its model, if it has one and the backend gives outputs.
    pub fn scored(&self) -> Option<&Scored> {
        self.model.as_ref()?.scored.as_ref()
    }

    pub fn own_score(&self) -> Option<&Build> {
        self.scored()?.own_score.as_ref()
    }

    fn needs(&self) -> Vec<TaskIndex> {
        let mut needs = self.time.needs();
        needs.extend(self.model.iter().map(|model| model.conversion));
        if let Some(scored) = self.scored() {
            needs.extend([scored.samples, scored.float]);
            needs.extend(scored.calibration);
            needs.extend(scored.own_score.iter().flat_map(Build::needs));
            match &scored.outputs {
                Inference::OnBoard(command) => needs.extend(command.needs()),
                Inference::Simulated(task) => needs.push(*task),
            }
        }
        needs
    }
}

impl Task<'_> {
    /// Whether it is made here and cached, rather than fetched, installed or measured.
    pub fn is_build(&self) -> bool {
        matches!(self.work, Work::Build(_) | Work::Image(..))
    }

    /// Whether it is a benchmark's cell, measurable or not.
    pub fn is_cell(&self) -> bool {
        self.recipe.kind == boardrig_recipe::Kind::Benchmark
    }

    /// For a step on a board that may change by itself, the board's name. An emulated one is its image, which the key has.
    pub fn board_to_ask(&self) -> Option<(&Build, &str)> {
        let Work::Build(build) = &self.work else { return None };
        let Place::Board(name, boards) = &build.place else { return None };
        let is_emulated = !boards.is_empty() && boards.iter().all(|device| device.board.qemu.is_some());
        if is_emulated { None } else { Some((build, name)) }
    }
}

impl Plan<'_> {
    /// These tasks and all that they need, directly or not, in ascending order.
    pub fn upstream(&self, roots: impl IntoIterator<Item = TaskIndex>) -> Vec<TaskIndex> {
        let mut found = std::collections::BTreeSet::new();
        let mut open: Vec<TaskIndex> = roots.into_iter().collect();
        while let Some(task) = open.pop() {
            if found.insert(task) {
                open.extend(&self.tasks[task].needs);
            }
        }
        found.into_iter().collect()
    }
}

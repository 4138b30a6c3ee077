//! What the farm is asked to do.

use crate::Access;
use boardrig_core::{Cancel, Error, Result, TaskContext};
use boardrig_recipe::{
    Benchmark, Board, BoardType, Kind, Parser, Project, Recipe, Scope, Script, ShortOr, Text, Typed,
};
use boardrig_results::Measurement;
use boardrig_results::metrics::Parsed;
use boardrig_store::Inputs;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// One physical board, with everything that its recipes say of it.
#[derive(Clone, Debug)]
pub struct Device {
    pub name: String,
    pub board: Arc<Board>,
    pub type_name: Option<String>,
    /// The default type, for a board that names none.
    pub board_type: Arc<BoardType>,
    /// By the name of the sensor.
    pub sensor_parsers: HashMap<String, Arc<Parser>>,
}

impl Device {
    /// `recipe` is a board.
    pub fn resolve(project: &Project, recipe: &Recipe) -> Result<Device> {
        let unusable = |recipe: &Recipe| Error::usage(format!("{} has errors", recipe.id()));
        let board = Board::of(recipe).ok_or_else(|| unusable(recipe))?.clone();
        let type_name = board.board_type.as_ref();
        let board_type: Arc<BoardType> =
            match type_name.map(|name| project.find(name, &[Kind::BoardType], Some(&name.span))).transpose()? {
                Some(recipe) => BoardType::of(recipe).ok_or_else(|| unusable(recipe))?.clone(),
                None => Arc::default(),
            };
        let mut sensor_parsers = HashMap::new();
        for (sensor, choice) in
            board_type.sensors.iter().flatten().filter_map(|(name, sensor)| Some((name, sensor.parse.as_ref()?)))
        {
            let parser = match choice {
                ShortOr::Long(parser) => Arc::new(parser.clone()),
                ShortOr::Short(name) => {
                    let recipe = project.find(name, &[Kind::Parser], Some(&name.span))?;
                    Parser::of(recipe).ok_or_else(|| unusable(recipe))?.clone()
                }
            };
            sensor_parsers.insert(sensor.clone(), parser);
        }
        Ok(Device {
            sensor_parsers,
            name: recipe.name.value.clone(),
            type_name: type_name.map(|name| name.value.clone()),
            board,
            board_type,
        })
    }

    /// The image that it runs unless a benchmark names another.
    pub fn image(&self) -> Option<&Text> {
        self.board.qemu.as_ref().and_then(|qemu| qemu.image.as_ref()).or(self.board_type.image.as_ref())
    }

    /// Without the `@PLACE` of one of a labgrid board's places.
    pub fn recipe_name(&self) -> &str {
        Access::recipe_name(&self.name)
    }

    /// The physical board of that name, if it is this one or one of its places.
    pub fn narrowed_to(&self, name: &str) -> Option<Arc<Device>> {
        let is_ours = Access::recipe_name(name) == self.recipe_name();
        is_ours.then(|| Arc::new(Device { name: name.to_owned(), ..self.clone() }))
    }

    /// Renders a script of the board's type.
    pub fn render(&self, script: &Text) -> Result<String> {
        Scope::default().with_board(&self.name, &self.board_type).script(script)
    }

    /// Whether it runs on the machine that builds.
    pub fn is_local(&self) -> bool {
        self.board.local.is_some() || self.board.qemu.is_some()
    }
}

/// A script for a board, and how to read its output.
#[derive(Clone)]
pub struct Command {
    pub script: Script,
    pub inputs: Inputs,
    pub parser: Option<Arc<Parser>>,
    pub timeout: Option<Duration>,
}

/// A version that a probe must report.
#[derive(Clone, Debug)]
pub struct Need {
    pub probe: String,
    /// Such as `>=1.24`.
    pub version: Text,
    /// Who asks, such as `backend hb-mapper (toolchain openexplorer)`.
    pub by: String,
}

impl Need {
    /// A recipe's `needs`.
    pub fn all(versions: &BTreeMap<String, Text>, by: &str) -> Vec<Need> {
        let needs = versions.iter();
        needs
            .map(|(probe, version)| Need { probe: probe.clone(), version: version.clone(), by: by.to_owned() })
            .collect()
    }
}

/// One cell of a benchmark, with all its inputs built.
#[derive(Clone)]
pub struct Cell {
    pub id: String,
    /// The benchmark's name.
    pub benchmark: String,
    /// For its `invocations`, `thermal`, `duration`, `setup` and `teardown`.
    pub recipe: Arc<Benchmark>,
    /// Any one of these will do.
    pub boards: Vec<Arc<Device>>,
    /// The board that measured the baseline.
    pub preferred: Option<String>,
    /// Its result from before the run was interrupted, which stands if the board is still as it was.
    pub resumed: Option<Arc<Measurement>>,
    pub needs: Vec<Need>,
    pub provisioning: super::Provisioning,
    pub time: Command,
    pub warmup: u32,
    pub extent: Extent,
    /// Run once, untimed.
    pub infer: Option<(Command, Arc<Inferred>)>,
    pub ctx: TaskContext,
}

/// How much of a cell to measure.
#[derive(Clone, Default)]
pub enum Extent {
    /// As its recipe says.
    #[default]
    Whole,
    /// The same, but under `until: verdict` only until this says so of the result so far.
    UntilSure(IsSure),
    /// One invocation, which a driver pairs with one of another state. A soak is still a whole one. If that leaves files
    /// in its folder, a second counts in its place, as most of a whole cell's do.
    Turn,
}

/// Whether more invocations could no longer change a result's verdict.
pub type IsSure = Arc<dyn Fn(&Measurement) -> bool + Send + Sync>;

/// Where the results of a cell's `infer` go.
pub struct Inferred {
    /// Gets what it writes to `{{ out }}`.
    pub folder: PathBuf,
    /// Gets what its parser reads.
    pub parsed: Mutex<Option<Parsed>>,
}

/// What all boards' workers in one run have in common.
pub struct Options {
    pub state_dir: PathBuf,
    /// The run's id, by which its leases are known.
    pub run: String,
    /// How long to wait for a board that another run holds. Without it, for as long as that takes.
    pub wait: Option<Duration>,
    pub cancel: Cancel,
}

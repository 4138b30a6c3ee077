//! Which backend runs which model on which board, and in what precisions. It is all read from the backends' recipes.
//!
//! Whatever the command line names must be in at least one cell. What cannot be is an error before anything runs.

use super::boards::Target;
use super::models::Model;
use boardrig_core::{Error, Result, text};
use boardrig_model::is_quantised;
use boardrig_recipe::{Axes, Backend, Kind, Project, Recipe, Typed};
use indexmap::IndexSet;
use serde_json::{Map, Value, json};

/// What the command line asks for. An empty list leaves the choice open.
pub struct Wanted<'a> {
    pub backends: &'a [String],
    pub precisions: &'a [String],
    pub has_data: bool,
}

pub struct Cells {
    /// As the command line names them. With none, each cell has its backend's default.
    precisions: IndexSet<String>,
    chosen: Vec<Cell>,
    /// Why backends that would have been picked were not.
    pub notes: IndexSet<String>,
}

#[derive(Clone)]
struct Cell {
    board: String,
    model: String,
    backend: String,
    precision: String,
    is_calibrated: bool,
}

/// A cell that cannot be, and why.
struct Refused {
    cell: Cell,
    why: Refusal,
}

enum Refusal {
    NeedsData,
    BoardLacksRuntime(String),
    /// The backend does not take the file, or not to this precision.
    Unfit(String),
}

/// The backends that were named, or else those that `bench` picks for these files on a board whose type lists none.
pub fn candidates<'p>(project: &'p Project, named: &[String], models: &[&Model]) -> Result<Vec<&'p Recipe>> {
    if !named.is_empty() {
        return named.iter().map(|name| project.find(name, &[Kind::Backend], None)).collect();
    }
    Ok(project.of_kind(Kind::Backend).filter(|recipe| models.iter().any(|model| is_picked(recipe, model))).collect())
}

fn is_picked(recipe: &Recipe, model: &Model) -> bool {
    Backend::of(recipe).is_some_and(|backend| backend.bench.formats.iter().any(|name| name == model.format.name()))
}

impl Cells {
    pub fn choose(project: &Project, models: &[&Model], boards: &[Target], wanted: &Wanted) -> Result<Cells> {
        let precisions: IndexSet<String> = wanted.precisions.iter().map(|name| name.trim().to_lowercase()).collect();
        let mut chosen = Vec::new();
        let mut refused = Vec::new();
        for board in boards {
            for model in models {
                for recipe in backends_for(project, board, model, wanted.backends)? {
                    let Some(backend) = Backend::of(recipe) else { continue };
                    let default = IndexSet::from([default_precision(model, backend)]);
                    for precision in if precisions.is_empty() { &default } else { &precisions } {
                        let cell = Cell::new(board, model, &recipe.name, backend, precision);
                        match cell.refusal(board, model, backend, wanted.has_data) {
                            Some(why) => refused.push(Refused { cell, why }),
                            None => chosen.push(cell),
                        }
                    }
                }
            }
        }
        let mut asked = Vec::from_iter(models.iter().map(|model| ("model", &model.name)));
        asked.extend(boards.iter().map(|board| ("board", &board.name)));
        asked.extend(wanted.backends.iter().map(|name| ("backend", name)));
        asked.extend(precisions.iter().map(|name| ("precision", name)));
        if let Some((axis, name)) = asked.iter().find(|(axis, name)| chosen.iter().all(|cell| cell.get(axis) != *name))
        {
            return Err(nothing_for(axis, name, &refused));
        }
        let mut notes = IndexSet::new();
        for one in refused.iter().filter(|one| !matches!(one.why, Refusal::Unfit(_))) {
            // A backend or a precision that was named is not left out for a reason that the user can remove.
            if !wanted.backends.is_empty() || (matches!(one.why, Refusal::NeedsData) && !precisions.is_empty()) {
                return Err(one.error(one.reason()));
            }
            notes.insert(format!("Left out: {}.", one.reason()));
        }
        Ok(Cells { precisions, chosen, notes })
    }

    /// Whether any cell needs calibration samples.
    pub fn is_calibrated(&self) -> bool {
        self.chosen.iter().any(|cell| cell.is_calibrated)
    }

    pub fn backends(&self) -> IndexSet<String> {
        self.chosen.iter().map(|cell| cell.backend.clone()).collect()
    }

    /// Drops the cells that have turned out to be impossible, at any of the model's sizes.
    pub fn leave_out<'a>(&mut self, impossible: impl Iterator<Item = &'a Axes>) {
        let mut kept = self.chosen.clone();
        for axes in impossible {
            kept.retain(|cell| AXES.iter().any(|axis| axes.get(*axis).is_none_or(|value| value != cell.get(axis))));
        }
        // The benchmark must still have a cell for each of its models and boards.
        let covers = |axis| self.chosen.iter().all(|cell| kept.iter().any(|other| other.get(axis) == cell.get(axis)));
        if covers("model") && covers("board") {
            self.chosen = kept;
        }
    }

    /// The benchmark's `matrix`: its precisions, less every combination that was not chosen.
    pub fn matrix(&self) -> Value {
        let axes = if self.precisions.is_empty() { &AXES[..3] } else { &AXES[..] };
        let mut matrix = json!({"exclude": self.exclusions(axes, &Map::new())});
        if !self.precisions.is_empty() {
            matrix["precision"] = json!(self.values("precision"));
        }
        matrix
    }

    fn values(&self, axis: &str) -> IndexSet<&str> {
        self.chosen.iter().map(|cell| cell.get(axis)).collect()
    }

    /// The shortest combinations that start with `fixed`, go on along `axes`, and have no cell.
    fn exclusions(&self, axes: &[&str], fixed: &Map<String, Value>) -> Vec<Value> {
        if !self.chosen.iter().any(|cell| fixed.iter().all(|(axis, value)| value == cell.get(axis))) {
            return vec![Value::Object(fixed.clone())];
        }
        let Some((axis, rest)) = axes.split_first() else { return Vec::new() };
        let values = self.values(axis);
        if values.len() == 1 {
            return self.exclusions(rest, fixed);
        }
        let mut excluded = Vec::new();
        for value in values {
            let mut longer = fixed.clone();
            longer.insert((*axis).to_owned(), json!(value));
            excluded.extend(self.exclusions(rest, &longer));
        }
        excluded
    }
}

const AXES: [&str; 4] = ["board", "model", "backend", "precision"];

fn backends_for<'p>(project: &'p Project, board: &Target, model: &Model, named: &[String]) -> Result<Vec<&'p Recipe>> {
    match (named, &board.listed[..]) {
        ([], []) => Ok(project.of_kind(Kind::Backend).filter(|recipe| is_picked(recipe, model)).collect()),
        ([], names) | (names, _) => names.iter().map(|name| project.find(name, &[Kind::Backend], None)).collect(),
    }
}

/// That of a cell whose benchmark names none.
fn default_precision(model: &Model, backend: &Backend) -> String {
    let own = &model.file.precision;
    let first = backend.precisions.first().unwrap_or(own);
    if backend.as_given && own != "fp32" { own.clone() } else { first.clone() }
}

impl Cell {
    fn new(board: &Target, model: &Model, name: &str, backend: &Backend, precision: &str) -> Cell {
        let is_as_given = backend.as_given && precision == model.file.precision;
        Cell {
            board: board.name.clone(),
            model: model.name.clone(),
            backend: name.to_owned(),
            precision: precision.to_owned(),
            is_calibrated: !is_as_given && backend.calibrated.iter().any(|calibrated| calibrated.value == precision),
        }
    }

    fn get(&self, axis: &str) -> &str {
        match axis {
            "board" => &self.board,
            "model" => &self.model,
            "backend" => &self.backend,
            _ => &self.precision,
        }
    }

    fn refusal(&self, board: &Target, model: &Model, backend: &Backend, has_data: bool) -> Option<Refusal> {
        if let Some(why) = self.misfit(board, model, backend) {
            return Some(Refusal::Unfit(why));
        }
        if let Some(why) = board.lacking.get(&self.backend) {
            return Some(Refusal::BoardLacksRuntime(why.clone()));
        }
        (self.is_calibrated && !has_data).then_some(Refusal::NeedsData)
    }

    fn misfit(&self, board: &Target, model: &Model, backend: &Backend) -> Option<String> {
        let Cell { backend: name, precision, .. } = self;
        let own = &model.file.precision;
        if !board.listed.is_empty() && !board.listed.contains(name) {
            Some(format!("{} runs only {}", board.name, text::list(&board.listed)))
        } else if !backend.formats().contains(&model.format.name()) {
            Some(format!("{name} takes only {} files", text::list(backend.formats())))
        } else if backend.as_given && precision == own {
            None
        } else if is_quantised(own) && backend.as_given {
            Some(format!("{} is already quantised, to {own}", model.name))
        } else if is_quantised(own) {
            Some(format!("{name} takes no file that is already quantised"))
        } else if !backend.precisions.contains(precision) {
            Some(format!("{name} has only {}", text::list(&backend.precisions)))
        } else {
            None
        }
    }
}

impl Refused {
    fn reason(&self) -> String {
        let Cell { board, backend, precision, .. } = &self.cell;
        match &self.why {
            Refusal::NeedsData => format!("{backend} needs samples to calibrate {precision}"),
            Refusal::BoardLacksRuntime(why) => format!("{board} cannot run {backend}: {why}"),
            Refusal::Unfit(why) => why.clone(),
        }
    }

    fn error(&self, message: String) -> Error {
        match self.why {
            Refusal::NeedsData => Error::usage(message).help(
                "add `--data PATH`: a folder of images, or an .npy or .npz file. Part of it calibrates, and the rest is scored",
            ),
            Refusal::BoardLacksRuntime(_) => Error::lab(message),
            Refusal::Unfit(_) => Error::usage(message),
        }
    }
}

/// The error for a model, board, backend or precision that is in no cell. Reasons that the user can remove go first.
fn nothing_for(axis: &str, name: &str, refused: &[Refused]) -> Error {
    let mut refused: Vec<_> = refused.iter().filter(|one| one.cell.get(axis) == name).collect();
    if refused.iter().any(|one| !matches!(one.why, Refusal::Unfit(_))) {
        refused.retain(|one| !matches!(one.why, Refusal::Unfit(_)));
    }
    let reasons: IndexSet<String> = refused.iter().map(|one| format!("\n  {}", one.reason())).collect();
    let message = format!("nothing can be measured for {axis} {name}");
    match refused.first() {
        Some(first) => first.error(format!("{message}:{}", String::from_iter(reasons))),
        None => Error::usage(format!("{message}: no backend takes its format")).help("name one with `--backend`"),
    }
}

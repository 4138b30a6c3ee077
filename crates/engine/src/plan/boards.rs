//! An entry of `boards:`, to the physical boards that can serve it.

use super::planner::{Planned, Planner, Reported, all};
use boardrig_board::measure::Device;
use boardrig_core::{Error, text};
use boardrig_recipe::{Board, BoardType, Kind, Node, Parser, Recipe, Scope, ShortOr, Text, Typed};
use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) struct BoardEntry {
    pub name: String,
    pub board_type: Arc<BoardType>,
    pub devices: Vec<Arc<Device>>,
}

impl BoardEntry {
    /// Gives templates `board`.
    pub(super) fn add_to(&self, scope: Scope) -> Scope {
        scope.with_board(&self.name, &self.board_type)
    }
}

impl<'p> Planner<'p> {
    /// The boards that a board's or a type's name stands for, among those that carry all the labels.
    pub(super) fn board_entry(&mut self, name: &Text, labels: &[Text]) -> Planned<BoardEntry> {
        let (kinds, bare) = match name.split_once('/') {
            Some(("board", bare)) => (&[Kind::Board][..], bare),
            Some(("board-type", bare)) => (&[Kind::BoardType][..], bare),
            _ => (&[Kind::Board, Kind::BoardType][..], name.as_str()),
        };
        let recipe = self.note(self.project.find(bare, kinds, Some(&name.span)))?;
        self.uses(recipe);
        let (board_type, mut devices) = if recipe.kind == Kind::Board {
            let device = self.device(recipe)?;
            (device.board_type.clone(), vec![device])
        } else {
            let of_type = self.project.of_kind(Kind::Board).filter(|board| {
                Board::of(board).and_then(|board| board.board_type.as_deref()) == Some(&recipe.name.value)
            });
            let devices: Vec<_> = all(of_type.map(|board| self.device(board)))?;
            (BoardType::of(recipe).ok_or(Reported)?.clone(), devices)
        };
        devices.retain(|device| labels.iter().all(|label| device.board.labels.contains(label)));
        if devices.is_empty() {
            let labelled = if labels.is_empty() { "" } else { " with the labels asked for" };
            self.warnings
                .push(format!("{}: there is no board for `{bare}`{labelled}, so nothing can run on it", name.span));
        }
        if devices.iter().any(|device| self.is_chosen(device)) {
            devices.retain(|device| self.is_chosen(device));
        }
        Ok(BoardEntry { name: name.value.clone(), board_type, devices })
    }

    /// A misspelt `onnxruntime_library` would have another library measured, without a word.
    pub(super) fn check_params(&mut self, entry: &BoardEntry, backends: &[&Recipe]) {
        if entry.board_type.params.is_empty() {
            return;
        }
        let read = board_params_in(backends.iter().copied());
        for (name, value) in &entry.board_type.params {
            if let Some(meant) = read.iter().find(|known| text::is_misspelling(name, known))
                && !board_params_in(self.project.recipes()).contains(name.as_str())
            {
                let error = Error::usage(format!("nothing reads the parameter `{name}` of this board type"));
                self.report(error.at(&value.span).help(format!("did you mean `{meant}`?")));
            }
        }
    }

    /// Whether `--board` names this board or its type.
    pub(super) fn is_chosen(&self, device: &Device) -> bool {
        self.only_boards.iter().any(|name| name == device.recipe_name() || Some(name) == device.type_name.as_ref())
    }

    pub(super) fn device(&mut self, recipe: &'p Recipe) -> Planned<Arc<Device>> {
        if let Some(device) = self.devices.get(recipe.name.as_str()) {
            return Ok(device.clone());
        }
        let board = Board::of(recipe).ok_or(Reported)?;
        if let Some(board_type) = &board.board_type {
            self.named::<BoardType>(board_type)?;
        }
        self.uses(recipe);
        let device = Arc::new(self.note(Device::resolve(self.project, recipe))?);
        for sensor in device.board_type.sensors.iter().flat_map(|sensors| sensors.values()) {
            if let Some(ShortOr::Short(parser)) = &sensor.parse {
                self.named::<Parser>(parser)?;
            }
        }
        for script in [&device.board_type.setup, &device.board_type.teardown].into_iter().flatten() {
            self.note(device.render(script))?;
        }
        self.devices.insert(device.name.clone(), device.clone());
        Ok(device)
    }
}

/// The NAME of every `board.params.NAME` in these recipes.
fn board_params_in<'a>(recipes: impl Iterator<Item = &'a Recipe>) -> BTreeSet<&'a str> {
    let texts = recipes.flat_map(|recipe| recipe.node.scalars()).filter_map(Node::text);
    let rests = texts.flat_map(|text| text.split("board.params.").skip(1));
    rests.filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}

//! Which of the known board types a new host is, by its device tree and its device nodes.

use boardrig_board::Session;
use boardrig_board::measure::{self, Device};
use boardrig_core::{Class, Result, TaskContext};
use boardrig_recipe::{BoardType, Kind, Project, Shell, Typed};
use std::collections::BTreeMap;

/// Older kernels have only the second.
const READ_COMPATIBLE: &str =
    "cat /sys/firmware/devicetree/base/compatible 2>/dev/null || cat /proc/device-tree/compatible 2>/dev/null || :";

/// A type that a board fits.
pub struct Candidate {
    pub type_name: String,
    closeness: Closeness,
}

/// Orders the types that fit. A Pi with a Hailo is also a Pi, and a project's own type is meant before the catalog's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Closeness {
    has_devices: bool,
    is_own: bool,
}

/// The types whose `compatible`, `devices`, `arch` and `libc` the board has. `untyped` is the board without a type.
pub fn candidates(
    session: &Session,
    untyped: &Device,
    facts: &BTreeMap<String, String>,
    project: &Project,
    ctx: &TaskContext,
) -> Result<Vec<Candidate>> {
    let tree = session.ask(READ_COMPATIBLE, ctx)?;
    let entries: Vec<&str> = tree.split('\0').filter(|entry| !entry.is_empty()).collect();
    let mut candidates = Vec::new();
    for recipe in project.of_kind(Kind::BoardType) {
        let Some(board_type) = BoardType::of(recipe) else { continue };
        let has_devices = !board_type.devices.is_empty();
        let may_be_it = if entries.is_empty() || board_type.compatible.is_empty() {
            has_devices
        } else {
            board_type.compatible.iter().any(|entry| entries.contains(&entry.as_str()))
        };
        let type_name = recipe.name.value.clone();
        let device = Device { type_name: Some(type_name.clone()), board_type: board_type.clone(), ..untyped.clone() };
        if !may_be_it || measure::check_platform(&device, facts).is_err() {
            continue;
        }
        match measure::check_present(session, &device, Shell::Sh, ctx) {
            Ok(()) => {
                let closeness = Closeness { has_devices, is_own: recipe.is_own() };
                candidates.push(Candidate { type_name, closeness });
            }
            Err(error) if error.class == Class::Cancelled || session.lost().is_some() => return Err(error),
            Err(_) => {}
        }
    }
    Ok(candidates)
}

/// The type that fits best, unless another fits as well.
pub fn best(candidates: &[Candidate]) -> Option<&Candidate> {
    let closest = candidates.iter().map(|candidate| candidate.closeness).max()?;
    match Vec::from_iter(candidates.iter().filter(|candidate| candidate.closeness == closest))[..] {
        [only] => Some(only),
        _ => None,
    }
}

//! `--board`: a board or type that the project has, or else a host that is asked what it can run.
//!
//! A backend's `bench` key has the questions. Its runtime is sent to a host of an architecture that it names, or to
//! one that is like this machine, and otherwise must be installed there.

use super::recipes::{self, Names};
use super::workspace::Workspace;
use crate::Context;
use crate::boards::{find as find_board, name_for_host};
use boardrig_board::Access;
use boardrig_core::{Error, Result, TaskContext, fs, process, text};
use boardrig_recipe::{Adb, Backend, Bench, Board, BoardType, Kind, Project, Recipe, Ssh, Typed, arch_family};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value, json};
use std::sync::Arc;
use std::time::Duration;

const LOCAL: &str = "local";
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

/// An entry of the benchmark's `boards`.
pub struct Target {
    pub name: String,
    /// The backends that its type lists. With none, it takes any.
    pub listed: Vec<String>,
    /// Why a host cannot run a backend, by the backend's name.
    pub lacking: IndexMap<String, String>,
    /// The recipes that say what was found out about a host.
    pub recipes: Vec<Value>,
    /// Whether they lie over a board of the project, beside which they cannot be saved.
    pub is_overlay: bool,
}

/// The boards that were asked for. New hosts are asked about the `candidates` among the backends.
pub fn find(
    asked: &[String],
    candidates: &[&Recipe],
    project: &Project,
    names: &Names,
    workspace: &Workspace,
    context: &Context,
) -> Result<Vec<Target>> {
    let mut asked: IndexSet<&str> = asked.iter().map(String::as_str).collect();
    if asked.is_empty() {
        asked.insert(LOCAL);
    }
    if asked.iter().any(|name| *name != LOCAL) {
        workspace.share_host_keys()?;
    }
    let mut targets: Vec<Target> = Vec::new();
    for written in asked {
        match project.named(written, &[Kind::Board, Kind::BoardType]).next() {
            Some(recipe) if is_remote_without_type(recipe) => {
                let board = json!({"kind": "board", "name": recipe.name.value});
                targets.push(examine(board, candidates, names, workspace, context)?);
                continue;
            }
            Some(recipe) => {
                targets.push(known(recipe, candidates, project));
                continue;
            }
            None => {}
        }
        let mut board = new_board(written)?;
        let wanted = board["name"].as_str().unwrap_or_default();
        let name = names.free(&[Kind::Board], wanted, |name| targets.iter().any(|target| target.name == name));
        board["name"] = json!(name);
        let examined = examine(board, candidates, names, workspace, context);
        targets.push(examined.map_err(|error| with_nearest_board(error, written, project))?);
    }
    Ok(targets)
}

/// The recipe of the board at an address, with a name that may be taken.
fn new_board(address: &str) -> Result<Value> {
    Ok(match Adb::serial_in(address) {
        Some("") => json!({"kind": "board", "name": "device", "adb": {}}),
        Some(serial) => json!({"kind": "board", "name": name_for_host(serial), "adb": {"serial": serial}}),
        None => {
            let (user, host, port) = Ssh::split_address(address).map_err(Error::usage)?;
            let name = name_for_host(&host) + &port.map(|port| format!("-{port}")).unwrap_or_default();
            json!({"kind": "board", "name": name, "ssh": {"host": host, "port": port, "user": user}})
        }
    })
}

fn is_remote_without_type(recipe: &Recipe) -> bool {
    Board::of(recipe).is_some_and(|board| board.board_type.is_none() && (board.ssh.is_some() || board.adb.is_some()))
}

fn known(recipe: &Recipe, candidates: &[&Recipe], project: &Project) -> Target {
    let of_board = Board::of(recipe).and_then(|board| project.get(Kind::BoardType, board.board_type.as_ref()?));
    let board_type = BoardType::of(of_board.unwrap_or(recipe)).cloned().unwrap_or_default();
    let listed = board_type.backends.iter().map(|name| name.value.clone()).collect();
    let mut lacking = IndexMap::new();
    for candidate in candidates {
        if let Some(why) = Backend::of(candidate).and_then(|backend| unavailable(&backend.bench, &board_type)) {
            lacking.insert(candidate.name.value.clone(), why);
        }
    }
    Target { name: recipe.name.value.clone(), listed, lacking, recipes: Vec::new(), is_overlay: false }
}

/// Why a runtime can neither be sent to boards of another architecture nor be taken to be there.
fn unavailable(bench: &Bench, board_type: &BoardType) -> Option<String> {
    let arch = arch_family(board_type.arch.as_ref()?);
    let installed = bench.installed.as_ref()?;
    let is_sent = arch == std::env::consts::ARCH || bench.send_to.iter().any(|known| arch_family(known) == arch);
    // `python` stands for `ncnn_python` and its like.
    let is_named = board_type.params.keys().any(|stated| installed.params.keys().any(|name| name.ends_with(stated)));
    if is_sent || is_named || !board_type.backends.is_empty() {
        return None;
    }
    let params = text::list(installed.params.iter().map(|(name, value)| format!("`{name}: {value}`")));
    Some(format!("this machine's copy is not for {arch}; {}, and add {params} to its type's `params`", installed.help))
}

fn with_nearest_board(error: Error, written: &str, project: &Project) -> Error {
    match text::nearest(written, project.of_kind(Kind::Board).map(|recipe| recipe.name.as_str())) {
        Some(nearest) if error.help.is_none() => error.help(format!("did you mean the board `{nearest}`?")),
        _ => error,
    }
}

/// Connects to a host, without taking its lease, and gives it a type that says how to run each backend there.
fn examine(
    mut board: Value,
    candidates: &[&Recipe],
    names: &Names,
    workspace: &Workspace,
    context: &Context,
) -> Result<Target> {
    let name = board["name"].as_str().unwrap_or_default().to_owned();
    let recipe = recipes::document(board.clone())?;
    let access: Access = find_board(&workspace.project(&recipe, context)?, &name)?;
    let is_overlay = board.get("ssh").is_none() && board.get("adb").is_none();
    if !is_overlay {
        fs::write_atomic(&workspace.board_file(&name), recipe)?;
    }
    let ctx = context.ctx();
    let session = access.connect(&ctx)?;
    let mut params = Map::new();
    let mut lacking = IndexMap::new();
    let arch = session.ask("uname -m", &ctx)?;
    for recipe in candidates {
        let Some(Backend { bench, .. }) = Backend::of(recipe).map(Arc::as_ref) else { continue };
        if bench.send_to.iter().any(|known| arch_family(known) == arch_family(arch.trim())) {
            for (name, question) in &bench.params {
                let answer = session.ask(&quietly(question), &ctx)?;
                params.insert(name.clone(), serde_json::from_str(&answer).unwrap_or_else(|_| json!(answer.trim())));
            }
            continue;
        }
        let Bench { send_if_same: Some(question), installed, .. } = bench else { continue };
        let there = session.ask(&quietly(question), &ctx)?;
        let here = ask_this_machine(question, &ctx)?;
        if there.trim() == here.trim() {
            continue;
        }
        let difference = format!("it has {}, and this machine's copy is for {}", one_line(&there), one_line(&here));
        let Some(installed) = installed else {
            lacking.insert(recipe.name.value.clone(), difference);
            continue;
        };
        let check = format!("if {{ {}\n}} >/dev/null 2>&1; then echo yes; fi", installed.check);
        if session.ask(&check, &ctx)?.trim() == "yes" {
            params.extend(installed.params.iter().map(|(name, value)| (name.clone(), json!(value))));
        } else {
            lacking.insert(recipe.name.value.clone(), format!("{difference}; {}", installed.help));
        }
    }
    let type_name = names.free(&[Kind::BoardType], &format!("{name}-type"), |_| false);
    let board_type = json!({"kind": "board-type", "name": type_name, "arch": arch.trim(), "params": params});
    board["type"] = json!(type_name);
    Ok(Target { name, listed: Vec::new(), lacking, recipes: vec![board_type, board], is_overlay })
}

/// A script that prints what the question does, also where a program in it is missing.
fn quietly(question: &str) -> String {
    format!("(set +eu\n{question}\n) 2>/dev/null || :")
}

fn ask_this_machine(question: &str, ctx: &TaskContext) -> Result<String> {
    let mut command = std::process::Command::new("sh");
    command.args(["-c", &quietly(question)]).current_dir("/");
    process::capture(command, Some(PROBE_TIMEOUT), ctx)
}

fn one_line(answer: &str) -> String {
    text::list(answer.lines().map(|line| line.replace(char::is_control, "")).filter(|line| !line.is_empty()))
}

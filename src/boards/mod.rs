//! `boardrig boards`: the commands that look at, enter, power and free boards outside a run.
//!
//! `list`, `probe`, `check`, `shell` and `disabling` have files of their own. The short commands are here, with the way from
//! a name to a board.

mod check;
mod disabling;
mod list;
mod probe;
mod recognise;
mod shell;

pub use probe::name_for_host;

use super::Context;
use crate::bench::Workspace;
use boardrig_board::{Access, measure::Device};
use boardrig_core::{Error, Result, TaskContext, text};
use boardrig_recipe::{Board, Kind, Project, Recipe, Typed};
use serde_json::json;

/// See, check, enter, power and free the boards
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boardrig boards probe root@192.168.1.50 --name sbc-01
  boardrig boards check sbc-01
  boardrig boards shell sbc-01 -- uname -a
  boardrig boards disable sbc-01 --reason fan
  boardrig boards power sbc-01 cycle")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the project's boards (the default)
    List(list::Args),
    /// Say what a board is; for a new host, print a recipe for it
    Probe(probe::Args),
    /// Test everything that a run relies on, from the login to one inference, and leave the board as it was
    Check(check::Args),
    /// Open a shell on a board, or run one command there, while holding its lease
    Shell(shell::Args),
    /// Attach to a board's serial console; Ctrl-] leaves it
    Console { board: String },
    /// Switch a board on or off, or off and on again
    Power {
        board: String,
        #[arg(value_name = "on|off|cycle")]
        action: String,
        /// Also when a run holds the board
        #[arg(long)]
        force: bool,
    },
    /// Take boards out of the farm, so that no run uses them; commit boards/disabled.json afterwards
    Disable {
        #[arg(required = true)]
        boards: Vec<String>,
        /// Why, for the listing and the reports
        #[arg(long, value_name = "TEXT", value_parser = crate::context::reason)]
        reason: String,
    },
    /// Put boards back into the farm
    Enable {
        #[arg(required = true)]
        boards: Vec<String>,
    },
    /// Accept the host keys that boards have now
    Trust {
        #[arg(required = true)]
        boards: Vec<String>,
    },
    /// End whoever's lease, stop what it started, and restore the board's settings
    Release {
        #[arg(required = true)]
        boards: Vec<String>,
    },
}

/// Runs the subcommand, and returns its exit code.
pub fn run(args: Args, context: &Context) -> Result<u8> {
    match args.action.unwrap_or(Action::List(list::Args::default())) {
        Action::List(args) => list::run(args, context),
        Action::Probe(args) => probe::run(args, context),
        Action::Check(args) => check::run(args, context),
        Action::Shell(args) => shell::run(args, context),
        Action::Console { board } => find(&context.project()?, &board)?.attach_console(&context.ctx()).map(|()| 0),
        Action::Power { board, action, force } => power(board, action, force, context),
        Action::Disable { boards, reason } => disabling::disable(&boards, &reason, context),
        Action::Enable { boards } => disabling::enable(&boards, context),
        Action::Trust { boards } => for_each_board(&boards, "host_key", context, trust),
        Action::Release { boards } => for_each_board(&boards, "released", context, release),
    }
}

/// The board with this name, or one place of a labgrid board.
pub(super) fn find(project: &Project, name: &str) -> Result<Access> {
    let name = name.strip_prefix("board/").unwrap_or(name);
    // `BOARD@PLACE` is one of a labgrid board's places.
    let pool = name.split_once('@').and_then(|(pool, _)| access(project, project.get(Kind::Board, pool)?).ok());
    match pool.filter(|pool| pool.board.labgrid.is_some()) {
        Some(pool) => Ok(Access::new(name, pool.board, &project.state_dir())),
        None => access(project, project.find(name, &[Kind::Board], None)?),
    }
}

/// Refuses a labgrid board that stands for several places.
pub(super) fn single(access: &Access, ctx: &TaskContext) -> Result<()> {
    match &access.members(ctx)?[..] {
        [_] => Ok(()),
        several => Err(Error::usage(format!("board {} stands for several places", access.name))
            .help(format!("name one of: {}", text::list(several)))),
    }
}

fn access(project: &Project, recipe: &Recipe) -> Result<Access> {
    let board = Board::of(recipe).ok_or_else(|| Error::usage(format!("{} has errors", recipe.id())))?;
    Ok(Access::new(&recipe.name, board.clone(), &project.state_dir()))
}

/// The project's boards and `local`. The catalog's examples are no part of the farm.
fn farm(project: &Project) -> Result<Vec<Access>> {
    let boards = project.of_kind(Kind::Board).filter(|recipe| recipe.is_own() || recipe.is_built_in());
    boards.map(|recipe| access(project, recipe)).collect()
}

fn device(project: &Project, access: &Access) -> Result<Device> {
    Device::resolve(project, project.find(Access::recipe_name(&access.name), &[Kind::Board], None)?)
}

/// Finds a board and, if it is emulated, builds the image that it boots.
fn find_bootable(project: &Project, name: &str, context: &Context) -> Result<Access> {
    let access = find(project, name)?;
    if let (Some(image), Some(emulator)) = (device(project, &access)?.image(), access.transport.emulator()) {
        emulator.insert(super::flash::build(image, context)?.into());
    }
    Ok(access)
}

/// What was done to a board.
struct Done {
    /// For `--json`.
    value: Option<String>,
    sentence: String,
}

type BoardAction = fn(Access, &TaskContext) -> Result<Done>;

/// The user's project, unless these are hosts that only `bench` knows.
fn project_with(names: &[String], context: &Context) -> Result<Project> {
    let project = context.project();
    let has_any = project.as_ref().is_ok_and(|project| names.iter().any(|name| find(project, name).is_ok()));
    match Workspace::locate(context) {
        Ok(bench) if !has_any && names.iter().any(|name| bench.board_file(name).exists()) => {
            Context::new(bench.root, context.json).project()
        }
        _ => project,
    }
}

/// Acts on every board, also after one has failed. `field` names each value in JSON.
fn for_each_board(names: &[String], field: &str, context: &Context, act: BoardAction) -> Result<u8> {
    let project = project_with(names, context)?;
    let boards: Vec<Access> = names.iter().map(|name| find(&project, name)).collect::<Result<_>>()?;
    let mut rows = Vec::new();
    let mut lines = String::new();
    let mut errors = Vec::new();
    for access in boards {
        let name = access.name.clone();
        match act(access, &context.ctx()) {
            Ok(done) => {
                rows.push(json!({"name": name, field: done.value}));
                lines += &format!("{name}: {}\n", done.sentence);
            }
            Err(error) => errors.push(error),
        }
    }
    if errors.is_empty() || !context.json {
        context.output(|| json!({"boards": rows}), || lines);
    }
    context.refuse(errors).map(|()| 0)
}

fn trust(mut access: Access, ctx: &TaskContext) -> Result<Done> {
    let ssh = access.board.ssh.clone().or_else(|| Some(access.board.labgrid.as_ref()?.ssh.clone().unwrap_or_default()));
    single(&access, ctx)?;
    let Some(ssh) = ssh else {
        return Err(Error::usage(format!("board {} is not reached by SSH, so it has no host key", access.name)));
    };
    access.host_keys.renew = true;
    access.connect(ctx)?;
    Ok(match access.host_keys.remembered() {
        Some(key) if ssh.host_key.is_none() => Done { sentence: format!("trusting {key}"), value: Some(key) },
        _ => Done { value: None, sentence: "the key that it has is accepted".to_owned() },
    })
}

fn release(access: Access, ctx: &TaskContext) -> Result<Done> {
    if let Some(place) = access.transport.place() {
        let swept = place.sweep(ctx)?;
        let runs = text::count(swept, "crashed run");
        let sentence = format!("gave back to labgrid what {runs} left; others' places stay theirs");
        return Ok(Done { value: if swept > 0 { Some(runs) } else { None }, sentence });
    }
    let mut session = access.connect(ctx)?;
    let holder = session.evict(ctx)?;
    // After a power cut nobody was there to clean up. If a waiting run is quicker to take the board, it does this itself.
    if session.try_lease("boards release", ctx)?.is_none() {
        boardrig_board::measure::undo(&session, ctx)?;
    }
    let sentence = holder.as_ref().map_or("nobody held it".to_owned(), |holder| format!("released from {holder}"));
    Ok(Done { value: holder, sentence })
}

/// The board and the action are accepted in either order.
fn power(mut board: String, mut action: String, force: bool, context: &Context) -> Result<u8> {
    const ACTIONS: [&str; 3] = ["on", "off", "cycle"];
    if !ACTIONS.contains(&action.as_str()) {
        if !ACTIONS.contains(&board.as_str()) {
            return Err(Error::usage(format!("a power switch cannot `{action}`")).help("choose from: on, off, cycle"));
        }
        std::mem::swap(&mut board, &mut action);
    }
    let access = find(&context.project()?, &board)?;
    let ctx = &context.ctx();
    single(&access, ctx)?;
    // A board that does not answer has no holder, and is just the one that needs its switch.
    let must_be_free = access.has_power() && action != "on" && !force;
    if must_be_free && let Ok(Some(holder)) = access.connect(ctx).and_then(|session| session.holder(ctx)) {
        let error = Error::lab(format!("board {} is held by {holder}", access.name));
        return Err(error.help("`--force` switches it anyway"));
    }
    ctx.cancel.check()?;
    if action == "cycle" { access.power_cycle(ctx) } else { access.switch_power(action == "on", ctx) }?;
    context.output(|| json!({"board": board, "power": action}), || format!("{board}: power {action}"));
    Ok(0)
}

//! `boardrig boards`.

mod list;
mod probe;

use super::Context;
use boardrig_board::measure::Device;
use boardrig_board::{self as board, Access, Command, Session, Streams};
use boardrig_core::{Cancel, Class, Context as _, Error, Result, TaskContext, text};
use boardrig_recipe::units::Duration;
use boardrig_recipe::{Board, Kind, Project, Recipe, Typed};
use serde_json::json;
use std::io::{self, IsTerminal, Write};

/// See, enter, power and free the boards
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boardrig boards probe root@192.168.1.50 --name sbc-01
  boardrig boards shell sbc-01 -- uname -a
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
    /// Open a shell on a board, or run one command there, while holding its lease
    Shell(ShellArgs),
    /// Attach to a board's serial console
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

#[derive(clap::Args)]
struct ShellArgs {
    board: String,
    /// Give up on a board that another run holds after this long
    #[arg(long, value_name = "DURATION")]
    wait: Option<Duration>,
    /// Do not take the lease: look at a board while a run uses it, which may disturb that run
    #[arg(long, conflicts_with = "wait")]
    no_lease: bool,
    /// Stop the command after this long
    #[arg(long, value_name = "DURATION", requires = "command")]
    timeout: Option<Duration>,
    /// A script as one argument, or a program and its arguments, after `--`
    command: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let ctx = context.ctx();
    let named = |names: &[String]| -> Result<Vec<Access>> {
        let project = context.project()?;
        names.iter().map(|name| find(&project, name)).collect()
    };
    let one = |name: &String| find(&context.project()?, name);
    match args.action.unwrap_or(Action::List(list::Args::default())) {
        Action::List(args) => list::run(args, context),
        Action::Probe(args) => probe::run(args, context),
        Action::Shell(args) => shell(&with_image(one(&args.board)?, context)?, &args, context, &ctx),
        Action::Console { board } => one(&board)?.attach_console(&ctx).map(|()| 0),
        Action::Power { board, action, force } => {
            let is_action = |word: &str| ["on", "off", "cycle"].contains(&word);
            let (board, action) =
                if !is_action(&action) && is_action(&board) { (action, board) } else { (board, action) };
            if !is_action(&action) {
                return Err(
                    Error::usage(format!("a power switch cannot `{action}`")).help("choose from: on, off, cycle")
                );
            }
            power(&one(&board)?, &action, force, &ctx)?;
            context.output(|| json!({"board": board, "power": action}), || format!("{board}: power {action}"));
            Ok(0)
        }
        Action::Trust { boards } => each(named(&boards)?, "host_key", context, |access| trust(access, &ctx)),
        Action::Release { boards } => each(named(&boards)?, "released", context, |access| release(access, &ctx)),
    }
}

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

/// Builds the image that an emulated board boots.
fn with_image(access: Access, context: &Context) -> Result<Access> {
    let project = context.project()?;
    if let Some(name) = device(&project, &access)?.image().filter(|_| access.board.qemu.is_some()) {
        access.insert(super::flash::build(name, context)?.into());
    }
    Ok(access)
}

/// What was done to a board: a value for JSON, and a sentence.
type Done = (Option<String>, String);

/// Acts on every board, also after one has failed.
fn each(boards: Vec<Access>, field: &str, context: &Context, act: impl Fn(Access) -> Result<Done>) -> Result<u8> {
    let (mut done, mut errors) = (Vec::new(), Vec::new());
    for access in boards {
        let name = access.name.clone();
        match act(access) {
            Ok(outcome) => done.push((name, outcome)),
            Err(error) => errors.push(error),
        }
    }
    let lines = || done.iter().map(|(name, (_, sentence))| format!("{name}: {sentence}\n")).collect();
    if errors.is_empty() || !context.json {
        let rows = done.iter().map(|(name, (value, _))| json!({"name": name, field: value}));
        context.output(|| json!({"boards": rows.collect::<Vec<_>>()}), lines);
    }
    context.refuse(errors).map(|()| 0)
}

fn trust(mut access: Access, ctx: &TaskContext) -> Result<Done> {
    let ssh = access.board.ssh.clone().or_else(|| Some(access.board.labgrid.as_ref()?.ssh.clone().unwrap_or_default()));
    single(&access, ctx)?;
    if ssh.is_none() {
        return Err(Error::usage(format!("board {} is not reached by SSH, so it has no host key", access.name)));
    }
    access.host_keys.renew = true;
    access.connect(ctx)?;
    let stated = ssh.is_some_and(|ssh| ssh.host_key.is_some());
    Ok(match access.host_keys.remembered().filter(|_| !stated) {
        Some(key) => (Some(key.clone()), format!("trusting {key}")),
        None => (None, "the key that it has is accepted".to_owned()),
    })
}

fn release(access: Access, ctx: &TaskContext) -> Result<Done> {
    if let Some(swept) = access.sweep_places(ctx).transpose()? {
        let sentence =
            format!("gave back to labgrid what {} left; others' places stay theirs", text::count(swept, "crashed run"));
        return Ok(((swept > 0).then(|| text::count(swept, "crashed run")), sentence));
    }
    let mut session = access.connect(ctx)?;
    let holder = session.evict(ctx)?;
    // After a power cut nobody was there to clean up. If a waiting run is quicker to take the board, it does this itself.
    if session.try_lease("boards release", ctx)?.is_none() {
        boardrig_board::measure::undo(&session, ctx)?;
    }
    let sentence = holder.as_ref().map_or("nobody held it".to_owned(), |holder| format!("released from {holder}"));
    Ok((holder, sentence))
}

fn power(access: &Access, action: &str, force: bool, ctx: &TaskContext) -> Result<()> {
    single(access, ctx)?;
    // A board that does not answer has no holder, and is just the one that needs its switch.
    if access.has_power() && action != "on" && !force {
        let holder = access.connect(ctx).and_then(|session| session.holder(ctx));
        if let Ok(Some(holder)) = holder {
            return Err(
                Error::lab(format!("board {} is held by {holder}", access.name)).help("`--force` switches it anyway")
            );
        }
    }
    ctx.cancel.check()?;
    if action == "cycle" { access.power_cycle(ctx) } else { access.switch_power(action == "on", ctx) }
}

fn shell(access: &Access, args: &ShellArgs, context: &Context, ctx: &TaskContext) -> Result<u8> {
    access.occupy(args.wait.map(|wait| wait.0).or(args.no_lease.then_some(std::time::Duration::ZERO)), ctx)?;
    let mut session = access.connect(ctx)?;
    if !args.no_lease {
        session.lease("boards shell", args.wait.map(|wait| wait.0), ctx)?;
    }
    let script = match &args.command[..] {
        [] if io::stdin().is_terminal() && !context.json => return session.interact(ctx).map(|()| 0),
        [] => "exec sh".to_owned(),
        [script] => script.clone(),
        words => words.iter().map(|word| text::shell_word(word)).collect::<Vec<_>>().join(" "),
    };
    let mut command =
        Command::new(format!("set +eu\n{script}"), args.timeout.map_or(std::time::Duration::MAX, |limit| limit.0));
    command.env.insert("HOME".to_owned(), session.home().to_owned());
    command.script.insert_str(0, "cd 2>/dev/null || :; ");
    if !context.json {
        return with_stdin(&session, &command, &mut Flushed(io::stdout()), &mut io::stderr(), ctx);
    }
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let status = with_stdin(&session, &command, &mut stdout, &mut stderr, ctx)?;
    let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
    context.output(|| json!({"board": access.name, "exit": status, "stdout": stdout, "stderr": stderr}), String::new);
    Ok(status)
}

fn with_stdin(
    session: &Session,
    command: &Command,
    stdout: &mut dyn Write,
    stderr: &mut dyn Write,
    ctx: &TaskContext,
) -> Result<u8> {
    let mut feed = |to: &mut dyn Write| {
        while let Some(bytes) = board::read_stdin(Cancel::POLL / 5) {
            match to.write_all(&bytes).and_then(|()| to.flush()) {
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => break,
                sent => sent.context(|| "the command was stopped")?,
            }
        }
        Ok(())
    };
    let status = session.exec(command, Streams { stdin: Some(&mut feed), stdout, stderr: Some(stderr) }, ctx);
    status.map_err(|error| if error.class == Class::Failed { Error { help: None, ..error } } else { error })
}

/// Shows a prompt that ends in no newline.
struct Flushed<W>(W);

impl<W: Write> Write for Flushed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes).and_then(|()| self.0.flush()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Asks all boards at once, so that those that are down cost one wait together.
fn side_by_side<T: Send>(boards: &[Access], ask: impl Fn(&Access) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = boards.iter().map(|access| scope.spawn(|| ask(access))).collect();
        threads.into_iter().map(boardrig_core::parallel::joined).collect()
    })
}

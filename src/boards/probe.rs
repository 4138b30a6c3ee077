//! `boardrig boards probe`: what a board is, and a recipe for a host that has none yet.

use super::recognise;
use crate::context::Context;
use boardrig_board::measure::{self, Device, Need};
use boardrig_board::{Access, Session};
use boardrig_core::{Context as _, Error, Result, SourceFile, Span, TaskContext, parallel, text};
use boardrig_recipe::{
    Adb, Backend, Board, BoardType, Kind, Project, Secret, Shell, ShortOr, Ssh, Text, Typed, is_name,
};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The options of `boards probe`.
#[derive(clap::Args)]
pub struct Args {
    /// A board's name, or a new host as [USER@]HOST[:PORT] or adb:SERIAL; without it, every board
    target: Option<String>,
    /// The name for the new board
    #[arg(long, requires = "target", help_heading = NEW)]
    name: Option<String>,
    /// Its type, so that several boards can share one; a type that does not exist yet is printed too [default: the
    /// known type whose `compatible` and `devices` fit best, or else a new one]
    #[arg(long = "type", value_name = "NAME", requires = "target", help_heading = NEW)]
    board_type: Option<String>,
    #[arg(short, long, requires = "target", help_heading = NEW)]
    port: Option<std::num::NonZeroU16>,
    #[arg(short = 'l', long, requires = "target", help_heading = NEW)]
    user: Option<String>,
    /// The private key to log in with
    #[arg(short = 'i', long, value_name = "FILE", requires = "target", help_heading = NEW)]
    key: Option<PathBuf>,
    /// The environment variable that holds the password
    #[arg(long, value_name = "NAME", requires = "target", help_heading = NEW)]
    password_env: Option<String>,
    #[arg(short = 'J', long, value_name = "[USER@]HOST[:PORT]", requires = "target", help_heading = NEW)]
    jump: Option<String>,
    /// Allow the SHA-1 algorithms of old servers
    #[arg(long, requires = "target", help_heading = NEW)]
    legacy: bool,
}

const NEW: &str = "For a new host";

/// What a board tells of itself.
struct Found {
    facts: BTreeMap<String, String>,
    sensors: Vec<String>,
    probes: BTreeMap<String, Result<String, String>>,
    holder: Option<String>,
    sudo: Sudo,
    /// Only for a work folder in RAM.
    workdir_note: Option<String>,
}

/// Whether the account needs `sudo` to write the settings of the board's type.
#[derive(Clone, Copy, PartialEq)]
enum Sudo {
    NotNeeded,
    WithoutPassword,
    /// It asks for a password, or the account may not use it, or there is none.
    Unproven,
}

impl Sudo {
    /// Tries `sudo` only if there are files that the account may not write, since the board logs each try.
    fn find(read_only: &[String], session: &Session, ctx: &TaskContext) -> Result<Sudo> {
        if read_only.is_empty() {
            return Ok(Sudo::NotNeeded);
        }
        let said = session.ask("sudo -n sh -c 'echo works' 2>/dev/null || :", ctx)?;
        Ok(if said.trim() == "works" { Sudo::WithoutPassword } else { Sudo::Unproven })
    }

    fn advice(self) -> Option<&'static str> {
        match self {
            Sudo::NotNeeded => None,
            Sudo::WithoutPassword => Some("the type's settings need root, and `sudo: true` works for this account"),
            Sudo::Unproven => Some(
                "the type's settings need root: log in as root, or add `sudo: {password: {env: NAME}}` to the board",
            ),
        }
    }
}

/// Probes the board with that name, or else takes the name for a new host.
pub fn run(args: Args, context: &Context) -> Result<u8> {
    let project = if context.root().is_ok() { Some(context.project()?) } else { None };
    let project = project.as_ref();
    match (args.target.as_deref(), project) {
        (Some(host), _) if host != "local" && project.is_none_or(|project| super::find(project, host).is_err()) => {
            new_host(host, &args, project, context)
        }
        (target, Some(project)) => known_boards(target, project, context),
        (_, None) => context.root().map(|_| 0),
    }
}

fn examine(session: &Session, device: &Device, ctx: &TaskContext) -> Result<Found> {
    let holder = session.holder(ctx)?;
    let inspection = measure::inspect(session, device, ctx)?;
    // A type's probes may start a vendor's runtime, which would disturb the holder's measurement.
    let probes = if holder.is_none() { measure::probe(session, device, ctx)? } else { BTreeMap::new() };
    let sensors = inspection.sensors.iter().map(|sensor| sensor.name.clone()).collect();
    Ok(Found {
        facts: inspection.facts,
        sensors,
        probes,
        holder,
        sudo: Sudo::NotNeeded,
        workdir_note: session.workdir_note(),
    })
}

fn untyped_device(access: &Access) -> Device {
    let Access { name, board, .. } = access.clone();
    Device { name, board, type_name: None, board_type: Arc::default(), sensor_parsers: Default::default() }
}

impl Found {
    fn json(&self, name: &str) -> Value {
        let probes: BTreeMap<_, _> = self.probes.iter().map(|(name, answer)| (name, answer.as_ref().ok())).collect();
        json!({
            "name": name, "facts": self.facts, "sensors": self.sensors, "probes": probes, "holder": self.holder,
            "sudo": self.sudo.advice(), "note": self.workdir_note,
        })
    }

    fn lines(&self) -> Vec<String> {
        let sensors = if self.sensors.is_empty() { "none found".to_owned() } else { text::list(&self.sensors) };
        let probes = self.probes.iter().map(|(name, answer)| match answer {
            Ok(said) => format!("{name}: {said}"),
            Err(cause) => format!("{name}: unknown, the probe {cause}"),
        });
        let facts = self.facts.iter().map(|(name, value)| format!("{name}: {value}"));
        let held = self.holder.iter().map(|holder| format!("held by: {holder}"));
        let sudo = self.sudo.advice().map(|advice| format!("sudo: {advice}"));
        let note = self.workdir_note.iter().map(|note| format!("note: {note}"));
        facts.chain([format!("sensors: {sensors}")]).chain(probes).chain(held).chain(sudo).chain(note).collect()
    }
}

/// Also returns each reason for which a run would refuse the board.
fn examine_known(access: &Access, project: &Project, ctx: &TaskContext) -> Result<(Found, Vec<Error>)> {
    let device = super::device(project, access)?;
    let session = access.connect(ctx)?;
    let mut found = examine(&session, &device, ctx)?;
    let mut misfits = Vec::from_iter(measure::check_platform(&device, &found.facts).err());
    let obstacles = measure::setting_obstacles(&session, &device, ctx)?;
    found.sudo = Sudo::find(&obstacles.read_only, &session, ctx)?;
    // A run prepares such a board first, which may bring what it lacks now.
    let board_type = &device.board_type;
    let is_prepared = board_type.setup.is_some() || board_type.image.is_some() || !board_type.modules.is_empty();
    if !is_prepared {
        misfits.extend(measure::check_present(&session, &device, Shell::Sh, ctx).err());
        misfits.extend(obstacles.errors);
        if found.holder.is_none() {
            misfits.extend(measure::check_needs(&device, &needs_of_backends(board_type, project), &found.probes).err());
        }
    }
    Ok((found, misfits))
}

/// The versions that the type's backends need its probes to report.
fn needs_of_backends(board_type: &BoardType, project: &Project) -> Vec<Need> {
    let mut needs = Vec::new();
    for name in &board_type.backends {
        let Some(backend) = project.get(Kind::Backend, name).and_then(Backend::of) else { continue };
        for (probe, version) in &backend.needs {
            needs.push(Need { probe: probe.clone(), version: version.clone(), by: format!("backend {}", name.value) });
        }
    }
    needs
}

fn known_boards(target: Option<&str>, project: &Project, context: &Context) -> Result<u8> {
    let boards: Vec<Access> = match target {
        Some(name) => vec![super::find_bootable(project, name, context)?],
        None => super::farm(project)?,
    };
    let ctx = context.ctx();
    // All at once, so that those that are down cost one wait together.
    let results = parallel::map_on(boards.len(), &boards, |access| Ok(examine_known(access, project, &ctx)))?;
    ctx.cancel.check()?;
    let mut rows = Vec::new();
    let mut shown = String::new();
    let mut errors = Vec::new();
    for (access, result) in boards.iter().zip(results) {
        let (mut row, misfits) = match result {
            Ok((found, misfits)) => {
                let _ = writeln!(shown, "{}\n  {}", access.name, found.lines().join("\n  "));
                (found.json(&access.name), misfits)
            }
            Err(error) => (json!({"name": access.name}), vec![error]),
        };
        let messages: Vec<&str> = misfits.iter().map(|error| error.message.as_str()).collect();
        row["error"] = if messages.is_empty() { Value::Null } else { json!(messages.join("; ")) };
        rows.push(row);
        errors.extend(misfits);
    }
    let exit = errors.iter().map(|error| error.class).min().map_or(0, boardrig_core::Class::exit_code);
    context.output(|| json!({"exit": exit, "boards": rows}), || shown);
    for error in &errors {
        crate::diagnostic::say(&crate::diagnostic::render(error));
    }
    Ok(exit)
}

/// A value from the command line, where a recipe's would go.
fn from_command_line(value: String) -> Text {
    let file = SourceFile {
        name: "the command line".to_owned(),
        dir: PathBuf::new(),
        catalog: false,
        text: value.clone(),
        ..SourceFile::default()
    };
    Text { span: Span { range: 0..value.len(), file: file.keep() }, value }
}

/// The way to a new host.
struct Route {
    board: Board,
    /// The same as a recipe's key and its value.
    key: &'static str,
    section: Value,
    /// For a board that is given none.
    name: String,
}

fn ssh_route(target: &str, args: &Args, context: &Context) -> Result<Route> {
    let (user, host, port) = Ssh::split_address(target).map_err(Error::usage)?;
    let key = args.key.as_ref().map(|key| std::path::absolute(context.path(key)));
    let key = key.transpose().context(|| "cannot find the key")?;
    let ssh = Ssh {
        host,
        port: args.port.or(port.and_then(std::num::NonZeroU16::new)),
        user: args.user.clone().or(user),
        key: key.as_ref().map(|key| Secret::File(from_command_line(key.display().to_string()))),
        password: args.password_env.clone().map(|name| Secret::Env(from_command_line(name))),
        jump: args.jump.clone().map(ShortOr::Short),
        legacy: args.legacy,
        ..Ssh::default()
    };
    let section = ssh_section(&ssh, key.as_deref(), args);
    let name = name_for_host(&ssh.host);
    Ok(Route { board: Board { ssh: Some(ssh), ..Board::default() }, key: "ssh", section, name })
}

/// An empty serial stands for the only device.
fn adb_route(serial: &str, args: &Args) -> Result<Route> {
    let has_login = args.user.is_some() || args.key.is_some() || args.password_env.is_some();
    if has_login || args.port.is_some() || args.jump.is_some() || args.legacy {
        return Err(Error::usage("a device behind adb takes none of the options for SSH")
            .help("leave them out; a port is part of the serial, as in `adb:HOST:PORT`"));
    }
    let mut adb = Adb::default();
    let mut section = json!({});
    let mut name = "device".to_owned();
    if !serial.is_empty() {
        adb.serial = Some(from_command_line(serial.to_owned()));
        section["serial"] = json!(serial);
        name = name_for_host(serial);
    }
    Ok(Route { board: Board { adb: Some(adb), ..Board::default() }, key: "adb", section, name })
}

fn new_host(target: &str, args: &Args, project: Option<&Project>, context: &Context) -> Result<u8> {
    let route = match Adb::serial_in(target) {
        Some(serial) => adb_route(serial, args)?,
        None => ssh_route(target, args, context)?,
    };
    let name = args.name.clone().unwrap_or(route.name);
    if !is_name(&name) {
        return Err(Error::usage(format!("`{name}` cannot be a board's name")).help("choose another with `--name`"));
    }
    if let Some(stated) = args.board_type.as_ref().filter(|stated| !is_name(stated)) {
        return Err(Error::usage(format!("`{stated}` cannot be a type's name")).help("write one like `lab-sbc`"));
    }
    // The key is remembered when the board is first used by its recipe, not by this look at it.
    let keys = tempfile::tempdir().context(|| "cannot make a temporary folder")?;
    let access = Access::new(&name, Arc::new(route.board), keys.path());
    let quiet = TaskContext::quiet(&context.cancel());
    let session = access.connect(&quiet).map_err(|error| {
        let boards = project.iter().flat_map(|project| project.of_kind(Kind::Board)).map(|recipe| recipe.name.as_str());
        match text::nearest(target, boards) {
            Some(nearest) if error.help.is_none() => error.help(format!("did you mean the board `{nearest}`?")),
            _ => error,
        }
    })?;
    let untyped = untyped_device(&access);
    let mut found = examine(&session, &untyped, &quiet)?;
    let catalog = Project::of_catalog(PathBuf::new(), &mut Vec::new());
    let known = project.or(catalog.as_ref()).ok_or_else(|| Error::usage("the catalog cannot be read"))?;
    let candidates = recognise::candidates(&session, &untyped, &found.facts, known, &quiet)?;
    let type_name = match (&args.board_type, recognise::best(&candidates)) {
        (Some(stated), _) => stated.clone(),
        (None, Some(best)) => best.type_name.clone(),
        (None, None) => format!("{name}-type"),
    };
    let known_type = known.get(Kind::BoardType, &type_name);
    let mut misfit = None;
    if let Some(board_type) = known_type.and_then(BoardType::of) {
        let typed = Device { board_type: board_type.clone(), type_name: Some(type_name.clone()), ..untyped };
        misfit = measure::check_platform(&typed, &found.facts).err();
        found.sudo = Sudo::find(&measure::setting_obstacles(&session, &typed, &quiet)?.read_only, &session, &quiet)?;
    }
    let types: Vec<&str> = candidates.iter().map(|candidate| candidate.type_name.as_str()).collect();
    let mut recipe = header(&found, &types, &type_name, access.host_keys.remembered());
    if known_type.is_none() {
        let arch = found.facts.get("arch");
        let libc = found.facts.get("libc").and_then(|libc| libc.split_whitespace().next());
        recipe += &document(json!({"kind": "board-type", "name": type_name, "arch": arch, "libc": libc}))?;
        recipe += "---\n";
    }
    let mut board = json!({"kind": "board", "name": name, "type": type_name, route.key: route.section});
    if found.sudo == Sudo::WithoutPassword {
        board["sudo"] = json!(true);
    }
    recipe += &document(board)?;
    let mut row = found.json(&name);
    row["types"] = json!(types);
    row["error"] = json!(misfit.as_ref().map(|error| &error.message));
    let exit = misfit.as_ref().map_or(0, |error| error.class.exit_code());
    context.output(|| json!({"exit": exit, "boards": [row], "recipe": recipe}), || recipe.clone());
    if let Some(error) = misfit {
        let error = error.help("check the host's address, or leave out `--type` to get a type that fits");
        crate::diagnostic::say(&crate::diagnostic::render(&error));
    }
    Ok(exit)
}

/// A board's name that says which host it is.
pub fn name_for_host(host: &str) -> String {
    let name = host.trim_end_matches(".local").replace(|c: char| !c.is_ascii_alphanumeric(), "-").to_ascii_lowercase();
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("board-{}", name.trim_matches('-')) }
}

/// A document without the keys that have no value.
fn document(mut recipe: Value) -> Result<String> {
    for pointer in ["", "/ssh"] {
        if let Some(Value::Object(map)) = recipe.pointer_mut(pointer) {
            map.retain(|_, value| !value.is_null());
        }
    }
    serde_saphyr::to_string(&recipe).context(|| "cannot write the recipe")
}

/// What was found, as comments for the top of the recipe.
fn header(found: &Found, types: &[&str], type_name: &str, host_key: Option<String>) -> String {
    let mut lines = found.lines();
    lines.extend(host_key.map(|key| format!("host key: {key}")));
    if types.iter().any(|other| *other != type_name) {
        lines.push(format!("It fits these known types: {}", text::list(types)));
    }
    lines.iter().map(|line| format!("# {line}\n")).collect()
}

/// The recipe's `ssh:`. A key in the home folder is written with `~/`, so that the recipe works for others.
fn ssh_section(ssh: &Ssh, key: Option<&Path>, args: &Args) -> Value {
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    let key = key.map(|key| match home.and_then(|home| key.strip_prefix(home).ok()) {
        Some(rest) => format!("~/{}", rest.display()),
        None => key.display().to_string(),
    });
    json!({
        "host": ssh.host,
        "port": ssh.port,
        "user": ssh.user,
        "key": key.map(|file| json!({"file": file})),
        "password": args.password_env.as_ref().map(|name| json!({"env": name})),
        "jump": args.jump,
        "legacy": ssh.legacy.then_some(true),
    })
}

//! `boardrig boards probe`: what a board is, and a recipe for a host that has none yet.

use crate::context::Context;
use boardrig_board::Access;
use boardrig_board::measure::{self, Device};
use boardrig_core::{Context as _, Error, Result, SourceFile, Span, TaskContext, text};
use boardrig_recipe::{Board, BoardType, Kind, Project, Secret, ShortOr, Ssh, Text, Typed, is_name};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Args {
    /// A board's name, or a new host as [USER@]HOST[:PORT]; without it, every board
    target: Option<String>,
    /// The name for the new board
    #[arg(long, requires = "target", help_heading = NEW)]
    name: Option<String>,
    /// Its type, so that several boards can share one; a type that does not exist yet is printed too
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
    /// The known types whose architecture and device nodes it has.
    types: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let project = context.root().is_ok().then(|| context.project()).transpose()?;
    let is_known = |name: &str| project.as_ref().is_some_and(|project| super::find(project, name).is_ok());
    match (args.target.as_deref(), &project) {
        (Some(host), _) if !is_known(host) && host != "local" => new_host(host, &args, project.as_ref(), context),
        (target, Some(project)) => known(target, project, context),
        (_, None) => context.root().map(|_| 0),
    }
}

fn examine(
    access: &Access,
    device: &Device,
    candidates: &[(String, Arc<BoardType>)],
    ctx: &TaskContext,
) -> Result<Found> {
    let session = access.connect(ctx)?;
    let holder = session.holder(ctx)?;
    let inspection = measure::inspect(&session, device, ctx)?;
    // A type's probes may start a vendor's runtime, which would disturb the holder's measurement.
    let probes = if holder.is_none() { measure::probe(&session, device, ctx)? } else { BTreeMap::new() };
    let fits = |(name, board_type): &&(String, Arc<BoardType>)| {
        let (name, type_name, board) = (device.name.clone(), Some(name.clone()), device.board.clone());
        let supposed =
            Device { name, type_name, board, board_type: board_type.clone(), sensor_parsers: Default::default() };
        measure::check_platform(&supposed, &inspection.facts).is_ok()
            && measure::check_present(&session, &supposed, boardrig_recipe::Shell::Sh, ctx).is_ok()
    };
    let types = candidates.iter().filter(fits).map(|(name, _)| name.clone()).collect();
    let sensors = inspection.sensors.iter().map(|sensor| sensor.name.clone()).collect();
    Ok(Found { facts: inspection.facts, sensors, probes, holder, types })
}

impl Found {
    fn json(&self, name: &str) -> Value {
        let probes: BTreeMap<_, _> = self.probes.iter().map(|(name, answer)| (name, answer.as_ref().ok())).collect();
        json!({"name": name, "facts": self.facts, "sensors": self.sensors, "probes": probes, "holder": self.holder})
    }

    fn lines(&self) -> Vec<String> {
        let sensors = if self.sensors.is_empty() { "none found".to_owned() } else { text::list(&self.sensors) };
        let probes = self.probes.iter().map(|(name, answer)| match answer {
            Ok(said) => format!("{name}: {said}"),
            Err(cause) => format!("{name}: unknown, the probe {cause}"),
        });
        let facts = self.facts.iter().map(|(name, value)| format!("{name}: {value}"));
        let held = self.holder.iter().map(|holder| format!("held by: {holder}"));
        facts.chain([format!("sensors: {sensors}")]).chain(probes).chain(held).collect()
    }
}

fn known(target: Option<&str>, project: &Project, context: &Context) -> Result<u8> {
    let boards: Vec<Access> = match target {
        Some(name) => vec![super::with_image(super::find(project, name)?, context)?],
        None => super::farm(project)?,
    };
    let ctx = context.ctx();
    let results = super::side_by_side(&boards, |access| {
        let device = super::device(project, access)?;
        let found = examine(access, &device, &[], &ctx)?;
        let misfit = measure::check_platform(&device, &found.facts).err();
        Ok((found, misfit))
    });
    ctx.cancel.check()?;
    let (mut rows, mut shown, mut errors) = (Vec::new(), String::new(), Vec::new());
    for (access, result) in boards.iter().zip(results) {
        let (mut row, error) = match result {
            Ok((found, misfit)) => {
                let _ = writeln!(shown, "{}\n  {}", access.name, found.lines().join("\n  "));
                (found.json(&access.name), misfit)
            }
            Err(error) => (json!({"name": access.name}), Some(error)),
        };
        row["error"] = json!(error.as_ref().map(|error: &Error| &error.message));
        rows.push(row);
        errors.extend(error);
    }
    let exit = errors.iter().map(|error| error.class).min().map_or(0, boardrig_core::Class::exit_code);
    context.output(|| json!({"exit": exit, "boards": rows}), || shown);
    errors.iter().for_each(|error| crate::diagnostic::say(&crate::diagnostic::render(error)));
    Ok(exit)
}

/// A value from the command line, where a recipe's would go.
fn typed(value: String) -> Text {
    let file =
        SourceFile { name: "the command line".to_owned(), dir: PathBuf::new(), catalog: false, text: value.clone() };
    Text { span: Span { range: 0..value.len(), file: Arc::new(file) }, value }
}

fn new_host(target: &str, args: &Args, project: Option<&Project>, context: &Context) -> Result<u8> {
    let (user, host, port) = Ssh::split_address(target).map_err(Error::usage)?;
    let key = args
        .key
        .as_ref()
        .map(|key| std::path::absolute(context.path(key)))
        .transpose()
        .context(|| "cannot find the key")?;
    let ssh = Ssh {
        host,
        port: args.port.or(port.and_then(std::num::NonZeroU16::new)),
        user: args.user.clone().or(user),
        key: key.as_ref().map(|key| Secret::File(typed(key.display().to_string()))),
        password: args.password_env.clone().map(|name| Secret::Env(typed(name))),
        jump: args.jump.clone().map(ShortOr::Short),
        legacy: args.legacy,
        ..Ssh::default()
    };
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let name = args.name.clone().unwrap_or_else(|| {
        let address: String = ssh.host.trim_end_matches(".local").chars().map(plain).collect();
        if address.starts_with(|c: char| c.is_ascii_alphabetic()) {
            address
        } else {
            format!("board-{}", address.trim_matches('-'))
        }
    });
    if !is_name(&name) {
        return Err(Error::usage(format!("`{name}` cannot be a board's name")).help("choose another with `--name`"));
    }
    if let Some(stated) = args.board_type.as_ref().filter(|stated| !is_name(stated)) {
        return Err(Error::usage(format!("`{stated}` cannot be a type's name")).help("write one like `lab-sbc`"));
    }
    // The key is remembered when the board is first used by its recipe, not by this look at it.
    let keys = tempfile::tempdir().context(|| "cannot make a temporary folder")?;
    let board = Arc::new(Board { ssh: Some(ssh.clone()), ..Board::default() });
    let access = Access::new(&name, board.clone(), keys.path());
    let device = Device {
        name: name.clone(),
        board,
        type_name: None,
        board_type: Arc::default(),
        sensor_parsers: Default::default(),
    };
    let types = project.iter().flat_map(|project| project.of_kind(Kind::BoardType));
    let types = types.filter_map(|recipe| Some((recipe.name.value.clone(), BoardType::of(recipe)?.clone())));
    let candidates: Vec<_> = types.filter(|(_, board_type)| !board_type.devices.is_empty()).collect();
    let quiet = TaskContext::quiet(&context.cancel());
    let found = examine(&access, &device, &candidates, &quiet).map_err(|error| {
        let boards = project.iter().flat_map(|project| project.of_kind(Kind::Board)).map(|recipe| recipe.name.as_str());
        match text::nearest(target, boards) {
            Some(nearest) if error.help.is_none() => error.help(format!("did you mean the board `{nearest}`?")),
            _ => error,
        }
    })?;
    let type_name = match (&args.board_type, &found.types[..]) {
        (Some(name), _) | (None, [name]) => name.clone(),
        _ => format!("{name}-type"),
    };
    let is_new = project.is_none_or(|project| project.get(Kind::BoardType, &type_name).is_none());
    let recipe = recipe(&name, (&type_name, is_new), &ssh, key.as_deref(), access.host_keys.remembered(), &found)?;
    let mut row = found.json(&name);
    row["types"] = json!(found.types);
    context.output(|| json!({"boards": [row], "recipe": recipe}), || recipe.clone());
    Ok(0)
}

/// A document without the keys that have no value.
fn document(mut recipe: Value) -> Result<String> {
    for pointer in ["", "/ssh"] {
        recipe
            .pointer_mut(pointer)
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|map| map.retain(|_, value| !value.is_null()));
    }
    serde_saphyr::to_string(&recipe).context(|| "cannot write the recipe")
}

fn recipe(
    name: &str,
    (type_name, is_new): (&str, bool),
    ssh: &Ssh,
    key: Option<&Path>,
    host_key: Option<String>,
    found: &Found,
) -> Result<String> {
    let mut yaml: String = found.lines().iter().map(|line| format!("# {line}\n")).collect();
    let _ = writeln!(yaml, "# host key: {}", host_key.unwrap_or_default());
    if found.types.iter().any(|other| other != type_name) {
        let _ = writeln!(yaml, "# It has the devices of these known types: {}", text::list(&found.types));
    }
    if is_new {
        let libc = found.facts.get("libc").and_then(|libc| libc.split_whitespace().next());
        yaml +=
            &document(json!({"kind": "board-type", "name": type_name, "arch": found.facts.get("arch"), "libc": libc}))?;
        yaml.push_str("---\n");
    }
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    let key = key.map(|key| match home.and_then(|home| key.strip_prefix(home).ok()) {
        Some(rest) => format!("~/{}", rest.display()),
        None => key.display().to_string(),
    });
    let password = ssh.password.as_ref().map(|(Secret::Env(name) | Secret::File(name))| name.as_str());
    let jump =
        ssh.jump.as_ref().and_then(|jump| if let ShortOr::Short(jump) = jump { Some(jump.as_str()) } else { None });
    let ssh = json!({
        "host": ssh.host,
        "port": ssh.port,
        "user": ssh.user,
        "key": key.map(|file| json!({"file": file})),
        "password": password.map(|name| json!({"env": name})),
        "jump": jump,
        "legacy": ssh.legacy.then_some(true),
    });
    Ok(yaml + &document(json!({"kind": "board", "name": name, "type": type_name, "ssh": ssh}))?)
}

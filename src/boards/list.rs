//! `boardrig boards list`: the project's boards as their recipes state them and, with `--status`, as they are now.

use crate::context::{Context, table};
use boardrig_board::{Access, DisabledBoards};
use boardrig_core::{Result, TaskContext, parallel};
use serde_json::{Value, json};

/// The options of `boards list`.
#[derive(clap::Args, Default)]
pub struct Args {
    /// Also connect to each, and say whether it is free, held or unreachable
    #[arg(long)]
    status: bool,
}

/// How a board is now. All is empty without `--status`.
#[derive(Default)]
struct Status {
    word: Option<&'static str>,
    /// Its holder, or the whole message of a failure.
    detail: Option<String>,
    /// For the table, which already has the board's name.
    cell: Option<String>,
}

/// Prints the table.
pub fn run(args: Args, context: &Context) -> Result<u8> {
    let project = context.project()?;
    let boards = super::farm(&project)?;
    let disabled = DisabledBoards::load(&project.root)?;
    let ctx = context.ctx();
    // All at once, so that those that are down cost one wait together.
    let statuses = parallel::map_on(boards.len(), &boards, |access| Ok(status(access, &args, &ctx)))?;
    ctx.cancel.check()?;
    let header = ["board", "type", "labels", "address", "has", "status"];
    let mut text =
        table(&header[..header.len() - usize::from(!args.status)], boards.iter().zip(&statuses).map(table_row));
    text.extend(disabled.boards.keys().filter_map(|name| Some(format!("\n{}", disabled.why(name)?))));
    let rows = Vec::from_iter(boards.iter().zip(&statuses).map(json_row));
    context.output(|| json!({"boards": rows, "disabled": disabled.boards}), || text);
    Ok(0)
}

fn status(access: &Access, args: &Args, ctx: &TaskContext) -> Status {
    let holder = match access.transport.place() {
        _ if !args.status => return Status::default(),
        Some(place) => place.holder(ctx),
        None => match access.reach(ctx) {
            Ok(session) => session.holder(ctx),
            Err(failed) => return unreachable(&failed.error.message, &failed.reason),
        },
    };
    match holder {
        Ok(None) => Status { word: Some("free"), detail: None, cell: Some("free".to_owned()) },
        Ok(Some(name)) => Status { word: Some("held"), cell: Some(format!("held by {name}")), detail: Some(name) },
        Err(error) => unreachable(&error.message, &error.message),
    }
}

fn unreachable(message: &str, reason: &str) -> Status {
    Status { word: Some("unreachable"), detail: Some(message.to_owned()), cell: Some(format!("unreachable: {reason}")) }
}

fn json_row((access, status): (&Access, &Status)) -> Value {
    json!({
        "name": access.name, "type": access.board.board_type.as_deref(), "labels": access.board.labels,
        "address": access.transport.address(), "power": access.has_power(), "console": access.board.console.is_some(),
        "status": status.word, "detail": status.detail,
    })
}

fn table_row((access, status): (&Access, &Status)) -> Vec<String> {
    let equipment = [("power", access.has_power()), ("console", access.board.console.is_some())];
    let equipment: Vec<&str> = equipment.iter().filter(|(_, has)| *has).map(|(name, _)| *name).collect();
    let board_type = access.board.board_type.as_deref().cloned().unwrap_or_default();
    let labels = access.board.labels.join(",");
    let mut cells = vec![access.name.clone(), board_type, labels, access.transport.address(), equipment.join(",")];
    cells.extend(status.cell.clone());
    cells.into_iter().map(|cell| if cell.is_empty() { "-".to_owned() } else { cell }).collect()
}

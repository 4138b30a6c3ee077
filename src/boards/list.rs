//! `boardrig boards list`: the project's boards as their recipes state them and, with `--status`, as they are now.

use crate::context::{Context, table};
use boardrig_board::Access;
use boardrig_core::{Result, TaskContext};
use serde_json::{Value, json};

/// The options of `boards list`.
#[derive(clap::Args, Default)]
pub struct Args {
    /// Also connect to each, and say whether it is free, held or unreachable
    #[arg(long)]
    status: bool,
}

enum Status {
    NotAsked,
    Free,
    Held(String),
    /// The whole message, and the same without the board's name.
    Unreachable {
        message: String,
        reason: String,
    },
}

/// Prints the table.
pub fn run(args: Args, context: &Context) -> Result<u8> {
    let boards = super::farm(&context.project()?)?;
    let ctx = context.ctx();
    let statuses = super::in_parallel(&boards, |access| status(access, &args, &ctx));
    ctx.cancel.check()?;
    let header = ["board", "type", "labels", "address", "has", "status"];
    context.output(
        || json!({"boards": boards.iter().zip(&statuses).map(json_row).collect::<Vec<_>>()}),
        || table(&header[..header.len() - usize::from(!args.status)], boards.iter().zip(&statuses).map(table_row)),
    );
    Ok(0)
}

fn status(access: &Access, args: &Args, ctx: &TaskContext) -> Status {
    let holder = match access.transport.place() {
        _ if !args.status => return Status::NotAsked,
        Some(place) => place.holder(ctx),
        None => match access.reach(ctx) {
            Ok(session) => session.holder(ctx),
            Err(failed) => return Status::Unreachable { message: failed.error.message, reason: failed.reason },
        },
    };
    match holder {
        Ok(holder) => holder.map_or(Status::Free, Status::Held),
        Err(error) => Status::Unreachable { message: error.message.clone(), reason: error.message },
    }
}

fn json_row((access, status): (&Access, &Status)) -> Value {
    let (status, detail) = match status {
        Status::NotAsked => (None, None),
        Status::Free => (Some("free"), None),
        Status::Held(holder) => (Some("held"), Some(holder)),
        Status::Unreachable { message, .. } => (Some("unreachable"), Some(message)),
    };
    json!({
        "name": access.name, "type": access.board.board_type.as_deref(), "labels": access.board.labels,
        "address": access.transport.address(), "power": access.has_power(), "console": access.board.console.is_some(),
        "status": status, "detail": detail,
    })
}

fn table_row((access, status): (&Access, &Status)) -> Vec<String> {
    let equipment = [("power", access.has_power()), ("console", access.board.console.is_some())];
    let equipment: Vec<&str> = equipment.iter().filter(|(_, has)| *has).map(|(name, _)| *name).collect();
    let board_type = access.board.board_type.as_deref().cloned().unwrap_or_default();
    let labels = access.board.labels.join(",");
    let mut cells = vec![access.name.clone(), board_type, labels, access.transport.address(), equipment.join(",")];
    match status {
        Status::NotAsked => {}
        Status::Free => cells.push("free".to_owned()),
        Status::Held(holder) => cells.push(format!("held by {holder}")),
        Status::Unreachable { reason, .. } => cells.push(format!("unreachable: {reason}")),
    }
    cells.into_iter().map(|cell| if cell.is_empty() { "-".to_owned() } else { cell }).collect()
}

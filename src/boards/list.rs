//! `boardrig boards list`.

use crate::context::{Context, table};
use boardrig_board::Access;
use boardrig_core::{Result, TaskContext};
use serde_json::json;

#[derive(clap::Args, Default)]
pub struct Args {
    /// Also connect to each, and say whether it is free, held or unreachable
    #[arg(long)]
    status: bool,
}

/// A word, and what goes with it.
fn status(access: &Access, ctx: &TaskContext) -> (&'static str, Option<String>) {
    match access.place_holder(ctx).unwrap_or_else(|| access.connect(ctx)?.holder(ctx)) {
        Ok(None) => ("free", None),
        Ok(Some(holder)) => ("held", Some(holder)),
        Err(error) => ("unreachable", Some(error.message)),
    }
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let (project, ctx) = (context.project()?, context.ctx());
    let boards = super::farm(&project)?;
    let states = super::side_by_side(&boards, |access| args.status.then(|| status(access, &ctx)));
    ctx.cancel.check()?;
    let type_of = |access: &Access| access.board.board_type.as_ref().map(|name| name.value.clone());
    let row = |(access, state): (&Access, &Option<(&str, Option<String>)>)| {
        json!({
            "name": access.name, "type": type_of(access), "labels": access.board.labels, "address": access.address(),
            "power": access.has_power(), "console": access.board.console.is_some(),
            "status": state.as_ref().map(|state| state.0), "detail": state.as_ref().and_then(|state| state.1.as_ref()),
        })
    };
    let line = |(access, state): (&Access, &Option<(&str, Option<String>)>)| {
        let has = [("power", access.has_power()), ("console", access.board.console.is_some())];
        let has: Vec<&str> = has.iter().filter(|(_, has)| *has).map(|(what, _)| *what).collect();
        let state = state.iter().map(|(word, detail)| match detail {
            Some(holder) if *word == "held" => format!("held by {holder}"),
            Some(cause) => format!("{word}: {}", cause.split_once(": ").map_or(cause.as_str(), |parts| parts.1)),
            None => (*word).to_owned(),
        });
        let cells = [
            access.name.clone(),
            type_of(access).unwrap_or_default(),
            access.board.labels.join(","),
            access.address(),
            has.join(","),
        ];
        cells.into_iter().chain(state).map(|cell| if cell.is_empty() { "-".to_owned() } else { cell }).collect()
    };
    let header = ["board", "type", "labels", "address", "has", "status"];
    context.output(
        || json!({"boards": boards.iter().zip(&states).map(row).collect::<Vec<_>>()}),
        || table(&header[..header.len() - usize::from(!args.status)], boards.iter().zip(&states).map(line)),
    );
    Ok(0)
}

//! `boardrig boards disable` and `enable`: takes boards out of the farm, and puts them back. No board is reached.

use crate::Context;
use boardrig_board::{Disabled, DisabledBoards};
use boardrig_core::Result;
use boardrig_recipe::units::Date;
use serde_json::json;

pub fn disable(names: &[String], reason: &str, context: &Context) -> Result<u8> {
    let project = context.project()?;
    let mut disabled = DisabledBoards::load(&project.root)?;
    let mut lines = Vec::new();
    for name in names {
        let name = super::find(&project, name)?.name;
        let since = disabled.boards.get(&name).map_or(Date::today().0, |earlier| earlier.since);
        disabled.boards.insert(name.clone(), Disabled { since, reason: reason.to_owned() });
        lines.extend(disabled.why(&name));
    }
    save(disabled, lines, context)
}

pub fn enable(names: &[String], context: &Context) -> Result<u8> {
    let mut disabled = DisabledBoards::load(&context.root()?)?;
    let mut lines = Vec::new();
    for name in names {
        let name = name.strip_prefix("board/").unwrap_or(name);
        // A board whose recipe is gone can still be taken off the list.
        let Some(Disabled { since, reason }) = disabled.boards.remove(name) else {
            super::find(&context.project()?, name)?;
            lines.push(
                disabled.why(name).map_or(format!("board {name} was not out"), |why| format!("{why}; enable it whole")),
            );
            continue;
        };
        lines.push(format!("board {name} is back in the farm; it was out since {since}: {reason}"));
    }
    save(disabled, lines, context)
}

fn save(disabled: DisabledBoards, lines: Vec<String>, context: &Context) -> Result<u8> {
    let document = json!({"path": DisabledBoards::FILE, "disabled": disabled.boards});
    disabled.save(&context.root()?)?;
    context
        .output(|| document, || format!("{}\ncommit {}, so that CI knows too", lines.join("\n"), DisabledBoards::FILE));
    Ok(0)
}

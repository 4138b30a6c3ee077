//! What has to be undone on a board, written there before the change is made.
//!
//! The journal is a shell script, so the board runs it by itself when a lease ends, even if boardrig is dead by then.
//! After a power cut, whoever leases the board next runs it first.

use super::sections::code;
use crate::{Command, Session};
use boardrig_core::text::shell_word;
use boardrig_core::{Result, TaskContext};
use std::time::Duration;

const HEADER: &str = "# boardrig journal, format 1\n";
/// For a `setup` or `teardown` that no `timeout` covers.
pub const SCRIPT_TIMEOUT: Duration = Duration::from_secs(600);

/// In the order of undoing.
#[derive(Clone, Copy)]
pub enum Part {
    Benchmark = 1,
    Settings,
    BoardType,
    Modules,
}

fn path(session: &Session, part: Part) -> String {
    format!("{}.{}", session.undo_file(), part as u8)
}

pub fn write(session: &Session, part: Part, script: &str, ctx: &TaskContext) -> Result<()> {
    let store = |path: &str, script: &str| {
        let (path, script) = (shell_word(path), shell_word(&format!("{HEADER}{script}")));
        format!("printf %s {script} >{path}.new\nsync {path}.new 2>/dev/null || :\nmv {path}.new {path}\n")
    };
    let files = store(&session.undo_file(), &code(include_str!("sh/undo.sh"))) + &store(&path(session, part), script);
    let script = format!("umask 077\n{files}sync {} 2>/dev/null || :", shell_word(session.workdir()));
    session.ask(&script, ctx).map(drop).map_err(|error| error.during("cannot journal a change"))
}

/// Journals a `teardown`, whose environment must hold no secret. It is tried once: no retry would mend it.
pub fn write_teardown(session: &Session, part: Part, teardown: &Command, ctx: &TaskContext) -> Result<()> {
    let dir = shell_word(teardown.dir.as_deref().unwrap_or("/"));
    let env: String =
        teardown.env.iter().map(|(name, value)| format!("export {name}={}\n", shell_word(value))).collect();
    let (shell, script, seconds) =
        (teardown.shell.command().join(" "), shell_word(&teardown.script), teardown.timeout.as_secs() + 1);
    let limit = format!("limit=; timeout 9 true 2>/dev/null && limit='timeout {seconds}'");
    let script =
        format!("{env}{limit}\nmkdir -p {dir} && cd {dir} && $limit {shell} -c {script} || echo '{FAILED_TEARDOWN}'\n");
    write(session, part, &script, ctx)
}

const FAILED_TEARDOWN: &str = "the teardown script failed";

pub fn forget(session: &Session, part: Part, ctx: &TaskContext) -> Result<()> {
    session.ask(&format!("rm -f {}", shell_word(&path(session, part))), ctx).map(drop)
}

/// Undoes whatever the journal holds, and says whether it held anything.
pub fn undo(session: &Session, ctx: &TaskContext) -> Result<bool> {
    let file = shell_word(&session.undo_file());
    let script = format!("[ -f {file} ] || exit 99\nsh {file} || exit 1\nrm -f {file}");
    let output = session.run(&Command::new(script, SCRIPT_TIMEOUT * 2), &ctx.uncancellable())?;
    let said = boardrig_core::text::plain(&output.text.unwrap_or_default());
    if let Some((before, _)) = said.split_once(FAILED_TEARDOWN) {
        let last = before.lines().last().map(|line| format!(": {line}")).unwrap_or_default();
        ctx.warn(format!("on board {}, {FAILED_TEARDOWN}{last}", session.name()));
    }
    match output.status {
        0 => Ok(true),
        99 => Ok(false),
        _ => {
            let cause = said.lines().last().unwrap_or("its journal fails");
            Err(boardrig_core::Error::lab(format!("board {} cannot be put back as it was: {cause}", session.name()))
                .help(format!("put that right by hand, or remove {} on the board", path(session, Part::Settings))))
        }
    }
}

//! What has to be undone on a board, written there before the change is made.
//!
//! The journal is a shell script, so the board runs it by itself when a lease ends, even if boardrig is dead by then.
//! After a power cut, whoever leases the board next runs it first.

use super::sections::code;
use crate::{Command, Session};
use boardrig_core::text::{self, shell_word};
use boardrig_core::{Error, Result, TaskContext};
use std::sync::Arc;
use std::time::Duration;

const HEADER: &str = "# boardrig journal, format 1\n";
/// What the journal prints when a `teardown` fails.
const FAILED_TEARDOWN: &str = "the teardown script failed";
/// For a `setup` or `teardown` that no `timeout` covers.
pub const SCRIPT_TIMEOUT: Duration = Duration::from_secs(600);

/// One file of the journal, in the order of undoing.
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

/// The journal of one lease.
pub struct Journal {
    session: Arc<Session>,
    /// Whether the board would be left changed if it vanished now.
    is_written: bool,
}

impl Journal {
    pub fn new(session: Arc<Session>) -> Journal {
        Journal { session, is_written: false }
    }

    /// Stores the script that undoes a change, in place of that part's earlier one.
    pub fn write(&mut self, part: Part, script: &str, ctx: &TaskContext) -> Result<()> {
        self.is_written = true;
        let session = &self.session;
        let files =
            store(&session.undo_file(), &code(include_str!("sh/undo.sh"))) + &store(&path(session, part), script);
        let script = format!("umask 077\n{files}sync {} 2>/dev/null || :", shell_word(session.workdir()));
        session.ask(&script, ctx).map(drop).map_err(|error| error.during("cannot journal a change"))
    }

    /// Journals a `teardown`, whose environment must hold no secret. It is tried once: no retry would mend it.
    pub fn write_teardown(&mut self, part: Part, teardown: &Command, ctx: &TaskContext) -> Result<()> {
        let dir = shell_word(teardown.dir.as_deref().unwrap_or("/"));
        let env: String =
            teardown.env.iter().map(|(name, value)| format!("export {name}={}\n", shell_word(value))).collect();
        let limit = format!("limit=; timeout 9 true 2>/dev/null && limit='timeout {}'", teardown.timeout.as_secs() + 1);
        let run = format!("{} -c {}", teardown.shell.command().join(" "), shell_word(&teardown.script));
        let script = format!("{env}{limit}\nmkdir -p {dir} && cd {dir} && $limit {run} || echo '{FAILED_TEARDOWN}'\n");
        self.write(part, &script, ctx)
    }

    /// Removes a part that has been undone in another way.
    pub fn forget(&self, part: Part, ctx: &TaskContext) -> Result<()> {
        self.session.ask(&format!("rm -f {}", shell_word(&path(&self.session, part))), ctx).map(drop)
    }

    /// Undoes one part now. Unlike at the end of a lease, a `teardown` that fails is an error.
    pub fn undo_part(&self, part: Part, ctx: &TaskContext) -> Result<()> {
        let file = shell_word(&path(&self.session, part));
        let script = format!("[ -f {file} ] || exit 0\nsh {file} || exit 1\nrm -f {file}");
        let output = self.session.run(&Command::new(script, SCRIPT_TIMEOUT * 2), &ctx.uncancellable())?;
        let said = text::plain(&output.text?);
        if output.status == 0 && !said.contains(FAILED_TEARDOWN) {
            return Ok(());
        }
        Err(Error::lab(said.lines().last().unwrap_or("its journal fails")))
    }

    /// Undoes what this lease has changed.
    pub fn close(&self, ctx: &TaskContext) -> Result<()> {
        if self.is_written { undo(&self.session, ctx).map(drop) } else { Ok(()) }
    }
}

/// The shell lines that replace a file, such that a power cut leaves the old one or the new.
fn store(path: &str, script: &str) -> String {
    let path = shell_word(path);
    let script = shell_word(&format!("{HEADER}{script}"));
    format!("printf %s {script} >{path}.new\nsync {path}.new 2>/dev/null || :\nmv {path}.new {path}\n")
}

/// Undoes whatever the journal holds, and says whether it held anything.
pub fn undo(session: &Session, ctx: &TaskContext) -> Result<bool> {
    let file = shell_word(&session.undo_file());
    let script = format!("[ -f {file} ] || exit 99\nsh {file} || exit 1\nrm -f {file}");
    let output = session.run(&Command::new(script, SCRIPT_TIMEOUT * 2), &ctx.uncancellable())?;
    let said = text::plain(&output.text.unwrap_or_default());
    if let Some((before, _)) = said.split_once(FAILED_TEARDOWN) {
        let last = before.lines().last().map(|line| format!(": {line}")).unwrap_or_default();
        ctx.warn(format!("on board {}, {FAILED_TEARDOWN}{last}", session.name()));
    }
    match output.status {
        0 => Ok(true),
        99 => Ok(false),
        _ => {
            let cause = said.lines().last().unwrap_or("its journal fails");
            Err(Error::lab(format!("board {} cannot be put back as it was: {cause}", session.name()))
                .help(format!("put that right by hand, or remove {} on the board", path(session, Part::Settings))))
        }
    }
}

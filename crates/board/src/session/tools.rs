//! The programs that boardrig's own scripts need on a board.
//!
//! They are those that BusyBox has as Yocto builds it, and toybox too, and only the options that both have are used. So
//! there is no `awk`, `tr`, `dd`, `xargs`, `head -c` or `stat` in any script for a board, and no `command`.

use super::Session;
use boardrig_core::{Error, Result, TaskContext, text};

/// A board that lacks one of these is refused when its lease is taken.
pub const REQUIRED_TOOLS: &[&str] = &[
    "cat",
    "chmod",
    "cp",
    "df",
    "du",
    "env",
    "find",
    "grep",
    "head",
    "ls",
    "mkdir",
    "mv",
    "printf",
    "rm",
    "sed",
    "sha256sum",
    "sleep",
    "sort",
    "tail",
    "tar",
    "touch",
    "uname",
];

/// Shell lines that set `missing` to those of the required tools that are not there. They start no program.
pub(super) fn find_missing() -> String {
    let tools = REQUIRED_TOOLS.join(" ");
    format!("missing=\nfor tool in {tools}; do type $tool >/dev/null 2>&1 || missing=\"$missing $tool\"; done\n")
}

/// The error for a board that lacks these tools, which blanks separate.
pub fn lacking(board: &str, missing: &str) -> Error {
    let tools = text::list(missing.split_whitespace().map(|tool| format!("`{tool}`")));
    Error::lab(format!("board {board} has no {tools}"))
        .help("add what is missing to the board's image, or to the login's PATH; BusyBox and toybox have them all")
}

impl Session {
    /// Those of the [`REQUIRED_TOOLS`] that the board lacks. This needs no lease.
    pub fn missing_tools(&self, ctx: &TaskContext) -> Result<Vec<String>> {
        // The shell's prelude may have defined a `printf`, which needs the program behind it.
        let answer = self.ask(&format!("unset -f printf\n{}echo \"$missing\"", find_missing()), ctx)?;
        Ok(answer.split_whitespace().map(str::to_owned).collect())
    }
}

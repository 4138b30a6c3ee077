//! Output in named parts, so that one round trip can answer many questions.
//!
//! A script starts each part with `section NAME`, and `Sections` cuts the output at those headers.

use crate::Session;
use boardrig_core::text::shell_word;
use boardrig_core::{Result, TaskContext};
use std::sync::LazyLock;

/// Starts a header line. It is random, so that no tool prints it.
static MARK: LazyLock<String> = LazyLock::new(|| format!("@{:016x}", fastrand::u64(..)));

/// A part stops growing at this length, and a line that has no end yet is passed on.
pub const MAX_LENGTH: usize = 1 << 20;

/// Defines the shell function `section NAME`.
pub fn prelude() -> String {
    format!("mark={}\n{}", *MARK, code(include_str!("sh/section.sh")))
}

/// Runs a script that prints parts, and goes on past any command that fails.
pub fn ask(session: &Session, script: &str, ctx: &TaskContext) -> Result<Sections> {
    if script.is_empty() {
        return Ok(Sections::default());
    }
    Ok(Sections::of(session.ask(&format!("set +e\n{}{script}section end", prelude()), ctx)?.as_bytes()))
}

/// A shell file without its comments, which a board need not read.
pub fn code(file: &str) -> String {
    file.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')).collect()
}

/// A path as shell words, in which only `*` is special.
pub fn pattern(path: &str) -> String {
    path.split('*').map(shell_word).collect::<Vec<_>>().join("*")
}

/// Each part's header and its exact text.
#[derive(Debug, Default)]
pub struct Sections(pub Vec<(String, String)>);

impl Sections {
    /// Cuts a whole output.
    pub fn of(output: &[u8]) -> Sections {
        let mut sections = Sections::default();
        for line in output.split_inclusive(|byte| *byte == b'\n') {
            sections.push(line);
        }
        sections
    }

    /// Adds one line, with its line break.
    pub fn push(&mut self, line: &[u8]) {
        match (line.strip_prefix(MARK.as_bytes()), self.0.last_mut()) {
            (Some(name), last) => {
                // The line break in front of a header belongs to the header.
                last.and_then(|(_, text)| text.pop());
                self.0.push((String::from_utf8_lossy(name).trim().to_owned(), String::new()));
            }
            (None, Some((_, text))) if text.len() < MAX_LENGTH => text.push_str(&String::from_utf8_lossy(line)),
            _ => {}
        }
    }

    /// The trimmed text of the first part with that header.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, text)| text.trim())
    }

    /// The parts whose header is `KIND REST`, as the rest and the text.
    pub fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(move |(name, text)| Some((name.strip_prefix(kind)?.strip_prefix(' ')?, text.as_str())))
    }
}

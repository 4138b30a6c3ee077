//! Output in named parts, so that one round trip can answer many questions.

use boardrig_core::text::shell_word;
use std::sync::LazyLock;

/// Starts a header line. It is random, so that no tool prints it.
static MARK: LazyLock<String> = LazyLock::new(|| format!("@{:016x}", fastrand::u64(..)));

/// A line that has no end yet is passed on at this length.
const LONGEST_LINE: usize = 1 << 20;

/// Defines the shell function `section NAME`.
pub fn prelude() -> String {
    format!("mark={}\n{}", *MARK, code(include_str!("sh/section.sh")))
}

/// A shell file without its comments, which a board need not read.
pub fn code(file: &str) -> String {
    file.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')).collect()
}

/// A path as shell words, in which only `*` is special.
pub fn pattern(path: &str) -> String {
    path.split('*').map(shell_word).collect::<Vec<_>>().join("*")
}

fn header(line: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(line.strip_prefix(MARK.as_bytes())?).trim().to_owned())
}

/// Each part's header and its exact text.
#[derive(Debug, Default)]
pub struct Sections(pub Vec<(String, String)>);

impl Sections {
    pub fn of(output: &[u8]) -> Sections {
        let mut sections = Sections::default();
        output.split_inclusive(|byte| *byte == b'\n').for_each(|line| sections.push(line));
        sections
    }

    pub fn push(&mut self, line: &[u8]) {
        match (header(line), self.0.last_mut()) {
            (Some(name), last) => {
                // The line break in front of a header belongs to the header.
                last.and_then(|(_, text)| text.pop());
                self.0.push((name, String::new()));
            }
            (None, Some((_, text))) if text.len() < LONGEST_LINE => text.push_str(&String::from_utf8_lossy(line)),
            _ => {}
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, text)| text.trim())
    }

    /// The parts whose header is `KIND REST`, as the rest and the text.
    pub fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(move |(name, text)| Some((name.strip_prefix(kind)?.strip_prefix(' ')?, text.as_str())))
    }
}

/// Cuts a stream into lines.
#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    pub fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(&[u8])) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.0.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.0.len() > LONGEST_LINE {
                each(&self.0);
                self.0.clear();
            }
        }
    }
}

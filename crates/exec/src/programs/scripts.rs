//! Finds the shell scripts and makefiles among a step's inputs, and the wrappers among programs.

use super::tokens::program_words;
use boardrig_store::{Entry, Files};
use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

/// A larger script is a program in its own right, not a wrapper around others.
pub const MAX_WRAPPER: u64 = 64 << 10;
/// In an input with more files, such as a dataset, only those that look like programs are opened.
const MAX_OPENED: usize = 1000;

/// The scripts in one input.
#[derive(Default)]
pub struct InputScripts {
    pub(super) scripts: Vec<InputScript>,
    /// Of all of them.
    pub(super) words: BTreeSet<String>,
}

pub(super) struct InputScript {
    /// Without its folder.
    pub name: String,
    pub text: String,
    pub is_makefile: bool,
}

impl InputScripts {
    /// Reads those of the files that may be scripts.
    pub fn of(files: &Files) -> InputScripts {
        let mut found = InputScripts::default();
        for (path, item) in &files.0 {
            let Entry::File { size: size @ 1.., executable, .. } = item.entry else { continue };
            let name = path.rsplit('/').next().unwrap_or(path);
            let lowercase = name.to_lowercase();
            let is_makefile =
                lowercase.ends_with("makefile") || lowercase.starts_with("makefile.") || name.ends_with(".mk");
            let is_named_as_script = is_makefile || name.ends_with(".sh") || name.ends_with(".bash");
            let text = if is_named_as_script && size <= MAX_WRAPPER {
                std::fs::read(&item.from).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            } else if executable || !name.contains('.') || files.0.len() <= MAX_OPENED {
                read_wrapper(&item.from)
            } else {
                None
            };
            if let Some(text) = text {
                found.words.extend(program_words(&text).map(String::from));
                found.scripts.push(InputScript { name: name.to_owned(), text, is_makefile });
            }
        }
        found
    }
}

/// The `wrapper_text` of a file that starts with `#!`.
pub fn read_wrapper(path: &Path) -> Option<String> {
    let mut file = std::fs::File::open(path).ok()?;
    let mut start = vec![0; 2];
    file.read_exact(&mut start).ok()?;
    if start != b"#!" {
        return None;
    }
    file.take(MAX_WRAPPER).read_to_end(&mut start).ok()?;
    Some(wrapper_text(&String::from_utf8_lossy(&start)).to_owned())
}

/// The part of a script's start that names other programs: all of a short shell script, or else its `#!` line.
pub fn wrapper_text(start: &str) -> &str {
    let interpreter = start.lines().next().unwrap_or_default();
    let is_shell = interpreter.split_whitespace().any(|word| word.ends_with("sh"));
    if is_shell && (start.len() as u64) < MAX_WRAPPER { start } else { interpreter }
}

//! The boards that are out of the farm, in `boards/disabled.json`.
//!
//! It is a file of the project, since a broken board cannot say so itself, and every machine that runs must know.

use crate::Access;
use boardrig_core::{Context, Error, Result, fs};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

const FORMAT: u64 = 1;

/// The file's contents.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DisabledBoards {
    format: u64,
    /// By the name of a board, or of one of a labgrid board's places.
    pub boards: BTreeMap<String, Disabled>,
}

/// Why and since when a board is out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disabled {
    pub since: jiff::civil::Date,
    pub reason: String,
}

impl DisabledBoards {
    /// From the project's root.
    pub const FILE: &str = "boards/disabled.json";

    /// Without the file, every board is in the farm.
    pub fn load(root: &Path) -> Result<DisabledBoards> {
        let damaged = |cause: &dyn std::fmt::Display| {
            let error = Error::usage(format!("cannot read {}: {cause}", Self::FILE));
            error.help("restore it from git, or delete it to put every board back")
        };
        let text = match std::fs::read_to_string(root.join(Self::FILE)) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(DisabledBoards::default()),
            read => read.map_err(|cause| damaged(&cause))?,
        };
        let file: DisabledBoards =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause| damaged(&cause))?;
        if file.format > FORMAT {
            let error =
                Error::usage(format!("{} has format {}, and this boardrig reads {FORMAT}", Self::FILE, file.format));
            return Err(error.help("upgrade boardrig"));
        }
        Ok(file)
    }

    /// Writes the file, or removes it if no board is out.
    pub fn save(mut self, root: &Path) -> Result<()> {
        let path = root.join(Self::FILE);
        if self.boards.is_empty() {
            return fs::remove(&path).context(|| format!("cannot remove {}", Self::FILE));
        }
        self.format = FORMAT;
        fs::write_atomic(&path, format!("{:#}\n", serde_json::json!(self)))
    }

    /// The sentence that says so, if this board or place is out.
    pub fn why(&self, name: &str) -> Option<String> {
        let Disabled { since, reason } = self.boards.get(name).or(self.boards.get(Access::recipe_name(name)))?;
        Some(format!("board {name} is out of the farm since {since}: {reason}"))
    }
}

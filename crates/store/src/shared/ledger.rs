//! What this checkout has already sent to a bucket or taken from it, so that a run with nothing to do asks nothing.
//!
//! It is one name a line. Losing a line only costs a request.

use boardrig_core::{fs, locked};
use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;

/// The names of the objects that are known to be in the bucket.
pub struct Ledger {
    path: PathBuf,
    names: Mutex<HashSet<String>>,
}

impl Ledger {
    /// A file that cannot be read counts as empty.
    pub fn open(path: PathBuf) -> Ledger {
        let names = std::fs::read_to_string(&path).unwrap_or_default().lines().map(str::to_owned).collect();
        Ledger { path, names: Mutex::new(names) }
    }

    /// Whether the object has been sent or taken.
    pub fn has(&self, name: &str) -> bool {
        locked(&self.names).contains(name)
    }

    /// Notes that the object has been sent or taken.
    pub fn add(&self, name: &str) {
        if locked(&self.names).insert(name.to_owned()) {
            let file =
                fs::with_parents(&self.path, || std::fs::File::options().create(true).append(true).open(&self.path));
            let _ = file.and_then(|mut file| file.write_all(format!("{name}\n").as_bytes()));
        }
    }
}

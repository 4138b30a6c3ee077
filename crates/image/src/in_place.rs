//! Large inputs that are read where they are, and the proof that they did not change meanwhile.
//!
//! A base of several GiB is too large to copy or hash once more. The store knows the stamp that the file had when it was
//! hashed, so a file that still has it at the end of the build was the same throughout.

use super::content::Slice;
use boardrig_core::{Cancel, Context, Error, Result};
use boardrig_store::{Item, Store, stamp};
use std::fs::{File, Metadata};
use std::sync::{Arc, Mutex};

/// The inputs that one build reads in place.
#[derive(Default)]
pub struct InPlace(Mutex<Vec<Opened>>);

struct Opened {
    item: Item,
    file: Arc<File>,
    at_opening: Metadata,
}

impl InPlace {
    /// The bytes of an input, which `file` has open. They count only once `check` has passed.
    pub fn add(&self, item: &Item, file: File) -> Result<Slice> {
        let at_opening = file.metadata().context(|| format!("cannot read {}", item.from.display()))?;
        let slice = Slice { file: Arc::new(file), start: 0, len: at_opening.len() };
        let opened = Opened { item: item.clone(), file: slice.file.clone(), at_opening };
        self.0.lock().expect("nothing panics with the lock").push(opened);
        Ok(slice)
    }

    /// Fails unless every input has had the content in the cache key since it was opened.
    pub fn check(&self, store: &Store, cancel: &Cancel) -> Result<()> {
        let all = std::mem::take(&mut *self.0.lock().expect("nothing panics with the lock"));
        for opened in all {
            if !opened.is_vouched_for(store) {
                opened.item.write_to(std::io::sink(), cancel)?;
            }
            if !opened.is_unchanged() {
                let message = format!("{} changed while boardrig was reading it", opened.item.from.display());
                return Err(Error::failed(message).help("run again"));
            }
        }
        Ok(())
    }
}

impl Opened {
    /// Whether the store knows the file's hash without reading it.
    fn is_vouched_for(&self, store: &Store) -> bool {
        let Some(sha256) = self.item.entry.sha256() else { return false };
        if self.item.from == store.blobs.path(&sha256) {
            return store.blobs.holds(&sha256, self.item.entry.size());
        }
        store.index.known_digest(&self.item.from, &self.at_opening) == Some(sha256)
    }

    /// Whether the open file is untouched, and is still the one that the path names.
    fn is_unchanged(&self) -> bool {
        let before = stamp(&self.at_opening);
        let is_same = [self.file.metadata(), self.item.from.metadata()]
            .iter()
            .all(|now| now.as_ref().is_ok_and(|now| stamp(now) == before));
        is_same && self.at_opening.len() == self.item.entry.size()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_before_or_after_opening_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let cancel = Cancel::default();
        let path = dir.path().join("base.img");
        for (before, after) in [(false, false), (true, false), (false, true)] {
            std::fs::write(&path, "old").unwrap();
            // Only a file that is at rest has its stamp remembered.
            std::thread::sleep(std::time::Duration::from_millis(30));
            let files = boardrig_store::scan(&path, Some(&store.index), &cancel).unwrap();
            if before {
                std::fs::write(&path, "new").unwrap();
            }
            let inputs = InPlace::default();
            inputs.add(&files.0["base.img"], File::open(&path).unwrap()).unwrap();
            if after {
                std::fs::write(&path, "new").unwrap();
            }
            assert_eq!(inputs.check(&store, &cancel).is_err(), before || after);
        }
    }
}

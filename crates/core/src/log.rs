//! A task's log: bounded in size, with secrets masked before anything reaches the disk.
//!
//! What a parser reads is kept apart, unmasked and in memory alone.

use super::mask::Masker;
use super::{Context, Error, Result, fs, locked, text};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

const TAIL: usize = 16 << 10;

/// One task's output. Clones write to the same log.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    path: Option<PathBuf>,
    /// Opened at the first write: most small steps print nothing.
    file: Option<File>,
    masker: Masker,
    /// The output since `record`, as it was printed. It stops growing past the limit.
    recorded: Option<Vec<u8>>,
    /// The end of the output so far, held back because a secret may continue in the next write.
    pending: Vec<u8>,
    /// How many of those bytes the last mask already stands for.
    covered: usize,
    tail: Vec<u8>,
    size: usize,
    failure: Option<Error>,
}

impl Log {
    /// Past this size only the end of the output is kept.
    pub const LIMIT: usize = 32 << 20;

    /// The error for output that is over the limit and has to be parsed.
    pub fn too_long() -> Error {
        Error::failed(format!("the output is over {} MiB, too long to parse", Log::LIMIT >> 20))
            .help("make the tool print less, or send its progress output to /dev/null")
    }

    /// A log that replaces the file at `path`. The default log keeps only its tail, in memory.
    pub fn to_file(path: PathBuf) -> Self {
        let log = Log::default();
        locked(&log.0).path = Some(path);
        log
    }

    /// An empty log without a file, which masks the same secrets.
    pub fn sibling(&self) -> Self {
        let log = Log::default();
        locked(&log.0).masker = locked(&self.0).masker.clone();
        log
    }

    /// Masks this value from now on, and each line of it.
    pub fn hide(&self, secret: &str) {
        locked(&self.0).masker.hide(secret);
    }

    /// The text with this log's secrets masked, for messages and stored results. Mask first, and cut afterwards.
    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    /// A part of the text, masked also where it holds only a piece of a secret.
    pub fn mask_range(&self, text: &str, range: std::ops::Range<usize>) -> String {
        String::from_utf8_lossy(&locked(&self.0).masker.mask_range(text.as_bytes(), range)).into_owned()
    }

    /// The same as `mask`, for bytes that need not be text.
    pub fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        locked(&self.0).masker.mask(bytes)
    }

    /// Keeps all that is written from now on for `recorded`.
    pub fn record(&self) {
        locked(&self.0).recorded = Some(Vec::new());
    }

    /// Adds output. A failure to write the file shows when `recorded` is called.
    pub fn write(&self, bytes: &[u8]) {
        let mut state = locked(&self.0);
        if let Some(recorded) = &mut state.recorded {
            recorded.extend_from_slice(&bytes[..bytes.len().min(Log::LIMIT + 1 - recorded.len())]);
        }
        state.pending.extend_from_slice(bytes);
        let held = state.masker.lookahead();
        state.release(held);
    }

    /// Adds a line of boardrig's own.
    pub fn line(&self, line: impl AsRef<str>) {
        self.write(format!("{}\n", line.as_ref()).as_bytes());
    }

    /// Writes on at the end of the file, which an earlier attempt of the same task has left.
    pub fn keep_earlier(&self) {
        let mut state = locked(&self.0);
        state.file = state.path.as_ref().and_then(|path| File::options().append(true).open(path).ok());
    }

    /// Removes the log of the task's previous execution. Call it when the task really starts to work.
    pub fn restart(&self) {
        let mut state = locked(&self.0);
        if let (Some(path), None) = (&state.path, &state.file) {
            let _ = std::fs::remove_file(path);
        }
        state.tail.clear();
    }

    /// Forgets all that has been written, for work that starts over.
    pub fn discard(&self) {
        let mut state = locked(&self.0);
        state.file = None;
        state.size = 0;
        state.failure = None;
        state.pending.clear();
        state.covered = 0;
        state.recorded = state.recorded.as_ref().map(|_| Vec::new());
        drop(state);
        self.restart();
    }

    /// Notes that some output never arrived, so that no parser takes the rest for all of it.
    pub fn mark_gap(&self, cause: Error) {
        let mut state = locked(&self.0);
        state.release(0);
        state.failure.get_or_insert(cause);
    }

    /// The last lines, as plain text.
    pub fn tail(&self, lines: usize) -> Vec<String> {
        let mut state = locked(&self.0);
        state.release(0);
        // Colour codes may have kept the pieces of a secret apart.
        let text = state.masker.mask(text::plain(&state.tail).as_bytes());
        let text = String::from_utf8_lossy(&text);
        let all: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        all[all.len().saturating_sub(lines)..].iter().map(|line| line.chars().take(400).collect()).collect()
    }

    /// Hands over the unmasked output, for a parser. A log with a gap is an error, since a failure may hide in the gap.
    pub fn recorded(&self) -> Result<Vec<u8>> {
        let mut state = locked(&self.0);
        let recorded = state.recorded.take().unwrap_or_default();
        if let Some(failure) = &state.failure {
            return Err(failure.clone());
        }
        if recorded.len() > Log::LIMIT { Err(Log::too_long()) } else { Ok(recorded) }
    }
}

impl State {
    /// Masks and stores the pending bytes, except for the last `held`.
    fn release(&mut self, held: usize) {
        let ready = self.pending.len().saturating_sub(held);
        let (masked, covered) = self.masker.mask_part(&self.pending, self.covered, ready);
        self.covered = covered;
        self.pending.drain(..ready);
        if !masked.is_empty() {
            self.store(&masked);
        }
    }

    fn store(&mut self, bytes: &[u8]) {
        self.append(&bytes[..bytes.len().min(Log::LIMIT.saturating_sub(self.size))]);
        self.size += bytes.len();
        self.tail.extend_from_slice(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
    }

    fn append(&mut self, bytes: &[u8]) {
        if let (Some(path), None) = (&self.path, &self.failure) {
            let written = open_once(&mut self.file, path).and_then(|file| file.write_all(bytes));
            self.failure = written.context(|| format!("cannot write {}", path.display())).err();
        }
    }
}

fn open_once<'a>(file: &'a mut Option<File>, path: &Path) -> std::io::Result<&'a mut File> {
    if let Some(file) = file {
        return Ok(file);
    }
    // A new file, never a truncated one: another run may be writing the old.
    let _ = std::fs::remove_file(path);
    Ok(file.insert(fs::with_parents(path, || File::options().append(true).create(true).open(path))?))
}

impl Drop for State {
    fn drop(&mut self) {
        self.release(0);
        if self.size > Log::LIMIT {
            let mut ending = format!("\n[{} bytes in all; the last ones follow]\n", self.size).into_bytes();
            ending.append(&mut self.tail);
            self.append(&ending);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_however_the_writes_split_it() {
        let output = b"token=hunter2-secret; again hunter2-secret\n";
        for size in 1..output.len() {
            let log = Log::default();
            log.hide("hunter2-secret\n");
            for chunk in output.chunks(size) {
                log.write(chunk);
            }
            assert_eq!(log.tail(1), ["token=***; again ***"], "writes of {size} bytes");
        }
    }
}

//! A task's log: bounded in size, with secrets masked before anything reaches the disk.

use super::{Context, Error, Result, fs, locked, text};
use aho_corasick::{AhoCorasick, MatchKind};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

const TAIL: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    path: Option<PathBuf>,
    /// Opened at the first write: most small steps print nothing.
    file: Option<File>,
    secrets: Vec<String>,
    masker: Option<AhoCorasick>,
    /// The end of the output so far, held back because a secret may continue in the next write.
    pending: Vec<u8>,
    tail: Vec<u8>,
    size: usize,
    failure: Option<Error>,
}

impl Log {
    /// Past this size only the end of the output is kept.
    pub const LIMIT: usize = 32 << 20;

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

    /// Masks this value from now on, and each line of it.
    pub fn hide(&self, secret: &str) {
        let mut state = locked(&self.0);
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= 4);
        state.secrets.extend(lines.chain([secret.trim()]).filter(|text| !text.is_empty()).map(str::to_owned));
        state.masker = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&state.secrets).ok();
    }

    /// The text with this log's secrets masked, for messages and stored results.
    pub fn mask(&self, text: &str) -> String {
        let state = locked(&self.0);
        match &state.masker {
            Some(masker) => masker.replace_all(text, &vec!["***"; state.secrets.len()]),
            None => text.to_owned(),
        }
    }

    pub fn write(&self, bytes: &[u8]) {
        let mut state = locked(&self.0);
        state.pending.extend_from_slice(bytes);
        let held = state.masker.as_ref().map_or(0, |masker| masker.max_pattern_len() - 1);
        state.release(held);
    }

    pub fn line(&self, line: impl AsRef<str>) {
        self.write(format!("{}\n", line.as_ref()).as_bytes());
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
        (state.file, state.size, state.failure, state.pending) = (None, 0, None, Vec::new());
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
        let text = text::plain(&state.tail);
        let all: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        all[all.len().saturating_sub(lines)..].iter().map(|line| line.chars().take(400).collect()).collect()
    }

    /// Everything written, for a parser. A log with a gap is an error, since a failure may hide in the gap.
    pub fn whole(&self) -> Result<Vec<u8>> {
        use std::os::unix::fs::FileExt;
        let mut state = locked(&self.0);
        state.release(0);
        if let Some(failure) = &state.failure {
            return Err(failure.clone());
        }
        if state.size > Log::LIMIT {
            return Err(Log::too_long());
        }
        let Some(file) = &state.file else { return Ok(state.tail.clone()) };
        let mut bytes = vec![0; state.size];
        file.read_exact_at(&mut bytes, 0).context(|| "cannot read the log back")?;
        Ok(bytes)
    }
}

impl State {
    /// Masks and stores the pending bytes, except for the last `held`.
    fn release(&mut self, held: usize) {
        let mut pending = std::mem::take(&mut self.pending);
        let (mut start, ready) = (0, pending.len().saturating_sub(held));
        let mut masked = Vec::with_capacity(ready);
        for found in self.masker.iter().flat_map(|masker| masker.find_iter(&pending)) {
            if found.start() >= ready {
                break;
            }
            masked.extend_from_slice(&pending[start..found.start()]);
            masked.extend_from_slice(b"***");
            start = found.end();
        }
        let end = ready.max(start);
        masked.extend_from_slice(&pending[start..end]);
        self.pending = pending.split_off(end);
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
        let (Some(path), None) = (&self.path, &self.failure) else { return };
        let mut write = || {
            let file = match &mut self.file {
                Some(file) => file,
                None => {
                    // A new file, never a truncated one: another run may be writing the old.
                    let _ = std::fs::remove_file(path);
                    let open = || File::options().read(true).append(true).create(true).open(path);
                    self.file.insert(fs::with_parents(path, open)?)
                }
            };
            file.write_all(bytes)
        };
        self.failure = write().context(|| format!("cannot write {}", path.display())).err();
    }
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
            output.chunks(size).for_each(|chunk| log.write(chunk));
            assert_eq!(log.tail(1), ["token=***; again ***"], "writes of {size} bytes");
        }
    }
}

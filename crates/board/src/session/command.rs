//! What to run on a board, where its input and output go, and what came of it.

use boardrig_core::{Log, Result, TaskContext};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

/// The timeout of boardrig's own small commands.
pub const INTERNAL_TIMEOUT: Duration = Duration::from_secs(60);

/// A script for a board, and how to run it.
#[derive(Clone, Debug, Default)]
pub struct Command {
    pub script: String,
    pub shell: boardrig_recipe::Shell,
    /// Added to `PATH` and `LC_ALL=C`. The values reach no command line.
    pub env: BTreeMap<String, String>,
    pub dir: Option<String>,
    pub timeout: Duration,
    /// Lets what the script leaves running live until the lease ends.
    pub daemons: bool,
    /// Leaves a cancelled script for the end of the lease to stop, which spares the board one search for processes.
    pub ends_with_lease: bool,
    /// For a script that leaves nothing running: it runs in a copy of the waiting shell, so that no new one has to start.
    pub inline: bool,
    /// Fails a script that succeeds and leaves something at work, which is otherwise killed without a word.
    pub must_finish: bool,
    /// A folder that is fetched afterwards. With `must_finish`, a daemon that works on it fails the script too.
    pub outputs: Option<String>,
}

impl Command {
    /// A script for `sh`, with no variables of its own and every option off.
    pub fn new(script: impl Into<String>, timeout: Duration) -> Command {
        Command { script: script.into(), timeout, ..Command::default() }
    }
}

/// Writes a command's whole input. A flush also passes on its output, and gives `BrokenPipe` once it has ended.
pub type Feed<'a> = &'a mut dyn FnMut(&mut dyn Write) -> Result<()>;

/// Where a command's input comes from, and where its output goes.
pub struct Streams<'a> {
    pub stdin: Option<Feed<'a>>,
    pub stdout: &'a mut dyn Write,
    /// Without one, stderr is merged into stdout on the board.
    pub stderr: Option<&'a mut dyn Write>,
}

/// A command that has ended.
pub struct Output {
    pub status: u8,
    /// Stdout and stderr, merged, unless that was too much to keep.
    pub text: Result<Vec<u8>>,
    /// By this machine's clock, so it includes a round trip.
    pub elapsed: Duration,
}

/// How a command ended, as the rest of a sentence. A shell reports a signal as 128 plus its number.
pub fn describe(status: u8) -> String {
    match signal_hook::low_level::signal_name(i32::from(status) - 128) {
        Some(signal) => format!("was killed by {signal} (status {status})"),
        None => format!("exited with status {status}"),
    }
}

/// Output in memory, up to a limit.
#[derive(Default)]
pub struct Kept<'a> {
    pub bytes: Vec<u8>,
    overflowed: bool,
    ctx: Option<&'a TaskContext>,
}

impl Kept<'_> {
    /// Also writes all of it to the task's log.
    pub(super) fn logging_to(ctx: &TaskContext) -> Kept<'_> {
        Kept { ctx: Some(ctx), ..Kept::default() }
    }

    /// All of the output, or an error if some had to be dropped.
    pub(super) fn whole(self) -> Result<Vec<u8>> {
        if self.overflowed { Err(Log::too_long()) } else { Ok(self.bytes) }
    }

    /// The same, as text.
    pub(super) fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.whole()?).into_owned())
    }
}

impl Write for Kept<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(ctx) = self.ctx {
            ctx.log.write(bytes);
        }
        self.overflowed |= self.bytes.len() + bytes.len() > Log::LIMIT;
        if !self.overflowed {
            self.bytes.extend_from_slice(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

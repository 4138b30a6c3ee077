//! The machine that runs boardrig, as a board.

use super::{Channel, Shell};
use boardrig_core::{Context, Result, TaskContext, locked};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

#[derive(Default)]
pub struct Local(Children);

impl Shell for Local {
    fn open(&self, line: &str, _: &TaskContext) -> Result<Channel> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", line]).current_dir("/").env_remove("SSH_CONNECTION");
        self.0.start(command)
    }
}

/// Processes that serve as channels, kept to be reaped.
#[derive(Default)]
pub(super) struct Children(Mutex<Vec<Child>>);

impl Children {
    pub fn start(&self, mut command: Command) -> Result<Channel> {
        // Its own group, so that Ctrl-C reaches boardrig alone and the clean-up has a shell to run in.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().context(|| format!("cannot start {}", command.get_program().display()))?;
        let piped = "all three streams are piped";
        let (input, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let mut children = locked(&self.0);
        children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        children.push(child);
        Channel::new(input.expect(piped).into(), stdout.expect(piped).into(), stderr.expect(piped).into())
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        let mut children = std::mem::take(&mut *locked(&self.0));
        children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        if !children.is_empty() {
            // They end by themselves now that their input has.
            std::thread::spawn(move || children.iter_mut().for_each(|child| drop(child.wait())));
        }
    }
}

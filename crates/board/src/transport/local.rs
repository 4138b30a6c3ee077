//! The machine that runs boardrig, as a transport. A channel is a child process, and paths are this machine's.

use super::{Channel, Connection, Transport};
use crate::Access;
use boardrig_core::{Context, Result, TaskContext, fs, locked};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

/// A board's `local: {}`.
pub struct Local;

impl Transport for Local {
    fn address(&self) -> String {
        "local".to_owned()
    }

    fn connect(&self, _: &Access, _: &TaskContext) -> Result<Box<dyn Connection>> {
        Ok(Box::new(Children::default()))
    }

    fn workdir(&self, access: &Access, _home: &str) -> Result<Option<PathBuf>> {
        match &access.board.workdir {
            Some(stated) => stated.path().map(Some),
            None => Ok(Some(fs::user_cache()?.join("boards").join(boardrig_recipe::file_name(access.name.clone())))),
        }
    }
}

impl Connection for Children {
    fn open(&self, line: &str, _: &TaskContext) -> Result<Channel> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", line]).current_dir("/").env_remove("SSH_CONNECTION");
        if let Some(mut path) = std::env::var_os("PATH")
            && let Ok(pythons) = fs::installed_pythons()
        {
            path.push(":");
            path.push(pythons);
            shell.env("PATH", path);
        }
        self.start(&mut shell)
    }

    fn interact(&self, tag: &str, _: &TaskContext) -> Result<()> {
        let line = format!("BOARDRIG_JOB={tag} exec \"${{SHELL:-sh}}\"");
        Command::new("/bin/sh").args(["-c", &line]).status().map(drop).context(|| "cannot start a shell")
    }
}

/// Processes that serve as channels, kept to be reaped. They are all that a connection to this machine consists of.
#[derive(Default)]
pub(super) struct Children(Mutex<Vec<Child>>);

impl Children {
    /// Starts a process, and returns its streams.
    pub fn start(&self, command: &mut Command) -> Result<Channel> {
        let mut child = spawn_apart(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let stdin = child.stdin.take().expect("it is piped");
        let stdout = child.stdout.take().expect("it is piped");
        let stderr = child.stderr.take().expect("it is piped");
        self.keep(child);
        Channel::new(stdin.into(), stdout.into(), stderr.into())
    }

    /// Starts a process whose streams the caller has set.
    pub fn spawn(&self, command: &mut Command) -> Result<()> {
        self.keep(spawn_apart(command)?);
        Ok(())
    }

    fn keep(&self, child: Child) {
        let mut children = locked(&self.0);
        children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        children.push(child);
    }

    /// For processes that would otherwise wait for a board that is gone.
    pub fn kill_all(&self) {
        for child in locked(&self.0).iter_mut() {
            let _ = child.kill();
        }
    }
}

/// In a group of its own, so that Ctrl-C reaches boardrig alone and the clean-up has a shell to run in.
fn spawn_apart(command: &mut Command) -> Result<Child> {
    command.process_group(0).spawn().context(|| format!("cannot start {}", command.get_program().display()))
}

impl Drop for Children {
    fn drop(&mut self) {
        for mut child in locked(&self.0).drain(..) {
            if matches!(child.try_wait(), Ok(None)) {
                // It ends by itself now that its input has.
                std::thread::spawn(move || child.wait());
            }
        }
    }
}

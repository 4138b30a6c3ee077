//! A script's folder on a board: `work/`, `out/` and `home/`, with its inputs sent.
//!
//! A cell reads its inputs in the board's cache, and a step gets copies.

use super::leased_board::LeasedBoard;
use crate::{Command, Sent};
use boardrig_core::text::shell_word;
use boardrig_core::{Class, Result, TaskContext};
use boardrig_recipe::{Rendered, Script, Shell};
use boardrig_store::Inputs;
use std::collections::BTreeMap;
use std::time::Duration;

/// For a script that states no `timeout`.
const TIMEOUT: Duration = Duration::from_secs(3600);

/// One script's folder, which keeps its inputs in the board's cache while it lives.
pub struct RemoteDir {
    pub root: String,
    inputs: BTreeMap<String, Sent>,
}

impl RemoteDir {
    /// Sends the inputs. The folder is made by `lay_out`.
    pub fn new(leased: &mut LeasedBoard, inputs: &Inputs, ctx: &TaskContext) -> Result<RemoteDir> {
        leased.idle.snapshot = None;
        let mut sent = BTreeMap::new();
        for (name, files) in inputs {
            ctx.status(format!("sending {name} to {}", leased.device.name));
            sent.insert(name.clone(), leased.session.send(files, ctx)?);
        }
        Ok(RemoteDir { root: leased.new_folder(), inputs: sent })
    }

    /// The script's `{{ out }}`.
    pub fn out(&self) -> String {
        format!("{}/out", self.root)
    }

    /// Renders a script that reads its inputs where the board's cache has them.
    pub fn render(&self, script: &Script) -> Result<Rendered> {
        script.render(|name| self.inputs.get(name).map(|sent| sent.path.clone()).unwrap_or_default(), &self.out())
    }

    /// Makes the folders, and writes the script's templates.
    pub fn lay_out(&self, leased: &LeasedBoard, rendered: &Rendered, ctx: &TaskContext) -> Result<()> {
        let root = shell_word(&self.root);
        let mut script = format!("mkdir -p {root}/work {root}/out {root}/home\ncd {root}/work\n");
        for (name, content) in &rendered.files {
            script.extend(name.rsplit_once('/').map(|(folder, _)| format!("mkdir -p ./{}\n", shell_word(folder))));
            script += &format!("printf %s {} >./{}\n", shell_word(content), shell_word(name));
        }
        leased.session.ask(&script, ctx).map_err(|error| error.during(format!("cannot write to {}", self.root)))?;
        Ok(())
    }

    /// Puts copies of the inputs into `in/`, for a step, which may change them.
    pub fn copy_inputs(&self, leased: &mut LeasedBoard, ctx: &TaskContext) -> Result<()> {
        let folder = shell_word(&format!("{}/in", self.root));
        let mut script = format!("mkdir -p {folder}\n");
        for (name, sent) in &self.inputs {
            script += &format!("cp -RPp {} {folder}/{}\n", shell_word(&sent.path), shell_word(name));
        }
        script += &format!("chmod -R u+w {folder}");
        leased.run(&Command::new(script, TIMEOUT), ctx).map(drop).map_err(|error| match error.class {
            Class::Failed => error.with_class(Class::Lab).during(format!("cannot copy the inputs to {}", self.root)),
            _ => error,
        })
    }

    /// The command that runs a script in this folder. Secrets are for the caller to add.
    pub fn command(&self, rendered: Rendered, shell: Shell, timeout: Option<Duration>) -> Command {
        let mut env = BTreeMap::from([("HOME".to_owned(), format!("{}/home", self.root))]);
        env.extend(rendered.env);
        let dir = Some(format!("{}/work", self.root));
        Command { shell, env, dir, ..Command::new(rendered.script, timeout.unwrap_or(TIMEOUT)) }
    }

    /// The paths of all that is in it, as one text.
    pub fn listing(&self, leased: &LeasedBoard, ctx: &TaskContext) -> Result<String> {
        leased.session.ask(&format!("ls -AR {} 2>/dev/null || :", shell_word(&self.root)), ctx)
    }

    /// Removes the folder. What cannot be removed now goes with the lease.
    pub fn clear(self, leased: &LeasedBoard, ctx: &TaskContext) {
        let _ = leased.session.ask(&format!("rm -rf {}", shell_word(&self.root)), ctx);
    }
}

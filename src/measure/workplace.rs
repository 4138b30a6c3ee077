//! A script's folder on a board: `work/`, `out/` and `home/`, with its inputs sent.

use super::station::Station;
use crate::base::text::shell_word;
use crate::base::{Class, Monitor, Result};
use crate::board::{Command, Sent};
use crate::recipe::{Rendered, Script, Shell};
use crate::store::Inputs;
use std::collections::BTreeMap;
use std::time::Duration;

/// For a script that states no `timeout`.
pub const TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Workplace {
    pub root: String,
    inputs: BTreeMap<String, Sent>,
}

impl Workplace {
    pub fn new(station: &mut Station, inputs: &Inputs, monitor: &Monitor) -> Result<Workplace> {
        station.fresh = None;
        let send = |(name, files): (&String, _)| {
            monitor.status(format!("sending {name} to {}", station.device.name));
            Ok((name.clone(), station.session.send(files, monitor)?))
        };
        let inputs = inputs.iter().map(send).collect::<Result<_>>()?;
        Ok(Workplace { root: station.new_folder(), inputs })
    }

    pub fn out(&self) -> String {
        format!("{}/out", self.root)
    }

    /// Renders a script that reads its inputs where the board's cache has them.
    pub fn render(&self, script: &Script) -> Result<Rendered> {
        script.render(|name| self.inputs.get(name).map(|sent| sent.path.clone()).unwrap_or_default(), &self.out())
    }

    /// Makes the folders, and writes the script's templates.
    pub fn lay_out(&self, station: &Station, rendered: &Rendered, monitor: &Monitor) -> Result<()> {
        let root = shell_word(&self.root);
        let mut script = format!("mkdir -p {root}/work {root}/out {root}/home\ncd {root}/work\n");
        for (name, content) in &rendered.files {
            script.extend(name.rsplit_once('/').map(|(folder, _)| format!("mkdir -p ./{}\n", shell_word(folder))));
            script += &format!("printf %s {} >./{}\n", shell_word(content), shell_word(name));
        }
        station
            .session
            .ask(&script, monitor)
            .map(drop)
            .map_err(|error| error.during(format!("cannot write to {}", self.root)))
    }

    /// Puts copies of the inputs into `in/`, for a step, which may change them.
    pub fn copy_inputs(&self, station: &mut Station, monitor: &Monitor) -> Result<()> {
        let folder = shell_word(&format!("{}/in", self.root));
        let copy = |(name, sent): (&String, &Sent)| {
            format!("cp -RPp {} {folder}/{}\n", shell_word(&sent.path), shell_word(name))
        };
        let script =
            format!("mkdir -p {folder}\n{}chmod -R u+w {folder}", self.inputs.iter().map(copy).collect::<String>());
        station.run(&Command::new(script, TIMEOUT), monitor).map(drop).map_err(|error| match error.class {
            Class::Failed => error.with_class(Class::Lab).during(format!("cannot copy the inputs to {}", self.root)),
            _ => error,
        })
    }

    /// Secrets are for the caller to add.
    pub fn command(&self, rendered: Rendered, shell: Shell, timeout: Option<Duration>) -> Command {
        let mut env = BTreeMap::from([("HOME".to_owned(), format!("{}/home", self.root))]);
        env.extend(rendered.env);
        let dir = Some(format!("{}/work", self.root));
        Command { shell, env, dir, ..Command::new(rendered.script, timeout.unwrap_or(TIMEOUT)) }
    }

    /// What cannot be removed now goes with the lease.
    pub fn clear(self, station: &Station, monitor: &Monitor) {
        let _ = station.session.ask(&format!("rm -rf {}", shell_word(&self.root)), monitor);
    }
}

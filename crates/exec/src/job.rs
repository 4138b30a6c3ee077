//! What an executor is asked to do, and the parts of that which are the same in every place: rendering the script,
//! and laying out its folders.

use super::programs::Named;
use boardrig_core::{Cancel, Context, Result, fs, text};
use boardrig_recipe::{Jobs, Rendered, Script, guard};
use boardrig_store::Inputs;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// One execution of a script.
pub struct Job<'a> {
    /// The task's id.
    pub id: &'a str,
    pub script: &'a Script,
    pub inputs: &'a Inputs,
    /// Variables for the script alone: they must not show in a command line or in an engine's records.
    pub secrets: BTreeMap<String, String>,
    /// A folder on this machine without files, which the caller clears afterwards.
    pub dir: &'a Path,
    pub timeout: Option<Duration>,
    pub limits: Limits,
    pub network: bool,
    pub variation: Option<&'a Variation>,
    /// For a job on a board, the programs to ask the board about.
    pub programs: Option<&'a Named>,
}

/// The resources that a script may use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub cpus: Option<f64>,
    /// In bytes.
    pub memory: Option<u64>,
}

/// The conditions that `verify` changes. A place that has a fixed path for jobs uses another one too.
#[derive(Clone, Debug)]
pub struct Variation {
    pub time_zone: String,
    pub umask: u32,
    /// How far the date is ahead.
    pub days: u32,
    pub hostname: &'static str,
}

impl Variation {
    /// Statements on one line that put the date ahead for the rest of a script. They keep programs in the folder `shims`.
    pub fn date_prelude(&self, shims: &str) -> String {
        let functions = text::shell_line(include_str!("sh/vary.sh"));
        format!("{functions}_boardrig_vary_date {} {}; ", text::shell_word(shims), self.days)
    }
}

impl Job<'_> {
    /// Where the executor leaves the outputs.
    pub fn out_dir(&self) -> PathBuf {
        self.dir.join("out")
    }

    /// Renders the script for a place that has the job's `in/` and `out/` below `root`.
    pub fn render(&self, root: &str) -> Result<Rendered> {
        let mut rendered = self.script.render_under(root)?;
        if let Some(variation) = self.variation {
            let Variation { umask, hostname, .. } = variation;
            let date = variation.date_prelude(&format!("{root}/shims"));
            let prelude = format!("{date}_boardrig_vary_host {hostname}; umask {umask:03o}; ");
            rendered.script.insert_str(0, &prelude);
            if !self.script.env.contains_key("TZ") {
                rendered.env.insert("TZ".to_owned(), variation.time_zone.clone());
            }
        }
        Ok(rendered)
    }

    /// The same, with its pipes and background jobs guarded.
    pub fn render_guarded(&self, root: &str) -> Result<Rendered> {
        let mut rendered = self.render(root)?;
        rendered.script = guard(&rendered.script, self.script.shell, Jobs::MustEnd)?;
        Ok(rendered)
    }

    /// Lays out `in/` with copies of the inputs, `work/` with the rendered templates, and an empty `out/` and `home/`.
    pub fn stage(&self, rendered: &Rendered, cancel: &Cancel) -> Result<()> {
        for folder in ["work", "out", "home"] {
            fs::create_dir(&self.dir.join(folder))?;
        }
        for (name, files) in self.inputs {
            files.copy_to(&self.dir.join("in").join(name), cancel)?;
        }
        for (name, content) in &rendered.files {
            let path = self.dir.join("work").join(name);
            fs::with_parents(&path, || std::fs::write(&path, content)).context(|| format!("cannot write {name}"))?;
        }
        Ok(())
    }
}

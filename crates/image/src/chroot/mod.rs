//! Runs commands inside a root filesystem, as its root user, for any architecture and without root rights.
//!
//! ```text
//! boardrig ── `launch` ──▶ a second boardrig (`inside`), in a user namespace, which may be in a container
//!   Tree ── `protocol` ──▶ real files (`files`) ─▶ chroot, sh -ec SCRIPT ─▶ what changed ── `protocol` ──▶ Tree
//! ```
//!
//! Only what a command changed comes back. All else stays the node that it was, with what no namespace can hold, such
//! as devices and SELinux labels. `emulator` finds QEMU for a foreign root, `namespace` makes the namespaces, and
//! `leftovers` takes out the logs and caches that would differ from build to build.

mod emulator;
mod files;
mod inside;
mod launch;
mod leftovers;
mod mounts;
mod namespace;
mod protocol;
mod sync;

pub use emulator::describe as describe_emulators;
pub use inside::{ARGUMENT, serve};
pub use launch::describe;
pub use leftovers::remove as remove_leftovers;
pub use mounts::{locate, mounted_partitions};

use crate::content::Content;
use crate::inputs::Inputs;
use crate::tree::Tree;
use boardrig_core::{Error, Result, SOURCE_DATE_EPOCH};
use launch::Helper;
use protocol::{Reply, Request};
use std::collections::BTreeMap;
use sync::Mirror;

/// Where a command finds the files that it is given.
pub const GIVEN: &str = "/dev/boardrig";
const SHELL: &str = "/bin/sh";

/// A filesystem that commands see. The first one is the root.
pub struct Mount<'t> {
    /// Its mount point.
    pub at: String,
    pub tree: &'t mut Tree,
}

/// A shell script to run.
#[derive(Default)]
pub struct Script {
    pub text: String,
    pub env: BTreeMap<String, String>,
    /// By their names in `GIVEN`.
    pub files: Vec<(String, Content)>,
}

/// A root that is ready for commands. It holds for as long as nothing else changes the trees.
pub struct Session {
    helper: Helper,
    mirrors: Vec<Mirror>,
}

impl Session {
    /// Starts the helper, and gives it the files.
    pub fn start(mounts: &mut [Mount], inputs: &Inputs) -> Result<Session> {
        let ctx = inputs.ctx;
        let Some(shell) = mounts[0].tree.content(SHELL) else {
            let error = Error::failed(format!("the partition has no {SHELL} to run a command with"));
            return Err(error.help("put the entry into the root filesystem, after the entries that bring its shell"));
        };
        let emulators = emulator::needed_for(&shell.bytes()?)?;
        let mut points = vec!["/dev".to_owned(), "/proc".to_owned()];
        points.extend(mounts[1..].iter().map(|mount| mount.at.clone()));
        for point in &mut points {
            mounts[0].tree.folder(point)?;
            *point = mounts[0].tree.real_path(point).expect("the folder was just made");
        }
        ctx.status("preparing the root filesystem for commands");
        let setup = protocol::Setup {
            folder: inputs.request.scratch.join("root"),
            bytes: mounts.iter().map(|mount| sync::size(mount.tree)).sum(),
            hostname: inputs.request.recipe.hostname.as_ref().map_or("localhost", |name| name.as_str()).to_owned(),
            emulators,
            dev: points.remove(0),
            proc: points.remove(0),
            partitions: points,
        };
        let mut helper = Helper::start(setup, ctx)?;
        let mut mirrors = Vec::new();
        for mount in mounts {
            mirrors.push(Mirror::send(mount.tree, &mut helper, ctx).map_err(|error| helper.explain(error))?);
        }
        Ok(Session { helper, mirrors })
    }

    /// Runs a script, and takes what it changed into the trees. `what` names it in the error if it fails.
    pub fn run(&mut self, what: &str, script: Script, mounts: &mut [Mount], inputs: &mut Inputs) -> Result<()> {
        let failure = self.exchange(script, mounts, inputs).map_err(|error| self.helper.explain(error))?;
        let Some(failure) = failure else { return Ok(()) };
        self.helper.stop();
        Err(Error::failed(format!("{what} {failure}")))
    }

    /// How the script failed, if it did.
    fn exchange(&mut self, script: Script, mounts: &mut [Mount], inputs: &mut Inputs) -> Result<Option<String>> {
        for (name, content) in &script.files {
            self.helper.send(&Request::Give { name: name.clone(), size: content.size })?;
            protocol::send_content(&mut self.helper, content, &inputs.ctx.cancel)?;
        }
        let mut env = environment();
        env.extend(script.env);
        self.helper.send(&Request::Run { script: [inputs.request.prelude, &script.text].concat(), env })?;
        match self.helper.receive()? {
            Reply::Ran { failure: None } => {}
            Reply::Ran { failure } => return Ok(failure),
            _ => return Err(protocol::unexpected()),
        }
        for (mirror, mount) in self.mirrors.iter_mut().zip(mounts) {
            mirror.update(mount.tree, &mut self.helper, inputs)?;
        }
        Ok(None)
    }
}

/// Nothing of the caller's environment gets in. These keep tools from asking, from phoning home and from chance.
fn environment() -> BTreeMap<String, String> {
    let fixed = [
        ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
        ("HOME", "/root"),
        ("USER", "root"),
        ("LC_ALL", "C"),
        ("TZ", "UTC"),
        ("DEBIAN_FRONTEND", "noninteractive"),
        ("DEBCONF_NONINTERACTIVE_SEEN", "true"),
        ("SYSTEMD_OFFLINE", "1"),
        ("PERL_HASH_SEED", "0"),
        ("PYTHONHASHSEED", "0"),
        ("PYTHONDONTWRITEBYTECODE", "1"),
        ("SOURCE_DATE_EPOCH", &SOURCE_DATE_EPOCH.to_string()),
    ];
    let fixed = fixed.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
    fixed.chain(boardrig_recipe::no_telemetry()).collect()
}

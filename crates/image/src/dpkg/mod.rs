//! Installs Debian packages into a root filesystem.
//!
//! `select` picks, of the packages on offer, those that this root needs. The root's own dpkg then installs them, as
//! `script` tells it to, with maintainer scripts and triggers. A root that has no dpkg, such as one of BusyBox, gets
//! only their files, from `unpack`. `control`, `relation` and `version` read what packages say of themselves.

mod control;
mod deb;
mod relation;
mod script;
mod select;
mod unpack;
mod version;

pub use select::Wanted;
pub use version::compare as compare_versions;

use crate::chroot::Script;
use crate::inputs::Inputs;
use crate::tree::Tree;
use boardrig_core::{Error, Result, text};
use boardrig_recipe::Text;
use control::Stanza;
use deb::Deb;

/// Without these, a dpkg that is on offer cannot run.
const BOOTSTRAP: [&str; 5] = ["dpkg", "base-files", "base-passwd", "coreutils", "dash"];

/// What is left to do inside the root.
pub struct Installation {
    pub script: Script,
    before: Vec<Stanza>,
    chosen: Vec<Stanza>,
}

/// Does all that needs no command, which is everything if there is no dpkg to run, or if `only_files` is set.
pub fn prepare(from: &Text, only_files: bool, tree: &mut Tree, inputs: &mut Inputs) -> Result<Option<Installation>> {
    let offered = Deb::all(from, inputs)?;
    let before = Stanza::installed(tree)?;
    select::check_architectures(&offered, &before, tree)?;
    let has_dpkg =
        tree.real_path("/usr/bin/dpkg").is_some_and(|path| path.ends_with("/dpkg")) && tree.find("/bin/sh").is_some();
    let brings_dpkg = BOOTSTRAP.iter().all(|name| offered.iter().any(|deb| deb.stanza.name() == *name));
    let runs_dpkg = !only_files && (has_dpkg || brings_dpkg);
    let chosen = select::choose(&offered, &before, inputs.wanted(from), runs_dpkg)?;
    if chosen.is_empty() {
        inputs.ctx.log.line(format!("the root has the packages of `{}` already", from.value));
        return Ok(None);
    }
    inputs
        .ctx
        .log
        .line(format!("installing {}", Vec::from_iter(chosen.iter().map(|deb| deb.stanza.title())).join(", ")));
    if !runs_dpkg {
        let undone = unpack::install(&chosen, before, tree, inputs)?;
        if !only_files && !undone.is_empty() {
            inputs.ctx.warn(format!(
                "the root has no dpkg, so `{}` is only unpacked, without {}; add `unpack: true` if that is enough, or \
                 give the source `essential: true`",
                from.value,
                undone.join("; without ")
            ));
        }
        return Ok(None);
    }
    let essential = if has_dpkg { Vec::new() } else { script::essential(&chosen) };
    unpack::extract(&essential, &chosen, tree, inputs)?;
    let script = script::install(&essential, &chosen);
    Ok(Some(Installation { script, before, chosen: chosen.into_iter().map(|deb| deb.stanza.clone()).collect() }))
}

impl Installation {
    /// Checks dpkg's record afterwards. It can succeed and yet leave a package out, or break what depended on one.
    pub fn check(&self, tree: &Tree) -> Result<()> {
        let after = Stanza::installed(tree)?;
        let missing = self.chosen.iter().filter(|chosen| {
            let same = after.iter().find(|now| now.is_same_package(chosen));
            !same.is_some_and(|now| now.is_configured() && version::compare(now.version(), chosen.version()).is_eq())
        });
        let missing = Vec::from_iter(missing.map(Stanza::title));
        if !missing.is_empty() {
            return Err(Error::failed(format!("dpkg has not installed {}", text::list(missing))));
        }
        let undone = after.iter().filter(|now| !now.is_configured());
        let mut undone =
            undone.filter(|now| self.before.iter().any(|old| old.is_same_package(now) && old.is_configured()));
        if let Some(package) = undone.next() {
            let error =
                Error::failed(format!("the new packages break {}, which dpkg has left unconfigured", package.title()));
            return Err(error.help(format!("add {} to the source, so that it is upgraded too", package.name())));
        }
        let broken = select::unmet(&Vec::from_iter(&self.before));
        match select::unmet(&Vec::from_iter(&after)).into_iter().find(|need| !broken.contains(need)) {
            Some(need) => Err(need.error(&Vec::from_iter(&after))),
            None => Ok(()),
        }
    }
}

//! What must differ from board to board: machine-ids, host keys, random seeds and other private keys.
//!
//! Boards with one machine-id derive the same MAC address and DHCP lease, and everyone with the image has its private
//! keys. `find` looks for them in every filesystem, and `first_boot` has each board make its own.

mod find;
mod first_boot;
mod initramfs;

use crate::layout::Part;
use crate::tree::Tree;
use boardrig_core::{Error, Result, TaskContext, text};
use boardrig_recipe::{BakedIn, Image};
pub use find::{Finding, configured_host_keys, find};
pub use first_boot::remove;

/// Takes out what a board can make anew: all of it with `first_boot`, and otherwise what commands made during the build.
pub fn reset(parts: &mut [Part], roots: &[usize], recipe: &Image, ctx: &TaskContext) -> Result<()> {
    let mut configured = Vec::new();
    for root in roots {
        configured.push((*root, configured_host_keys(parts[*root].tree())?));
    }
    let mut needs_script = recipe.first_boot;
    for part in parts.iter_mut() {
        let Some(volume) = &mut part.volume else { continue };
        if !recipe.first_boot && !volume.tree.has_run_commands() {
            continue;
        }
        for finding in find(&volume.tree, &recipe.allow)? {
            if finding.can_be_made_anew && (recipe.first_boot || is_new(&finding, &volume.tree)) {
                ctx.log.line(format!("left out {}:{}, which each board makes for itself", part.name, finding.path));
                first_boot::remove(&finding, &mut volume.tree)?;
                part.rewrite = true;
                needs_script |= finding.kind != BakedIn::RandomSeeds;
            }
        }
    }
    if needs_script {
        configured.iter().try_for_each(|(root, keys)| first_boot::install(&mut parts[*root], keys, ctx))?;
    }
    Ok(())
}

fn is_new(finding: &Finding, tree: &Tree) -> bool {
    tree.find(&finding.path).is_some_and(|id| tree.is_from_command(id) && !tree.is_from_recipe(id))
}

/// Refuses what is left of it in any filesystem, and a filesystem that cannot be searched.
pub fn check(parts: &[Part], recipe: &Image) -> Result<()> {
    let mut paths = Vec::new();
    let mut kinds = Vec::new();
    let mut can_be_made_anew = true;
    for Part { name, volume, unreadable, .. } in parts {
        if let Some(why) = unreadable
            && !recipe.allow.contains(&BakedIn::UnreadablePartitions)
        {
            let way_out = "`allow: [unreadable-partitions]` copies it unchecked";
            let help = why.help.as_ref().map_or(way_out.to_owned(), |first| format!("{first}; or {way_out}"));
            return Err(why.clone().during(format!("cannot search partition `{name}` for keys and ids")).help(help));
        }
        let Some(volume) = volume else { continue };
        let during = format!("partition `{name}`");
        let mut findings = find(&volume.tree, &recipe.allow).map_err(|error| error.during(&during))?;
        if !recipe.allow.contains(&BakedIn::SshHostKeys) {
            for path in initramfs::with_host_keys(&volume.tree).map_err(|error| error.during(&during))? {
                findings.push(Finding { kind: BakedIn::SshHostKeys, path, can_be_made_anew: false });
            }
        }
        for finding in findings {
            paths.push(format!("{name}:{}", finding.path));
            can_be_made_anew &= finding.can_be_made_anew;
            if !kinds.contains(&finding.kind.name()) {
                kinds.push(finding.kind.name());
            }
        }
    }
    if paths.is_empty() {
        return Ok(());
    }
    let first = if can_be_made_anew {
        "set `first_boot: true` to have each board make its own"
    } else {
        "give each card its own with `flash --file`"
    };
    let error = Error::failed(format!("every board would get the same id, seed or private key: {}", text::list(paths)));
    Err(error.help(format!("{first}, `remove` the files, or keep them with `allow: [{}]`", kinds.join(", "))))
}

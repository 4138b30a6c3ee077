//! Which partitions are the root filesystem, judged by what they hold.
//!
//! A name proves nothing: `rootfs_data` is often empty, and `system` the real root. Several roots that are alike are the
//! slots of an A/B layout, and all that is done to one is done to each.

use super::layout::Part;
use super::tree::{ROOT, Tree};
use boardrig_core::{Error, Result, text};
use std::cmp::Reverse;
use std::collections::HashSet;

const INITS: [&str; 6] =
    ["/sbin/init", "/init", "/linuxrc", "/bin/init", "/lib/systemd/systemd", "/usr/lib/systemd/systemd"];
const SYSTEM_FOLDERS: [&str; 5] = ["/etc", "/bin", "/sbin", "/usr", "/lib"];
const MARK_IT: &str = "mark the root filesystem, and each of its A/B slots, with `root: true`";

/// The indexes of the root filesystem's slots. It is an error if that is unclear, or if there is none.
pub fn find(parts: &[Part]) -> Result<Vec<usize>> {
    let marked = Vec::from_iter((0..parts.len()).filter(|index| parts[*index].recipe.is_some_and(|one| one.root)));
    if !marked.is_empty() {
        let mut roots = marked.clone();
        roots.extend(marked.iter().flat_map(|index| unlisted_slots(parts, *index)));
        roots.sort_unstable();
        roots.dedup();
        return Ok(roots);
    }
    let systems = Vec::from_iter(systems(parts));
    let Some(first) = systems.first() else { return likeliest(parts).map(|index| vec![index]) };
    if systems.iter().any(|index| !are_slots(&parts[*first], &parts[*index])) {
        let names = text::list(systems.iter().map(|index| format!("`{}`", parts[*index].name)));
        return Err(Error::failed(format!("partitions {names} hold different root filesystems")).help(MARK_IT));
    }
    Ok(systems)
}

/// The indexes of the partitions that could boot.
pub fn systems<'a>(parts: &'a [Part]) -> impl Iterator<Item = usize> + 'a {
    (0..parts.len()).filter(|index| tree(&parts[*index]).is_some_and(can_boot))
}

/// The other slots of a root filesystem in a base, as far as the recipe says nothing of them.
pub fn unlisted_slots(parts: &[Part], index: usize) -> Vec<usize> {
    let unlisted = (0..parts.len()).filter(|other| *other != index && parts[*other].recipe.is_none());
    unlisted.filter(|other| are_slots(&parts[index], &parts[*other])).collect()
}

fn tree<'a>(part: &'a Part) -> Option<&'a Tree> {
    part.volume.as_ref().filter(|volume| volume.is_posix()).map(|volume| &volume.tree)
}

fn can_boot(tree: &Tree) -> bool {
    tree.entry("/etc").is_some() && INITS.iter().any(|init| tree.entry(init).is_some())
}

/// Whether two roots are slots of one system: their names say so, or they have nearly the same paths.
fn are_slots(one: &Part, other: &Part) -> bool {
    let (Some(first), Some(second)) = (tree(one), tree(other)) else { return false };
    if !can_boot(first) || !can_boot(second) {
        return false;
    }
    let is_named = one.name.parse::<u32>().is_err();
    if is_named && without_slot(&one.name) == without_slot(&other.name) {
        return true;
    }
    let paths: HashSet<String> = first.walk(ROOT).into_iter().map(|visit| visit.path).collect();
    let others = second.walk(ROOT);
    let shared = others.iter().filter(|visit| paths.contains(&visit.path)).count();
    shared * 10 >= paths.len().max(others.len()) * 9
}

/// `rootfs_a`, `rootfsB`, `rootfs.1` and `rootfs` give the same.
fn without_slot(name: &str) -> String {
    let name = name.to_lowercase();
    name.strip_suffix(['a', 'b', '0', '1', '2']).unwrap_or(&name).trim_end_matches(['_', '-', '.']).to_owned()
}

/// Where no partition has an init: the one with the most system folders. An empty one counts only if the recipe made it.
fn likeliest(parts: &[Part]) -> Result<usize> {
    if let Some((name, why)) = parts.iter().find_map(|part| Some((&part.name, part.unreadable.clone()?))) {
        return Err(why.during(format!("the root filesystem may be partition `{name}`, which cannot be read")));
    }
    let mut ranks = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let Some(tree) = tree(part) else { continue };
        let folders = SYSTEM_FOLDERS.iter().filter(|path| tree.entry(path).is_some()).count();
        let is_made = part.recipe.is_some_and(|partition| partition.filesystem.is_some());
        if folders > 0 || is_made && parts.iter().all(|part| part.recipe.is_some()) {
            ranks.push((folders, is_made, part.name.to_lowercase().contains("root"), Reverse(index)));
        }
    }
    let best = ranks.into_iter().max().map(|(.., Reverse(index))| index);
    best.ok_or_else(|| Error::failed("no partition holds a root filesystem, with /etc and an init").help(MARK_IT))
}

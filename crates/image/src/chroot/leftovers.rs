//! Takes out the logs, caches and temporary files that commands leave, which `leftovers.txt` lists.
//!
//! Only what a command wrote is touched. A file that was there before gets back its old content.

use crate::tree::{Kind, Origin, ROOT, Tree};
use boardrig_core::{Log, Result};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

const TEMPORARY: [&str; 3] = ["/tmp/", "/var/tmp/", "/root/.cache/"];

/// Says in the log what it takes out. `mount_point` is empty for a root.
pub fn remove(tree: &mut Tree, mount_point: &str, log: &Log) -> Result<()> {
    if !tree.has_run_commands() {
        return Ok(());
    }
    let patterns = patterns();
    let mut found = Vec::new();
    for visit in tree.walk(ROOT) {
        let Some(Origin::Command { before }) = tree.origins.get(&visit.id) else { continue };
        let path = format!("{mount_point}{}", visit.path);
        // A service may count on its log's folder, or on an empty log with the right owner.
        let is_needed = match &tree.nodes[visit.id].kind {
            Kind::File(content) => content.size == 0 && path.starts_with("/var/log/"),
            Kind::Folder(_) | Kind::Link(_) => !TEMPORARY.iter().any(|folder| path.starts_with(folder)),
            Kind::Special(_) => false,
        };
        if !is_needed && patterns.is_match(&path) {
            found.push((visit.parent, visit.name.to_owned(), visit.id, *before, visit.path));
        }
    }
    // What is in a folder goes first, and a folder that still holds something stays.
    for (parent, name, id, before, path) in found.into_iter().rev() {
        if tree.is_folder(id) && (before.is_some() || tree.children(id).next().is_some()) {
            continue;
        }
        log.line(format!("left out what commands wrote to {mount_point}{path}"));
        match before.filter(|before| !tree.is_folder(*before)) {
            Some(before) => drop(tree.attach(parent, &name, before)?),
            None => tree.remove(&path),
        }
    }
    Ok(())
}

fn patterns() -> GlobSet {
    let mut set = GlobSetBuilder::new();
    for line in include_str!("leftovers.txt").lines().filter(|line| line.starts_with('/')) {
        set.add(GlobBuilder::new(line).literal_separator(true).build().expect("the list is valid"));
    }
    set.build().expect("the list is valid")
}

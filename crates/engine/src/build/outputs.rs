//! Checks what a script left in its output folder, and finds which of those files must stay private.

use boardrig_core::{Cancel, Error, Result, fs, text};
use boardrig_recipe::Text;
use boardrig_store::{self as store, Entry, Files, Inputs, Item};
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The declared outputs, or everything if none is declared.
pub(super) fn collect(dir: &Path, declared: &[Text], cancel: &Cancel) -> Result<Files> {
    // Were it a link, the store would move files out of the folder that it points to.
    if !dir.symlink_metadata().is_ok_and(|dir| dir.is_dir()) {
        return Err(
            Error::failed("the script removed or replaced its output folder").help("write into `{{ out }}` instead")
        );
    }
    let mut files = store::scan(dir, None, cancel)?;
    let job = dir.parent().unwrap_or(dir);
    if let Some((link, _)) = files.0.iter().find(|(path, item)| links_into(item, job) && is_kept(path, declared)) {
        return Err(Error::failed(format!("output {link} is a link to something that is not an output")).help(
            "the script's folders are removed when it ends: copy the file with `cp -L`, or link by a relative path",
        ));
    }
    if let Some(missing) = declared.iter().find(|output| !files.0.contains_key(output.as_str())) {
        let help = if files.0.is_empty() {
            format!("the output folder is empty; write it to `{{{{ out }}}}/{}`", missing.value)
        } else {
            format!("the output folder holds: {}", text::list(files.0.keys()))
        };
        return Err(Error::failed(format!("the script succeeded, but its output {} is missing", missing.value))
            .at(&missing.span)
            .help(help));
    }
    files.0.retain(|path, _| is_kept(path, declared));
    match declared.iter().find(|output| files.follow(output).is_none()) {
        Some(link) => Err(Error::failed(format!("output {} is a link to something that is not an output", link.value))
            .at(&link.span)
            .help("copy the file instead, with `cp -L`")),
        None => Ok(files),
    }
}

/// Whether the path is a declared output, or lies above or below one.
fn is_kept(path: &str, declared: &[Text]) -> bool {
    declared.is_empty() || declared.iter().any(|output| store::are_nested(path, output))
}

fn links_into(item: &Item, folder: &Path) -> bool {
    matches!(&item.entry, Entry::Link { target } if Path::new(target).starts_with(folder))
}

/// The outputs in `dir` that no other account may read: those that the script left so, with all below them, and copies
/// of such an input.
pub(super) fn private(dir: &Path, outputs: &Files, inputs: &Inputs) -> BTreeSet<String> {
    let is_all_private = is_closed(dir) || has_private_image(inputs);
    let mut private = private_copies(outputs, inputs);
    for (path, item) in outputs.0.iter().filter(|(_, item)| !matches!(item.entry, Entry::Link { .. })) {
        let is_in_private = path.rsplit_once('/').map_or(is_all_private, |(folder, _)| private.contains(folder));
        if is_in_private || is_closed(&item.from) {
            private.insert(path.clone());
        }
    }
    private
}

/// The outputs that are copies of an input which no other account may read. A mode is in no key, so this can change
/// while a result stays cached.
pub(super) fn private_copies(outputs: &Files, inputs: &Inputs) -> BTreeSet<String> {
    if umask_closes_all() {
        return BTreeSet::new();
    }
    let made: BTreeSet<_> = outputs.0.values().map(|item| item.entry.sha256()).collect();
    let originals = inputs.values().flat_map(|files| files.0.values()).filter(|item| item.entry.size() > 0);
    let copied = originals.filter(|item| made.contains(&item.entry.sha256()));
    let closed: BTreeSet<_> = copied.filter(|item| is_closed(&item.from)).map(|item| item.entry.sha256()).collect();
    outputs.0.iter().filter(|(_, item)| closed.contains(&item.entry.sha256())).map(|(path, _)| path.clone()).collect()
}

/// Whether any input is a file that no other account may read.
pub(super) fn has_private(inputs: &Inputs) -> bool {
    let mut files = inputs.values().flat_map(|files| files.0.values()).filter(|item| item.entry.size() > 0);
    !umask_closes_all() && files.any(|item| is_closed(&item.from))
}

/// What a step makes of an image, such as an update bundle, holds the image's secrets in a form that nothing can spot.
fn has_private_image(inputs: &Inputs) -> bool {
    let mut files = inputs.values().flat_map(|files| &files.0);
    !umask_closes_all() && files.any(|(path, item)| path.ends_with(".img") && is_closed(&item.from))
}

/// Where the user's umask closes every file, that says nothing of one of them.
fn umask_closes_all() -> bool {
    fs::user_mode(0o004, false) == 0
}

fn is_closed(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.mode() & 0o004 == 0)
}

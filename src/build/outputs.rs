//! Checks what a script left in its output folder.

use crate::base::{Cancel, Error, Result, text};
use crate::recipe::Text;
use crate::store::{self, Entry, Files, Item};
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
    let related = |path: &str, output: &str| Path::new(path).starts_with(output) || Path::new(output).starts_with(path);
    let is_kept = |path: &str| declared.is_empty() || declared.iter().any(|output| related(path, output));
    let job = dir.parent().unwrap_or(dir);
    let is_doomed = |item: &Item| matches!(&item.entry, Entry::Link { target } if Path::new(target).starts_with(job));
    if let Some((link, _)) = files.0.iter().find(|(path, item)| is_doomed(item) && is_kept(path)) {
        return Err(Error::failed(format!("output {link} is a link to something that is not an output")).help(
            "the script's folders are removed when it ends: copy the file with `cp -L`, or link by a relative path",
        ));
    }
    if let Some(missing) = declared.iter().find(|output| !files.0.contains_key(output.as_str())) {
        let help = match files.0.is_empty() {
            true => format!("the output folder is empty; write it to `{{{{ out }}}}/{}`", missing.value),
            false => format!("the output folder holds: {}", text::list(files.0.keys())),
        };
        return Err(Error::failed(format!("the script succeeded, but its output {} is missing", missing.value))
            .at(&missing.span)
            .help(help));
    }
    files.0.retain(|path, _| is_kept(path));
    match declared.iter().find(|output| files.follow(output).is_none()) {
        Some(link) => Err(Error::failed(format!("output {} is a link to something that is not an output", link.value))
            .at(&link.span)
            .help("copy the file instead, with `cp -L`")),
        None => Ok(files),
    }
}

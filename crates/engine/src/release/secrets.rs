//! Keeps secrets out of an archive. One that lies among the inputs cannot just be left out, since that changes them.

use super::local::Locals;
use boardrig_core::{Cancel, Digest, Result, TaskContext, text};
use boardrig_recipe::{Project, Recipe, Text};
use boardrig_store::{self as store, Files, Item};
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

/// No private key is larger.
const MAX_KEY_SIZE: u64 = 16 << 10;

/// Fails if any file has the content of a secret's file, of whichever recipe. Returns whether one of the user's files is
/// closed to other accounts, as the archive must then be.
pub fn check(project: &Project, files: &Files, locals: &Locals, ctx: &TaskContext) -> Result<bool> {
    for written in project.own_recipes().flat_map(Recipe::secret_files) {
        let Some(sha256) = digest(&written, &ctx.cancel) else { continue };
        if let Some(item) = files.0.values().find(|item| item.entry.sha256() == Some(sha256)) {
            let error =
                written.error(format!("the archive would hold this secret, as the input {}", item.from.display()));
            return Err(error.help("move it out of the inputs, and pass it with `secrets` alone"));
        }
    }
    let own: Vec<&Item> =
        locals.values().flat_map(|local| local.files.0.values()).filter(|item| item.entry.size() > 0).collect();
    let keys =
        BTreeSet::from_iter(own.iter().filter(|item| is_private_key(item)).map(|item| item.from.to_string_lossy()));
    if !keys.is_empty() {
        let keys = text::list(keys);
        ctx.warn(format!(
            "the archive holds private keys that are plain inputs; `secrets` would keep them out: {keys}"
        ));
    }
    Ok(own.iter().any(|item| item.from.metadata().is_ok_and(|file| file.mode() & 0o044 == 0)))
}

/// That of a secret's file, if it is there and has any content.
fn digest(written: &Text, cancel: &Cancel) -> Option<Digest> {
    let path = written.path().ok().filter(|path| path.is_file())?;
    let file = store::scan(&path, None, cancel).ok()?.0.into_values().next()?;
    if file.entry.size() > 0 { file.entry.sha256() } else { None }
}

fn is_private_key(item: &Item) -> bool {
    item.entry.size() <= MAX_KEY_SIZE
        && std::fs::read_to_string(&item.from)
            .is_ok_and(|text| text.lines().any(|line| line.starts_with("-----BEGIN ") && line.contains("PRIVATE KEY")))
}

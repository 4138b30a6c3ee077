//! `supplied:`. The file is used where it is, never copied to the cache: such files are often many gigabytes.

use super::{Attempt, Origin};
use crate::Lockfile;
use boardrig_core::{Digest, Error, Result, text};
use boardrig_recipe::Supplied;
use boardrig_store::{self as store, Entry, Files};
use std::path::PathBuf;

fn candidates(supplied: &Supplied, lockfile: &Lockfile) -> Result<Vec<PathBuf>> {
    let elsewhere = std::env::var_os("BOARDRIG_SUPPLIED").unwrap_or_default();
    let elsewhere = std::env::split_paths(&elsewhere).filter(|dir| !dir.as_os_str().is_empty());
    let folders = std::iter::once(lockfile.root.join("supplied")).chain(elsewhere);
    let stated = supplied.path.as_ref().map(|path| path.path()).transpose()?;
    let name = supplied.file.as_str();
    let stated = stated.map(|path| if path.is_dir() { path.join(name) } else { path });
    Ok(stated.into_iter().chain(folders.map(|dir| lockfile.stand_ins.apply(dir.join(name)))).collect())
}

/// The file and its digest, if the user has put it in place.
pub fn find(attempt: &Attempt, supplied: &Supplied) -> Result<Option<(Files, Digest)>> {
    let Attempt { index, lockfile, ctx, .. } = attempt;
    let Some(path) = candidates(supplied, lockfile)?.into_iter().find(|path| path.is_file()) else { return Ok(None) };
    let scanned = store::scan(&path, Some(index), &ctx.cancel)?;
    Ok(scanned.0.into_values().find_map(|mut item| {
        if let Entry::File { executable, .. } = &mut item.entry {
            *executable = false;
        }
        let sha256 = item.entry.sha256()?;
        Some((Files([(supplied.file.value.clone(), item)].into()), sha256))
    }))
}

/// The supplied file, or an error that tells the user where to get it and where to put it.
pub fn fetch(attempt: &Attempt, supplied: &Supplied) -> Result<(Files, Origin)> {
    let Some((files, sha256)) = find(attempt, supplied)? else {
        let paths = candidates(supplied, attempt.lockfile)?;
        let paths = text::list(paths.iter().map(|path| path.display().to_string()));
        let file = &supplied.file.value;
        let from = supplied.from.trim();
        let error = Error::failed(format!("you need to supply {file} (looked for {paths}); where to get it: {from}"));
        return Err(error.help("save it in the project's `supplied/` folder, or set BOARDRIG_SUPPLIED to its folder"));
    };
    Ok((files, Origin { supplied: attempt.is_shaped().then_some(sha256), ..Origin::default() }))
}

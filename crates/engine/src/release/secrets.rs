//! Keeps secrets out of an archive. One that lies among the inputs cannot just be left out, since that changes them.

use super::local::Locals;
use aho_corasick::AhoCorasick;
use boardrig_core::{Cancel, Context, Digest, Error, Result, TaskContext, text};
use boardrig_recipe::{Project, Recipe, Secret, Text};
use boardrig_store::{self as store, Files, Item};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// No private key is larger.
const MAX_KEY_SIZE: u64 = 16 << 10;
/// A shorter value turns up in files by chance.
const MIN_SEARCHED_LEN: usize = 6;

/// Fails if any file has the content of a secret's file, of whichever recipe, or if one of the user's files or of the
/// `project_files` has a secret's value in it. Returns whether one of the user's files is closed to other accounts, as the
/// archive must then be.
pub fn check(
    project: &Project,
    project_files: &[(String, String)],
    files: &Files,
    locals: &Locals,
    ctx: &TaskContext,
) -> Result<bool> {
    let secrets = Vec::from_iter(project.own_recipes().flat_map(Recipe::all_secrets));
    for secret in &secrets {
        let Secret::File(written) = secret else { continue };
        let Some(sha256) = digest(written, &ctx.cancel) else { continue };
        if let Some(item) = files.0.values().find(|item| item.entry.sha256() == Some(sha256)) {
            return Err(refusal(secret, &format!("as the input {}", item.from.display())));
        }
    }
    let own: Vec<&Item> =
        locals.values().flat_map(|local| local.files.0.values()).filter(|item| item.entry.size() > 0).collect();
    check_values(&secrets, project_files, &own, ctx)?;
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

fn refusal(secret: &Secret, place: &str) -> Error {
    let (Secret::Env(written) | Secret::File(written)) = secret;
    let error = written.error(format!("the archive would hold this secret, {place}"));
    error.help("take it out of there, and pass it with `secrets` alone")
}

fn check_values(secrets: &[Secret], texts: &[(String, String)], inputs: &[&Item], ctx: &TaskContext) -> Result<()> {
    let (secrets, values): (Vec<&Secret>, Vec<Vec<u8>>) =
        secrets.iter().filter_map(|secret| Some((secret, searched_value(secret, ctx)?))).unzip();
    if values.is_empty() {
        return Ok(());
    }
    let searcher = AhoCorasick::new(&values).context(|| "cannot search for the secrets")?;
    for (path, text) in texts {
        if let Some(found) = searcher.find(text) {
            return Err(refusal(secrets[found.pattern().as_usize()], &format!("in the text of {path}")));
        }
    }
    for item in inputs.iter().filter(|item| item.entry.sha256().is_some()) {
        if let Some(index) = search_file(&item.from, &searcher, &ctx.cancel)? {
            return Err(refusal(secrets[index], &format!("in the input {}", item.from.display())));
        }
    }
    Ok(())
}

/// A secret's value, unless it is not on this machine, is too short, or is a certificate, which keyrings rightly have.
fn searched_value(secret: &Secret, ctx: &TaskContext) -> Option<Vec<u8>> {
    let value = match secret {
        Secret::Env(name) => std::env::var_os(name.as_str())?.into_encoded_bytes(),
        Secret::File(written) => std::fs::read(written.path().ok().filter(|path| path.is_file())?).ok()?,
    };
    let value = value.trim_ascii_end();
    let text = String::from_utf8_lossy(value);
    let is_certificate = text.starts_with("-----BEGIN CERTIFICATE-----") && !text.contains("PRIVATE KEY");
    if value.len() < MIN_SEARCHED_LEN || is_certificate {
        return None;
    }
    ctx.log.hide(&text);
    Some(value.to_vec())
}

/// The index of a value that a file has.
fn search_file(path: &Path, searcher: &AhoCorasick, cancel: &Cancel) -> Result<Option<usize>> {
    const STEP: u64 = 1 << 20;
    let action = format!("cannot read {}", path.display());
    let file = File::open(path).context(|| &action)?;
    let mut window = Vec::new();
    while (&file).take(STEP).read_to_end(&mut window).context(|| &action)? > 0 {
        cancel.check()?;
        if let Some(found) = searcher.find(&window) {
            return Ok(Some(found.pattern().as_usize()));
        }
        // A value may go on in the next piece.
        window.drain(..window.len().saturating_sub(searcher.max_pattern_len()));
    }
    Ok(None)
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

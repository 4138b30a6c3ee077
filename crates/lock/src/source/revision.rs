//! A git source at the head of its branch, or at a commit that was asked for. The lock gets neither.
//!
//! A commit's files never change, so the user's cache remembers the pin that each would have.

use super::{Attempt, Cache, Fetched, History, Pin, spec};
use crate::Lockfile;
use boardrig_core::{Digest, Result, TaskContext, fs};
use boardrig_recipe::Source;
use boardrig_store::Index;

pub fn fetch(id: &str, source: &Source, index: &Index, lockfile: &Lockfile, ctx: &TaskContext) -> Result<Fetched> {
    let commit = match lockfile.commit_of(id) {
        Some(commit) => commit.to_owned(),
        None => History::open(id, source, lockfile, ctx)?.head()?,
    };
    let spec = spec(source);
    let cache = &Cache::of(lockfile);
    let memo = lockfile.cache_dir.join("commits").join(Digest::of_json(&(spec, &commit)).to_string());
    let remembered: Option<Pin> = std::fs::read(&memo).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let held = remembered.and_then(|pin| Some((pin.cached(cache)?, pin)));
    let fresh = held.is_none();
    let (files, pin) = match held {
        Some(found) => found,
        None => {
            let place = &*lockfile.redirected(id, source);
            let attempt = Attempt { id, place, pin: None, commit: Some(&commit), cache, index, lockfile, ctx };
            let (files, origin) = attempt.outputs()?;
            let (pin, files) = attempt.check_or_pin(files, origin)?;
            fs::write_atomic(&memo, serde_json::to_vec(&pin).expect("a pin has string keys"))?;
            (files, pin)
        }
    };
    lockfile.put_in_passing(id, &spec, &pin)?;
    Ok(Fetched { files, summary: pin.summary(), fresh, commit: Some(commit), was_pinned: false })
}

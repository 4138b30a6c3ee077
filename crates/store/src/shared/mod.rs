//! A cache that machines share through an S3 bucket.
//!
//! `v1/blobs/SHA256.zst` is a file, and `v1/builds/KEY` says what a key produced. A record is written after its files,
//! and nothing is ever edited, so writers need no lock. Whatever goes wrong here costs a warning and a local build.

mod bucket;
mod ledger;

pub use bucket::{Address, Bucket};

use super::{Action, Blobs, Entry, Files, Item, Tree};
use boardrig_core::{Class, Context, Digest, Error, Result, TaskContext, fs, locked, parallel};
use ledger::Ledger;
use std::collections::{BTreeMap, HashSet};
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

/// Transfers at a time, for one build.
const MAX_TRANSFERS: usize = 4;
const MAX_RECORD: u64 = 256 << 20;
const CANNOT_STORE: &str = "cannot write to the store";

/// The shared cache for the length of one run, which gives it up at the first outage.
pub struct Shared {
    pub bucket: Bucket,
    pub ledger: Ledger,
    reachable: AtomicBool,
    writable: AtomicBool,
    /// The keys whose objects were found damaged, and are to be written over.
    damaged: Mutex<HashSet<Digest>>,
}

impl Shared {
    /// Makes no request.
    pub fn open(address: &Address, writable: bool, state_dir: &Path) -> Result<Shared> {
        let bucket = Bucket::new(address)?;
        let ledger = Ledger::open(state_dir.join(format!("store/shared-1-{}", Digest::of(bucket.location()).short())));
        Ok(Shared { bucket, ledger, reachable: true.into(), writable: writable.into(), damaged: Mutex::default() })
    }

    /// False once the bucket has failed in this run.
    pub fn is_reachable(&self) -> bool {
        self.reachable.load(Ordering::Relaxed)
    }

    /// Whether uploads are allowed, and none has been refused.
    pub fn is_writable(&self) -> bool {
        self.is_reachable() && self.writable.load(Ordering::Relaxed)
    }

    /// What this key produced elsewhere, with its files now among the blobs. The only error is a cancellation.
    pub fn fetch(&self, key: &Digest, blobs: &Blobs, scratch: &Path, ctx: &TaskContext) -> Result<Option<Action>> {
        if !self.is_reachable() {
            return Ok(None);
        }
        self.download(key, blobs, scratch, ctx).or_else(|error| {
            locked(&self.damaged).insert(*key);
            self.warn_of(error, "the build is done here", ctx)?;
            Ok(None)
        })
    }

    /// Shares a build, unless it is known to be there. The only error is a cancellation.
    pub fn publish(&self, key: &Digest, action: &Action, files: &Files, is_new: bool, ctx: &TaskContext) -> Result<()> {
        if !self.is_writable() || !is_new && self.ledger.has(&record_name(key)) {
            return Ok(());
        }
        self.upload(key, action, files, is_new, ctx).or_else(|error| {
            // Of the uploads that are refused at the same time, only the first warns.
            let is_news = error.class != Class::Failed || self.writable.swap(false, Ordering::Relaxed);
            if is_news { self.warn_of(error, "nothing more is uploaded in this run", ctx) } else { Ok(()) }
        })
    }

    /// Turns a fault into a warning. After one of the lab's class, the bucket is left alone.
    pub fn warn_of(&self, error: Error, consequence: &str, ctx: &TaskContext) -> Result<()> {
        ctx.cancel.check()?;
        let location = self.bucket.location();
        if error.class != Class::Lab {
            ctx.warn(format!("the shared cache at {location}: {error}; {consequence}"));
        } else if self.reachable.swap(false, Ordering::Relaxed) {
            ctx.warn(format!("the shared cache at {location} is unavailable, so this run goes on without it: {error}"));
        }
        Ok(())
    }

    /// Stores bytes in compressed form.
    pub fn put(&self, name: &str, ctx: &TaskContext, produce: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        self.bucket.put(name, &ctx.cancel, |to| {
            let mut encoder = zstd::Encoder::new(to, 1).context(|| "cannot compress")?;
            produce(&mut encoder)?;
            encoder.finish().map(drop).context(|| "cannot compress")
        })
    }

    /// Copies what `put` stored, and fails unless it has this digest and at most this size.
    pub fn get(&self, name: &str, sha256: Digest, max_size: u64, to: impl Write, ctx: &TaskContext) -> Result<()> {
        let body = self.bucket.get(name, ctx)?.ok_or_else(|| Error::failed(format!("{name} is missing")))?;
        let content = zstd::Decoder::new(body).map(|content| content.take(max_size.saturating_add(1)));
        let copied = content.and_then(|content| fs::copy_hashing(content, to, &ctx.cancel));
        match copied.context(|| format!("{name} is damaged, or cannot be copied"))? {
            (found, _) if found == sha256 => Ok(()),
            _ => Err(Error::failed(format!("{name} is damaged: it does not match its hash"))),
        }
    }

    fn download(&self, key: &Digest, blobs: &Blobs, scratch: &Path, ctx: &TaskContext) -> Result<Option<Action>> {
        let name = record_name(key);
        let mut record = Vec::new();
        let Some(body) = self.bucket.get(&name, ctx)? else { return Ok(None) };
        body.take(MAX_RECORD).read_to_end(&mut record).context(|| format!("cannot read {name}"))?;
        let action = decode(key, &record).ok_or_else(|| Error::failed(format!("{name} is damaged")))?;
        ctx.status("downloading from the shared cache");
        let files: BTreeMap<Digest, u64> =
            action.outputs.values().filter_map(|entry| Some((entry.sha256()?, entry.size()))).collect();
        let missing: Vec<_> = files.into_iter().filter(|(sha256, size)| !blobs.holds(sha256, *size)).collect();
        parallel::map_on(MAX_TRANSFERS, &missing, |&(sha256, size)| {
            let from = scratch.join(sha256.to_string());
            let mut file = fs::with_parents(&from, || std::fs::File::create(&from)).context(|| CANNOT_STORE)?;
            self.get(&blob_name(&sha256), sha256, size, super::files::Sparse(&file), ctx)?;
            // A hole at the end has moved the position, but not the length.
            file.stream_position().and_then(|end| file.set_len(end)).context(|| CANNOT_STORE)?;
            let item = Item { entry: Entry::File { sha256, size, executable: false }, from };
            blobs.absorb(Files([(String::new(), item)].into()), &ctx.cancel).map(drop)
        })?;
        self.ledger.add(&name);
        Ok(Some(action))
    }

    fn upload(&self, key: &Digest, action: &Action, files: &Files, is_new: bool, ctx: &TaskContext) -> Result<()> {
        let name = record_name(key);
        let cancel = &ctx.cancel;
        if is_new || !self.bucket.has(&name, cancel)? {
            ctx.status("uploading to the shared cache");
            let repair = locked(&self.damaged).contains(key);
            let items: BTreeMap<String, &Item> =
                files.0.values().filter_map(|item| Some((blob_name(&item.entry.sha256()?), item))).collect();
            parallel::map_on(MAX_TRANSFERS, &Vec::from_iter(items), |(name, item)| {
                let is_there = !repair && self.bucket.has(name, cancel)?;
                if is_there { Ok(()) } else { self.put(name, ctx, |to| item.write_to(to, cancel)) }
            })?;
            let record = encode(key, &Action { implicit: BTreeMap::new(), ..action.clone() })?;
            self.bucket.put(&name, cancel, |to| to.write_all(record.as_bytes()).context(|| "cannot send it"))?;
        }
        self.ledger.add(&name);
        Ok(())
    }
}

fn record_name(key: &Digest) -> String {
    format!("v1/builds/{key}")
}

fn blob_name(sha256: &Digest) -> String {
    format!("v1/blobs/{sha256}.zst")
}

/// A line with a digest of the key and the rest, so that neither a changed record nor another key's passes.
fn encode(key: &Digest, action: &Action) -> Result<String> {
    let json = serde_json::to_string(action).context(|| "cannot record the build")?;
    Ok(format!("{}\n{json}", Digest::of(format!("{key}{json}"))))
}

fn decode(key: &Digest, record: &[u8]) -> Option<Action> {
    let (digest, json) = str::from_utf8(record).ok()?.split_once('\n')?;
    let is_whole = digest == Digest::of(format!("{key}{json}")).to_string();
    serde_json::from_str::<Action>(json).ok().filter(|action| is_whole && stays_inside(&action.outputs))
}

/// Whether every entry lies in a real folder of the tree, so that none can be made outside it.
fn stays_inside(tree: &Tree) -> bool {
    tree.keys().all(|path| {
        let name = path.rsplit('/').next().unwrap_or(path);
        let in_folder = path.rsplit_once('/').is_none_or(|(folder, _)| tree.get(folder) == Some(&Entry::Folder));
        in_folder && !matches!(name, "" | "." | "..")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn action(entries: &[(&str, Entry)]) -> Action {
        let outputs = entries.iter().map(|(path, entry)| ((*path).to_owned(), entry.clone())).collect();
        Action { outputs, finished: 1, seconds: 0.1, ..Action::default() }
    }

    #[test]
    fn a_record_with_any_bit_flipped_or_under_another_key_is_refused() {
        let key = Digest::of("key");
        let record = encode(&key, &action(&[("a", Entry::Folder), ("a/b", Entry::Folder)])).unwrap().into_bytes();
        assert!(decode(&key, &record).is_some() && decode(&Digest::of("other"), &record).is_none());
        for bit in 0..record.len() * 8 {
            let mut flipped = record.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(decode(&key, &flipped).is_none(), "bit {bit}");
        }
    }

    #[test]
    fn a_record_whose_files_would_lie_outside_their_folder_is_refused() {
        for path in ["a/x", "../x", "/x", "a/../../x", "link/x", "a//x", "..", ""] {
            let link = Entry::Link { target: "..".to_owned() };
            let action = action(&[("a", Entry::Folder), ("link", link), (path, Entry::Folder)]);
            let record = encode(&Digest::of(""), &action).unwrap();
            assert_eq!(decode(&Digest::of(""), record.as_bytes()).is_some(), path == "a/x", "{path}");
        }
    }
}

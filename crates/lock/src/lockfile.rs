//! `boardrig.lock`: what is pinned, and when a pin may be added or moved.
//!
//! Each pin is stored with the digest of the recipe settings that it answers (its spec). A recipe that asks for
//! something else gets a new pin; one that asks for the same keeps its pin until `lock --update`.

use crate::VERSION;
use crate::source::Cache;
use boardrig_core::{Context, Digest, Error, Result, StandIns, TaskContext, fs, locked, text};
use boardrig_recipe::CATALOG_LOCK;
use boardrig_store::{Entry, Tree};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

/// The lock's name in a project's folder.
pub const FILE: &str = "boardrig.lock";
const FORMAT: u64 = 1;
const HEADER: &str = "# Written by boardrig. Commit it; move a pin with `boardrig lock --update NAME`.\n";

/// What the file holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Contents {
    format: u64,
    /// The version that made the lock, or that the user has since accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boardrig: Option<String>,
    /// That version's image format, once the project has built an image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_format: Option<u32>,
    /// The catalog recipes in use, by id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    catalog: BTreeMap<String, Digest>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pins: BTreeMap<String, Pinned>,
}

impl Contents {
    fn to_yaml(&self) -> Result<String> {
        Ok(format!("{HEADER}{}", serde_saphyr::to_string(self).context(|| format!("cannot write {FILE}"))?))
    }

    /// The recipe's pin, if it answers this spec.
    fn pin(&self, id: &str, spec: &Digest) -> Option<&Value> {
        self.pins.get(id).filter(|pinned| pinned.spec == *spec).map(|pinned| &pinned.pin)
    }
}

/// One entry of the lock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pinned {
    spec: Digest,
    pin: Value,
}

impl Pinned {
    fn new(id: &str, spec: &Digest, pin: &impl Serialize) -> Result<Pinned> {
        let mut pin = serde_json::to_value(pin).context(|| format!("cannot pin {id}"))?;
        pin.sort_all_objects();
        Ok(Pinned { spec: *spec, pin })
    }
}

/// What the command line allows.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Refuse any change to the lock.
    pub locked: bool,
    /// Use no network.
    pub offline: bool,
    pub update: Update,
}

/// Which pins are to be resolved afresh.
#[derive(Clone, Debug, Default)]
pub enum Update {
    #[default]
    Nothing,
    /// The pins with these ids.
    Only(BTreeSet<String>),
    All,
}

/// A project's lock, which tasks share. Each change is written at once.
pub struct Lockfile {
    pub policy: Policy,
    /// The user's cache, shared by all their projects.
    pub cache_dir: PathBuf,
    /// The project's folder.
    pub(super) root: PathBuf,
    pub(super) file: Mutex<Contents>,
    pub(super) changes: Mutex<Vec<String>>,
    pub(super) is_detached: bool,
    /// The commits that git sources are taken at, whatever their recipes and pins say, by id.
    pub(super) commits: BTreeMap<String, String>,
    /// The clones that git sources are read from in place of their addresses, by id.
    pub(super) checkouts: BTreeMap<String, PathBuf>,
    /// What is read in place of the files that sources take from this machine.
    pub(super) stand_ins: StandIns,
    /// The pins that this run has made and the file does not get: those of such commits, and of branches' heads.
    pub(super) passing: Mutex<BTreeMap<String, Pinned>>,
}

impl Lockfile {
    /// Reads the lock of the project in `root`. A missing one is empty.
    pub fn open(root: &Path, policy: Policy) -> Result<Lockfile> {
        Ok(Lockfile {
            policy,
            cache_dir: fs::user_cache()?,
            root: root.to_owned(),
            file: Mutex::new(read(root)?),
            changes: Mutex::default(),
            is_detached: false,
            commits: BTreeMap::new(),
            checkouts: BTreeMap::new(),
            stand_ins: StandIns::default(),
            passing: Mutex::default(),
        })
    }

    /// The entry that the file has for this id.
    pub fn entry(&self, id: &str) -> Option<Pinned> {
        locked(&self.file).pins.get(id).cloned()
    }

    /// Notes a pin that holds for this run alone, so that an archive of the run can have it.
    pub(super) fn put_in_passing(&self, id: &str, spec: &Digest, pin: &impl Serialize) -> Result<()> {
        locked(&self.passing).insert(id.to_owned(), Pinned::new(id, spec, pin)?);
        Ok(())
    }

    /// The file's contents, with the pins that hold for this run alone.
    fn in_effect(&self) -> Contents {
        let mut file = locked(&self.file).clone();
        file.pins.extend(locked(&self.passing).clone());
        file
    }

    /// Every SHA-256 that a pin names, and those in the listings of pinned trees.
    pub fn digests(&self) -> BTreeSet<Digest> {
        let file = self.in_effect();
        let mut open: Vec<&Value> = file.pins.values().map(|pinned| &pinned.pin).collect();
        let cache = Cache::of(self);
        let mut found = BTreeSet::new();
        while let Some(value) = open.pop() {
            match value {
                Value::Object(fields) => {
                    open.extend(fields.values());
                    let tree = fields.get("tree").and_then(|digest| cache.tree(&digest.as_str()?.parse().ok()?));
                    found.extend(tree.iter().flat_map(Tree::values).filter_map(Entry::sha256));
                }
                Value::Array(items) => open.extend(items),
                _ => found.extend(value.as_str().and_then(|text| text.parse::<Digest>().ok())),
            }
        }
        found
    }

    /// Whether the user asked to move this pin.
    pub fn is_updating(&self, id: &str) -> bool {
        match &self.policy.update {
            Update::Nothing => false,
            Update::Only(ids) => ids.contains(id),
            Update::All => true,
        }
    }

    /// The pin to honour: the project's, or else the one that the catalog was tested with. `None` asks the caller to
    /// resolve afresh. Either way the caller then calls `put`.
    pub fn get<P: DeserializeOwned>(&self, id: &str, spec: &Digest) -> Result<Option<P>> {
        static CATALOG: LazyLock<Contents> = LazyLock::new(|| parse(CATALOG_LOCK).unwrap_or_default());
        self.check_frozen(id, spec)?;
        let pinned = locked(&self.file).pin(id, spec).or_else(|| CATALOG.pin(id, spec)).cloned();
        match pinned {
            Some(pin) if !self.is_updating(id) => {
                serde_json::from_value(pin).map(Some).map_err(|cause| malformed(format!("the pin of {id}: {cause}")))
            }
            _ => Ok(None),
        }
    }

    /// Whether the project's own lock has a pin that answers this spec.
    pub fn has(&self, id: &str, spec: &Digest) -> bool {
        locked(&self.file).pin(id, spec).is_some()
    }

    /// Under `--locked`, fails unless the lock has a pin that answers this spec.
    pub fn check_frozen(&self, id: &str, spec: &Digest) -> Result<()> {
        match locked(&self.file).pins.get(id) {
            None if self.policy.locked => Err(frozen(format!("{id} has no pin"))),
            Some(pinned) if self.policy.locked && pinned.spec != *spec => {
                Err(frozen(format!("{id} has changed since it was pinned")))
            }
            _ => Ok(()),
        }
    }

    /// Stores a pin, unless the lock has it already. A pin holds no address and no path of this machine.
    pub fn put(&self, id: &str, spec: &Digest, pin: &impl Serialize, ctx: &TaskContext) -> Result<()> {
        let new = Pinned::new(id, spec, pin)?;
        let old = locked(&self.file).pins.get(id).cloned();
        if old.as_ref() == Some(&new) {
            return Ok(());
        }
        if self.policy.locked {
            return Err(frozen(format!("the pin of {id} would change")));
        }
        self.edit(ctx, |file| drop(file.pins.insert(id.to_owned(), new.clone())))?;
        let Some(old) = old else {
            locked(&self.changes).push(format!("{id}: pinned"));
            return Ok(());
        };
        for difference in differences(&old.pin, &new.pin) {
            ctx.info(format!("{id}: {difference}"));
            locked(&self.changes).push(format!("{id}: {difference}"));
        }
        Ok(())
    }

    /// Records the catalog recipes in use. One that differs from its record is warned of until the user accepts it.
    pub fn use_catalog(&self, in_use: &BTreeMap<String, Digest>, ctx: &TaskContext) -> Result<()> {
        let recorded = locked(&self.file).catalog.clone();
        let mut accepted = BTreeMap::new();
        for (id, digest) in in_use.iter().filter(|(id, digest)| recorded.get(*id) != Some(digest)) {
            let change = match recorded.get(id) {
                None if self.policy.locked => return Err(frozen(format!("the catalog recipe {id} is not recorded"))),
                None => "recorded from the catalog".to_owned(),
                Some(old) if self.is_updating(id) => format!("catalog recipe {} → {}", old.short(), digest.short()),
                Some(_) => {
                    let message = format!("the catalog recipe {id} is not the one in {FILE}, so results may move");
                    let help = format!(
                        "accept it with `boardrig lock --update {id}`, or use the boardrig that wrote the lock"
                    );
                    if self.policy.locked {
                        return Err(Error::usage(message).help(help));
                    }
                    ctx.warn(format!("{message}: {help}"));
                    continue;
                }
            };
            locked(&self.changes).push(format!("{id}: {change}"));
            accepted.insert(id.clone(), *digest);
        }
        if accepted.is_empty() { Ok(()) } else { self.edit(ctx, |file| file.catalog.append(&mut accepted)) }
    }

    /// Drops the entries of recipes that no longer exist.
    pub fn prune(&self, exists: impl Fn(&str) -> bool, ctx: &TaskContext) -> Result<()> {
        let file = locked(&self.file).clone();
        let gone: BTreeSet<&String> = file.pins.keys().chain(file.catalog.keys()).filter(|id| !exists(id)).collect();
        if gone.is_empty() || self.policy.locked {
            return Ok(());
        }
        locked(&self.changes).extend(gone.iter().map(|id| format!("{id}: removed")));
        self.edit(ctx, |file| {
            file.pins.retain(|id, _| !gone.contains(id));
            file.catalog.retain(|id, _| !gone.contains(id));
        })
    }

    /// The text of a lock of this boardrig's that has only the entries with these ids.
    pub fn excerpt(&self, ids: &BTreeSet<String>, image_format: u32) -> Result<String> {
        let mut file = self.in_effect();
        file.pins.retain(|id, _| ids.contains(id));
        file.catalog.retain(|id, _| ids.contains(id));
        Contents { boardrig: Some(VERSION.to_owned()), image_format: Some(image_format), ..file }.to_yaml()
    }

    /// What this process changed in the lock, a line for each difference.
    pub fn changes(&self) -> Vec<String> {
        if self.is_detached {
            return Vec::new();
        }
        let mut changes = locked(&self.changes).clone();
        changes.sort();
        changes
    }

    /// Under `--offline`, fails with what the network would have been needed for.
    pub fn need_network(&self, purpose: &str) -> Result<()> {
        if self.policy.offline {
            return Err(Error::lab(format!("the network is needed to {purpose}, but the run is offline"))
                .help("run once without `--offline` to fill the cache"));
        }
        Ok(())
    }

    /// Changes the file as it is on disk now, so that two runs keep each other's pins.
    pub(super) fn edit(&self, ctx: &TaskContext, change: impl FnOnce(&mut Contents)) -> Result<()> {
        if self.is_detached {
            change(&mut locked(&self.file));
            return Ok(());
        }
        let _guard = fs::lock(&self.root.join(".boardrig/locks/lock-file"), FILE, ctx)?;
        let mut file = read(&self.root)?;
        // An older lock gets no version by the way, which would hide that its images were another's.
        if file.pins.is_empty() && file.boardrig.is_none() {
            file.boardrig = Some(VERSION.to_owned());
        }
        change(&mut file);
        fs::write_atomic(&self.root.join(FILE), file.to_yaml()?)?;
        *locked(&self.file) = file;
        Ok(())
    }
}

fn frozen(what: String) -> Error {
    Error::usage(format!("{what}, and `--locked` forbids changing {FILE}"))
        .help("run `boardrig lock` and commit the result")
}

fn malformed(cause: String) -> Error {
    Error::usage(format!("{FILE} is malformed: {cause}"))
        .help("restore it from version control, or delete it to pin everything afresh")
}

pub(super) fn read(root: &Path) -> Result<Contents> {
    match std::fs::read_to_string(root.join(FILE)) {
        Ok(text) => parse(&text),
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {
            Ok(Contents { format: FORMAT, ..Contents::default() })
        }
        Err(cause) => Err(malformed(cause.to_string())),
    }
}

fn parse(text: &str) -> Result<Contents> {
    #[derive(Deserialize)]
    struct Header {
        format: u64,
    }
    fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
        let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
        serde_saphyr::from_str_with_options(text, options).map_err(|cause| malformed(cause.to_string()))
    }
    if text.lines().any(|line| line.starts_with("<<<<<<<")) {
        return Err(malformed("it has merge conflict markers".to_owned()));
    }
    // Every run reads the file, so it is parsed a second time only to tell another format from a fault.
    let file = read::<Contents>(text);
    let format = if let Ok(file) = &file { file.format } else { read::<Header>(text)?.format };
    match format {
        FORMAT => file,
        other => Err(Error::usage(format!("{FILE} has format {other}, and this boardrig reads {FORMAT}"))
            .help("upgrade boardrig")),
    }
}

/// `path: old → new` for each value that differs between two pins.
fn differences(old: &Value, new: &Value) -> Vec<String> {
    let [old, new] = [old, new].map(|pin| BTreeMap::from_iter(flatten(String::new(), pin)));
    let mut lines = Vec::new();
    for path in BTreeSet::from_iter(old.keys().chain(new.keys()).filter(|path| old.get(*path) != new.get(*path))) {
        let [before, after] = [&old, &new].map(|values| values.get(path).map_or("none", String::as_str));
        lines.push(format!("{path}{before} → {after}"));
    }
    lines
}

/// The path and text of each value below this one.
fn flatten(path: String, value: &Value) -> Vec<(String, String)> {
    match value {
        Value::Object(map) => map.iter().flat_map(|(key, value)| flatten(format!("{path}{key} "), value)).collect(),
        Value::Array(items) => vec![(path, text::list(items.iter().map(Value::to_string)))],
        Value::String(text) => vec![(path, text.clone())],
        other => vec![(path, other.to_string())],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_and_hashes_that_look_like_other_values_stay_text() {
        let texts = ["1.10", "20240101", "1234e56", "0755", "0x10", "1:2", "1_000", "no", "null", "~", "1e999", ".inf"];
        let pinned = Pinned { spec: "1".repeat(64).parse().unwrap(), pin: serde_json::json!(texts) };
        let file = Contents { format: FORMAT, pins: [("source/x".to_owned(), pinned)].into(), ..Contents::default() };
        let yaml = serde_saphyr::to_string(&file).unwrap();
        assert_eq!(parse(&yaml).unwrap(), file);
        assert_eq!(parse(&format!("\u{feff}{HEADER}{yaml}").replace('\n', "\r\n")).unwrap(), file);
    }
}

//! Puts packages' files into a root that has no dpkg to do it.
//!
//! No script runs. The records say so, with the state `unpacked`, and they serve the SBOM and later entries. As with
//! dpkg, an edited configuration file stays, and no package may overwrite another's file unless it `Replaces` that one.

use super::control::{STATUS, Stanza};
use super::deb::{Deb, text_of};
use super::relation::Providers;
use super::select;
use crate::archive::{Member, MemberKind};
use crate::content::Content;
use crate::inputs::Inputs;
use crate::tree::{Id, Kind, Node, Tree};
use boardrig_core::{Context, Error, Result, text};
use openssl::hash::{MessageDigest, hash};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const INFO: &str = "/var/lib/dpkg/info";
const TRIGGERS: &str = "/var/lib/dpkg/triggers";

/// Puts in the files that dpkg needs in order to run, with no record: it installs them again itself.
pub fn extract(essential: &[&Deb], all: &[&Deb], tree: &mut Tree, inputs: &mut Inputs) -> Result<()> {
    if essential.is_empty() {
        return Ok(());
    }
    let is_merged = all.iter().any(|deb| matches!(deb.stanza.name(), "usrmerge" | "usr-is-merged"));
    let has_lib64 = all.iter().any(|deb| deb.stanza.architecture() == "amd64");
    for folder in ["bin", "sbin", "lib", "lib64"] {
        if is_merged && (has_lib64 || folder != "lib64") && tree.entry(folder).is_none() {
            tree.folder(&format!("/usr/{folder}"))?;
            tree.put(&format!("/{folder}"), Node::link(&format!("usr/{folder}")))?;
        }
    }
    for deb in base_files_first(essential) {
        inputs.ctx.status(format!("unpacking {}", deb.stanza.name()));
        deb.members("data", inputs)?.into_iter().try_for_each(|member| put(member, tree))?;
    }
    // An alternative, which base-files uses before any awk has been configured.
    if tree.entry("/usr/bin/awk").is_none() && tree.entry("/usr/bin/mawk").is_some() {
        tree.put("/usr/bin/awk", Node::link("mawk"))?;
    }
    tree.write(STATUS, tree.bytes_or_empty(STATUS)?, 0o644).map(drop)
}

/// base-files brings the links of a merged /usr, which the others' paths go through.
fn base_files_first<'a>(debs: &[&'a Deb]) -> Vec<&'a Deb> {
    let mut sorted = debs.to_vec();
    sorted.sort_by_key(|deb| deb.stanza.name() != "base-files");
    sorted
}

/// As with dpkg, a folder that exists is neither changed nor replaced by a link.
fn put(member: Member, tree: &mut Tree) -> Result<()> {
    let kept = match &member.kind {
        MemberKind::Node(Node { kind: Kind::Folder(_), .. }) => tree.find(&member.path),
        MemberKind::Node(Node { kind: Kind::Link(_), .. }) => tree.entry(&member.path),
        _ => None,
    };
    if kept.is_some_and(|id| tree.is_folder(id)) { Ok(()) } else { member.put(tree, "/").map(drop) }
}

/// The packages of a root, and whose each file is.
struct Database {
    records: BTreeMap<String, Stanza>,
    /// By node, since a merged /usr gives a file two paths.
    owners: HashMap<Id, String>,
}

/// Unpacks and records the packages. Returns what dpkg would have done as well, each as the end of a sentence.
pub fn install(debs: &[&Deb], installed: Vec<Stanza>, tree: &mut Tree, inputs: &mut Inputs) -> Result<Vec<String>> {
    let new = Vec::from_iter(debs.iter().map(|deb| &deb.stanza));
    let kept = installed.iter().filter(|old| !new.iter().any(|new| new.is_same_package(old)));
    let after = Vec::from_iter(kept.chain(new.iter().copied()));
    if let Some(refused) = select::outdated(&new, &after).first() {
        return Err(
            Error::failed(format!("the packages break or conflict with {}", refused.title())).help("leave one out")
        );
    }
    let records = Stanza::all(tree)?.into_iter().map(|old| (old.id(), old)).collect();
    let mut database = Database { records, owners: HashMap::new() };
    for package in &installed {
        let list = tree.text_or_empty(&format!("{INFO}/{}.list", package.id()))?;
        database.owners.extend(list.lines().filter_map(|path| tree.entry(path)).map(|node| (node, package.id())));
    }
    for old in installed.iter().filter(|old| new.iter().any(|new| new.is_same_package(old))) {
        database.remove_files(old, tree)?;
    }
    let mut scripts = Vec::new();
    let mut triggers = BTreeSet::new();
    for deb in base_files_first(debs) {
        let name = deb.stanza.name();
        inputs.ctx.status(format!("unpacking {name}"));
        let control = deb.members("control", inputs)?;
        let skipped = control.iter().filter(|member| matches!(member.path.as_str(), "preinst" | "postinst"));
        scripts.extend(skipped.map(|script| format!("{name}'s {}", script.path)));
        let data = deb.members("data", inputs)?;
        triggers.extend(activated(&data, tree)?);
        database.unpack(deb, control, data, tree).map_err(|error| error.during(format!("cannot unpack {name}")))?;
    }
    tree.write(STATUS, String::from_iter(database.records.values().map(|stanza| format!("{}\n\n", stanza.0))), 0o644)?;
    tree.write(&format!("{INFO}/format"), "1\n", 0o644)?;
    tree.folder("/var/lib/dpkg/updates")?;
    for trigger in &triggers {
        let pending = format!("{TRIGGERS}/Unincorp");
        tree.write(&pending, tree.text_or_empty(&pending)? + &format!("{trigger} -\n"), 0o644)?;
    }
    let needs = select::unmet(&after).into_iter().filter(|need| new.iter().any(|new| new.name() == need.package));
    let needs = Vec::from_iter(needs.map(|need| need.text()));
    let undone =
        [("running", scripts), ("running the triggers of", Vec::from_iter(triggers)), ("the dependencies", needs)];
    let undone = undone.into_iter().filter(|(_, items)| !items.is_empty());
    Ok(undone.map(|(what, items)| format!("{what} {}", text::list(items))).collect())
}

/// The folders that some package watches, and that these files go into.
fn activated(data: &[Member], tree: &Tree) -> Result<Vec<String>> {
    let interests = tree.text_or_empty(&format!("{TRIGGERS}/File"))?;
    let watched = interests.lines().filter_map(|line| line.split(' ').next());
    let hit =
        watched.filter(|path| data.iter().any(|member| format!("/{}/", member.path).starts_with(&format!("{path}/"))));
    Ok(hit.map(str::to_owned).collect())
}

/// A record's configuration files, each with the hash of the package's own copy.
fn conffiles(record: &Stanza) -> HashMap<&str, &str> {
    let lines = record.field("Conffiles").lines().map(|line| line.trim().trim_end_matches(" obsolete"));
    lines.filter_map(|line| line.rsplit_once(' ')).collect()
}

fn md5(content: &Content) -> Result<String> {
    hash(MessageDigest::md5(), &content.bytes()?).map(hex::encode).context(|| "cannot hash a configuration file")
}

impl Database {
    /// Removes the files of a version that is being replaced, except its configuration.
    fn remove_files(&self, old: &Stanza, tree: &mut Tree) -> Result<()> {
        let info = format!("{INFO}/{}", old.id());
        let configuration = tree.text_or_empty(&format!("{info}.conffiles"))?;
        for path in tree.text_or_empty(&format!("{info}.list"))?.lines() {
            if !configuration.lines().any(|kept| kept == path) && !tree.leads_to_folder(path) {
                tree.remove(path);
            }
        }
        for path in tree.matching(&format!("{info}.*"))? {
            // The pattern of `python3` also matches the files of `python3.11`.
            if path.rsplit_once('.').is_some_and(|(stem, _)| stem == info) {
                tree.remove(&path);
            }
        }
        Ok(())
    }

    fn unpack(&mut self, deb: &Deb, control: Vec<Member>, data: Vec<Member>, tree: &mut Tree) -> Result<()> {
        let id = deb.stanza.id();
        let old = self.records.values().find(|old| old.is_same_package(&deb.stanza)).cloned();
        let old_hashes = old.as_ref().map(conffiles).unwrap_or_default();
        let configuration = text_of(&control, "conffiles")?;
        let mut hashes = String::new();
        let mut list = String::new();
        for mut member in data {
            let path = format!("/{}", if member.path.is_empty() { "." } else { &member.path });
            if !self.may_take(&path, &deb.stanza, tree)? {
                continue;
            }
            list += &format!("{path}\n");
            if let MemberKind::Node(Node { kind: Kind::File(content), .. }) = &member.kind
                && configuration.lines().any(|line| line.trim() == path)
            {
                let shipped = md5(content)?;
                hashes += &format!("\n {path} {shipped}");
                let present = tree.content(&path).map(md5).transpose()?;
                let earlier = old_hashes.get(path.as_str()).copied();
                if present.as_deref() != earlier && present.as_ref() != Some(&shipped) {
                    if earlier == Some(&shipped) {
                        continue;
                    }
                    member.path += ".dpkg-dist";
                }
            }
            put(member, tree)?;
            self.owners.extend(tree.entry(&path).map(|node| (node, id.clone())));
        }
        tree.write(&format!("{INFO}/{id}.list"), list, 0o644)?;
        for member in control.into_iter().filter(|member| !matches!(member.path.as_str(), "" | "control")) {
            Member { path: format!("{id}.{}", member.path), ..member }.put(tree, INFO)?;
        }
        let sha256 = deb.item.entry.sha256().expect("it is a regular file");
        let mut record = format!("{}\nStatus: install ok unpacked\nSHA256: {sha256}", deb.stanza.0);
        if !hashes.is_empty() {
            record += &format!("\nConffiles:{hashes}");
        }
        self.records.retain(|_, old| !old.is_same_package(&deb.stanza));
        self.records.insert(id, Stanza(record));
        Ok(())
    }

    /// Whether a package gets a path. If another has a file there, one must replace the other.
    fn may_take(&self, path: &str, new: &Stanza, tree: &mut Tree) -> Result<bool> {
        if tree.leads_to_folder(path) {
            return Ok(true);
        }
        let owner = tree.entry(path).and_then(|node| self.owners.get(&node));
        let Some(owner) = owner.and_then(|id| self.records.get(id)).filter(|owner| owner.name() != new.name()) else {
            return Ok(true);
        };
        if replaces(owner, new) {
            return Ok(false);
        }
        if !replaces(new, owner) {
            let error = Error::failed(format!("{path} belongs to {}, and would be overwritten", owner.title()));
            return Err(error.help("the package must declare `Replaces`; or `remove` the file in an earlier entry"));
        }
        let list = format!("{INFO}/{}.list", owner.id());
        let paths = tree.text_or_empty(&list)?;
        let others = paths.lines().filter(|other| tree.entry(other) != tree.entry(path));
        tree.write(&list, String::from_iter(others.map(|other| format!("{other}\n"))), 0o644).map(|_| true)
    }
}

fn replaces(one: &Stanza, other: &Stanza) -> bool {
    !Providers::of([other]).meeting(&one.relations("Replaces").concat()).is_empty()
}

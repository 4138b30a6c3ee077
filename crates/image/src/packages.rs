//! Debian packages: unpacking them as dpkg does.
//!
//! No code of the board's architecture runs, so neither do maintainer scripts. dpkg's database says so: a package is
//! recorded as `unpacked`, and `dpkg --configure -a` on the board can finish the work.

use super::archive::{self, Member, MemberKind};
use super::inputs::{Inputs, read_checked};
use super::tree::{Kind, Node, Tree};
use boardrig_core::{Context, Error, Result, text};
use boardrig_recipe::Text;
use boardrig_store::{Entry, Item};
use std::collections::{BTreeMap, BTreeSet};

const STATUS: &str = "/var/lib/dpkg/status";
const INFO: &str = "/var/lib/dpkg/info";

/// One package's lines in a control or status file.
struct Stanza(String);

impl Stanza {
    fn all(tree: &Tree, path: &str) -> Result<Vec<Stanza>> {
        let bytes = tree.bytes_or_empty(path)?;
        let text = String::from_utf8_lossy(&bytes);
        let stanzas = text.split("\n\n").map(|stanza| stanza.trim_matches('\n')).filter(|stanza| !stanza.is_empty());
        Ok(stanzas.map(|stanza| Stanza(stanza.to_owned())).collect())
    }

    fn field(&self, name: &str) -> &str {
        let mut fields = self.0.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value.trim())
    }

    /// The name under which dpkg files the package.
    fn id(&self) -> String {
        match self.field("Multi-Arch") {
            "same" => format!("{}:{}", self.field("Package"), self.field("Architecture")),
            _ => self.field("Package").to_owned(),
        }
    }
}

struct Deb {
    stanza: Stanza,
    control: Vec<Member>,
    data: Vec<Member>,
}

/// Unpacks the `.deb` files of an input, and records them in dpkg's database.
pub fn install(from: &Text, tree: &mut Tree, inputs: &mut Inputs) -> Result<()> {
    let mut files = inputs.files(from)?;
    files.retain(|(name, _)| name.to_lowercase().ends_with(".deb"));
    if files.is_empty() {
        let error = Error::failed(format!("`{}` has no `.deb` file", from.value));
        return Err(error.help("name a package, a folder of packages, or a `source` with `debian:`"));
    }
    let mut debs = Vec::new();
    for (name, item) in files {
        inputs.ctx.status(format!("unpacking {name}"));
        debs.push(Deb::read(item, inputs).map_err(|error| error.during(format!("cannot unpack {name}")))?);
    }
    // base-files brings the links of a merged /usr, which the others' paths go through.
    debs.sort_by_cached_key(|deb| (deb.stanza.id() != "base-files", deb.stanza.id()));
    if let Some([twice, _]) = debs.array_windows().find(|[a, b]| a.stanza.id() == b.stanza.id()) {
        return Err(Error::failed(format!("`{}` has {} twice", from.value, twice.stanza.id())).help("keep one version"));
    }
    let mut status: BTreeMap<String, Stanza> =
        Stanza::all(tree, STATUS)?.into_iter().map(|old| (old.id(), old)).collect();
    check_architectures(&debs, &status, tree)?;
    drop_replaced(&debs, &status, tree)?;
    for deb in debs {
        let id = deb.stanza.id();
        let stanza = deb.unpack(tree).map_err(|error| error.during(format!("cannot unpack {id}")))?;
        status.insert(id, stanza);
    }
    tree.write(STATUS, status.values().map(|stanza| format!("{}\n\n", stanza.0)).collect::<String>(), 0o644)?;
    tree.write(&format!("{INFO}/format"), "1\n", 0o644)?;
    tree.folder("/var/lib/dpkg/updates").map(drop)
}

fn check_architectures(debs: &[Deb], status: &BTreeMap<String, Stanza>, tree: &Tree) -> Result<()> {
    let added = tree.text_or_empty("/var/lib/dpkg/arch")?;
    let mut known: BTreeSet<&str> = status.values().map(|old| old.field("Architecture")).chain(added.lines()).collect();
    known.retain(|architecture| !matches!(*architecture, "" | "all"));
    for deb in debs.iter().filter(|deb| deb.stanza.field("Architecture") != "all") {
        let name = deb.stanza.field("Package");
        let architecture = deb.stanza.field("Architecture");
        if !known.is_empty() && !known.contains(architecture) {
            let error = Error::failed(format!("{name} is for {architecture}, but the image has {}", text::list(known)));
            return Err(error.help("use packages of one architecture, or list both in /var/lib/dpkg/arch first"));
        }
        known.insert(architecture);
    }
    Ok(())
}

/// Removes the files of the versions that these packages replace, except their configuration.
fn drop_replaced(debs: &[Deb], status: &BTreeMap<String, Stanza>, tree: &mut Tree) -> Result<()> {
    for id in debs.iter().map(|deb| deb.stanza.id()).filter(|id| status.contains_key(id)) {
        let info = format!("{INFO}/{id}");
        let list = tree.text_or_empty(&format!("{info}.list"))?;
        let configuration = tree.text_or_empty(&format!("{info}.conffiles"))?;
        for path in list.lines() {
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
    }
    Ok(())
}

impl Deb {
    fn read(item: &Item, inputs: &mut Inputs) -> Result<Deb> {
        let mut control = Vec::new();
        let mut data = None;
        read_checked(item, &inputs.ctx.cancel, |from| {
            let mut parts = ar::Archive::new(from);
            while let Some(part) = parts.next_entry() {
                let part = part.context(|| "it is not a Debian package")?;
                match part.header().identifier() {
                    name if name.starts_with(b"control.tar") => control = archive::members(part, inputs)?,
                    name if name.starts_with(b"data.tar") => data = Some(archive::members(part, inputs)?),
                    _ => {}
                }
            }
            Ok(())
        })?;
        let file = control.iter().find(|member| member.path == "control").map(|member| &member.kind);
        let (Some(MemberKind::Node(Node { kind: Kind::File(text), .. })), Some(data)) = (file, data) else {
            return Err(Error::failed("it is not a Debian package: its control file or its data is missing"));
        };
        let Entry::File { sha256, .. } = item.entry else { unreachable!("`Inputs::files` gives regular files") };
        let text = String::from_utf8_lossy(&text.bytes()?).trim().to_owned();
        let stanza = Stanza(format!("{text}\nStatus: install ok unpacked\nSHA256: {sha256}"));
        let id = stanza.id();
        if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:_".contains(c)) {
            return Err(Error::failed(format!("`{id}` cannot name a Debian package")));
        }
        Ok(Deb { stanza, control, data })
    }

    /// As with dpkg, a folder that exists is neither changed nor replaced by a link.
    fn unpack(self, tree: &mut Tree) -> Result<Stanza> {
        let id = self.stanza.id();
        let mut list = String::new();
        for member in self.data {
            let path = format!("/{}", if member.path.is_empty() { "." } else { &member.path });
            list += &format!("{path}\n");
            let kept = match &member.kind {
                MemberKind::Node(Node { kind: Kind::Folder(_), .. }) => tree.find(&path),
                MemberKind::Node(Node { kind: Kind::Link(_), .. }) => tree.entry(&path),
                _ => None,
            };
            if !kept.is_some_and(|id| tree.is_folder(id)) {
                member.put(tree, "/")?;
            }
        }
        tree.write(&format!("{INFO}/{id}.list"), list, 0o644)?;
        for member in self.control.into_iter().filter(|member| !matches!(member.path.as_str(), "" | "control")) {
            Member { path: format!("{id}.{}", member.path), ..member }.put(tree, INFO)?;
        }
        Ok(self.stanza)
    }
}

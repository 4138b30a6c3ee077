//! What an image says about itself: its manifest.
//!
//! One `Manifest` is written twice. The copy inside the image lets a running board tell which image it has. The copy
//! beside it adds what the image cannot hold: its own hash, and a list of every file.

use super::Request;
use super::inventory::Inventory;
use super::kernel::Installed;
use super::layout::Part;
use super::read_only::Verity;
use super::tree::{Kind, Node, ROOT, Tree};
use boardrig_core::{Cancel, Context, Digest, Error, Result};
use boardrig_store::{Entry, Item};
use mkext4::SpecialKind;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// Where a running board tells which image it has.
pub const MANIFEST_PATH: &str = "/etc/boardrig/manifest.json";
const FORMAT: u32 = 1;

/// Which image this is. Two images with one `identity` have the same bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub identity: Digest,
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "image {} ({})", self.name, self.identity.short())
    }
}

impl Identity {
    /// Reads either manifest.
    pub fn parse(manifest: &[u8]) -> Result<Identity> {
        let manifest: Value = serde_json::from_slice(manifest).context(|| "cannot read the image's manifest")?;
        if let Some(format) = manifest["format"].as_u64().filter(|format| *format > FORMAT.into()) {
            let message = format!("the image's manifest has format {format}, and this boardrig reads {FORMAT}");
            return Err(Error::failed(message).help("upgrade boardrig"));
        }
        serde_json::from_value(manifest).context(|| "cannot read the image's manifest")
    }
}

/// The content of `manifest.json`.
#[derive(Serialize)]
pub struct Manifest {
    format: u32,
    pub name: String,
    pub identity: Digest,
    /// The image's size and hash. Only beside the image, which cannot hold its own hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Value>,
    table: &'static str,
    partitions: Vec<Partition>,
    /// A file's hash, or one that stands for a whole folder.
    pub inputs: BTreeMap<String, Input>,
    modules: Vec<Installed>,
    #[serde(flatten)]
    pub inventory: Inventory,
    #[serde(skip)]
    secrets: Vec<String>,
}

/// Something that the image was made from.
#[derive(Serialize)]
pub struct Input {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    pub sha256: Digest,
}

#[derive(Serialize)]
struct Partition {
    name: String,
    number: u32,
    /// The copy inside the image lacks both where they depend on content, of which that copy is a part.
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    partuuid: String,
    filesystem: Option<&'static str>,
    label: Option<String>,
    uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verity: Option<Verity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<Listing>,
}

/// A filesystem's files, by path.
pub type Listing = BTreeMap<String, FileInfo>;

/// All that a filesystem records of a path.
#[derive(PartialEq, Serialize)]
pub struct FileInfo {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub mode: String,
    pub owner: String,
    pub mtime: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
    /// Of a link, or a device's numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub xattrs: BTreeMap<String, String>,
}

/// Lists every file of a tree, and hashes those that hold no secret.
pub fn listing(tree: &Tree, cancel: &Cancel) -> Result<Listing> {
    let mut listing = Listing::new();
    for visit in tree.walk(ROOT) {
        let Node { kind, meta } = &tree.nodes[visit.id];
        let (kind, content, target) = match kind {
            Kind::Folder(_) => ("folder", None, None),
            Kind::File(content) => ("file", Some(content), None),
            Kind::Link(target) => ("link", None, Some(target.clone())),
            Kind::Special(SpecialKind::Char { major, minor }) => ("char", None, Some(format!("{major}:{minor}"))),
            Kind::Special(SpecialKind::Block { major, minor }) => ("block", None, Some(format!("{major}:{minor}"))),
            Kind::Special(SpecialKind::Fifo) => ("fifo", None, None),
            Kind::Special(SpecialKind::Socket) => ("socket", None, None),
        };
        // A hash or a size would help to guess a secret. Tools leave copies of the account files beside them.
        let is_copy = !tree.secret.is_empty() && tree.is_from_command(visit.id) && visit.path.starts_with("/etc/");
        let content = if is_copy || tree.secret.contains(&visit.id) { None } else { content };
        let sha256 = content.map(|content| content.sha256(cancel)).transpose();
        let file = FileInfo {
            kind,
            mode: format!("{:04o}", meta.mode),
            owner: format!("{}:{}", meta.owner.uid, meta.owner.gid),
            mtime: meta.mtime,
            size: content.map(|content| content.size),
            sha256: sha256.map_err(|error| error.during(&visit.path))?,
            target,
            xattrs: meta.xattrs.iter().map(|(name, value)| (name.clone(), hex::encode(value))).collect(),
        };
        listing.insert(visit.path, file);
    }
    Ok(listing)
}

/// A command may have used a secret in a name, a link's target or an attribute.
fn without_secret(files: Listing, secret: &str) -> Listing {
    let mut masked = Listing::new();
    for (path, mut file) in files {
        file.target = file.target.map(|target| target.replace(secret, "***"));
        file.xattrs.retain(|_, value| !value.contains(&hex::encode(secret)));
        masked.insert(path.replace(secret, "***"), file);
    }
    masked
}

impl Manifest {
    /// The manifest of an image whose partitions have all their other files.
    pub fn new(request: &Request, table: &'static str, parts: &[Part], modules: Vec<Installed>) -> Result<Manifest> {
        let partitions = parts.iter().map(|part| Partition {
            name: part.name.clone(),
            number: part.slot.number,
            offset: if part.slot.range.is_empty() { None } else { Some(part.slot.range.start) },
            size: Some(part.slot.size()).filter(|size| *size > 0),
            partuuid: part.slot.partuuid.clone(),
            filesystem: part.volume.as_ref().map(|volume| volume.kind()),
            label: part.volume.as_ref().map(|volume| volume.label.clone()),
            uuid: part.volume.as_ref().filter(|volume| volume.kind() != "squashfs").map(|volume| volume.uuid_text()),
            verity: None,
            files: None,
        });
        let inputs = request.inputs.iter().map(|(place, files)| match Vec::from_iter(&files.0)[..] {
            [(name, &Item { entry: Entry::File { sha256, .. }, .. })] => {
                (place.clone(), Input { file: Some(name.clone()), sha256 })
            }
            _ => (place.clone(), Input { file: None, sha256: files.digest() }),
        });
        let trees = parts.iter().filter_map(|part| Some(&part.volume.as_ref()?.tree));
        Ok(Manifest {
            format: FORMAT,
            name: request.name.to_owned(),
            identity: request.identity,
            image: None,
            table,
            partitions: partitions.collect(),
            inputs: inputs.collect(),
            modules,
            secrets: request.secrets.values().cloned().collect(),
            inventory: Inventory::read(trees)?,
        })
    }

    /// Its text, as it is so far.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a manifest has string keys") + "\n"
    }

    /// Lists every file and each partition's final place, which only the manifest beside the image does.
    pub fn list_files(&mut self, parts: &[Part], cancel: &Cancel) -> Result<()> {
        for (partition, part) in self.partitions.iter_mut().zip(parts) {
            partition.offset = Some(part.slot.range.start);
            partition.size = Some(part.slot.size());
            partition.verity = part.verity.clone();
            partition.files = part.volume.as_ref().map(|volume| listing(&volume.tree, cancel)).transpose()?;
            for secret in &self.secrets {
                partition.files = partition.files.take().map(|files| without_secret(files, secret));
            }
        }
        Ok(())
    }
}

//! What an image says about itself: the manifest inside it, the fuller one beside it, and a CycloneDX SBOM.

use super::Request;
use super::card::{Part, derived_uuid};
use super::kernel::Installed;
use super::packages::{self, Package};
use super::tree::{Kind, Node, Tree};
use super::volume::uuid_text;
use boardrig_core::{Cancel, Context, Digest, Error, Result};
use boardrig_store::Entry;
use mkext4::SpecialKind;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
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
        let reading = || "cannot read the image's manifest";
        let manifest: Value = serde_json::from_slice(manifest).context(reading)?;
        if let Some(format) = manifest["format"].as_u64().filter(|format| *format > FORMAT.into()) {
            let error =
                Error::failed(format!("the image's manifest has format {format}, and this boardrig reads {FORMAT}"));
            return Err(error.help("upgrade boardrig"));
        }
        serde_json::from_value(manifest).context(reading)
    }
}

#[derive(Serialize)]
pub struct Manifest {
    format: u32,
    name: String,
    identity: Digest,
    /// Only beside the image, which cannot hold its own hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<Value>,
    table: &'static str,
    partitions: Vec<Partition>,
    /// A file's hash, or one that stands for a whole folder.
    inputs: BTreeMap<String, Input>,
    modules: Vec<Installed>,
    packages: Vec<Package>,
    #[serde(skip)]
    distribution: Option<String>,
}

#[derive(Serialize)]
struct Input {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    sha256: Digest,
}

#[derive(Serialize)]
struct Partition {
    name: String,
    number: u32,
    offset: u64,
    size: u64,
    partuuid: String,
    filesystem: Option<&'static str>,
    label: Option<String>,
    uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<Listing>,
}

pub type Listing = BTreeMap<String, Listed>;

/// All that a filesystem records of a path.
#[derive(PartialEq, Serialize)]
pub struct Listed {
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

pub fn listing(tree: &Tree, cancel: &Cancel) -> Result<Listing> {
    let listed = |Node { kind, meta }: &Node| {
        let (kind, content, target) = match kind {
            Kind::Folder(_) => ("folder", None, None),
            Kind::File(content) => ("file", Some(content), None),
            Kind::Link(target) => ("link", None, Some(target.clone())),
            Kind::Special(SpecialKind::Char { major, minor }) => ("char", None, Some(format!("{major}:{minor}"))),
            Kind::Special(SpecialKind::Block { major, minor }) => ("block", None, Some(format!("{major}:{minor}"))),
            Kind::Special(SpecialKind::Fifo) => ("fifo", None, None),
            Kind::Special(SpecialKind::Socket) => ("socket", None, None),
        };
        Ok(Listed {
            kind,
            mode: format!("{:04o}", meta.mode),
            owner: format!("{}:{}", meta.uid, meta.gid),
            mtime: meta.mtime,
            size: content.map(|content| content.size),
            sha256: content.map(|content| content.sha256(cancel)).transpose()?,
            target,
            xattrs: meta.xattrs.iter().map(|(name, value)| (name.clone(), hex::encode(value))).collect(),
        })
    };
    let entry = |visit: super::tree::Visit| {
        let file = listed(&tree.nodes[visit.id]).map_err(|error: Error| error.during(&visit.path))?;
        Ok((visit.path, file))
    };
    tree.walk().into_iter().map(entry).collect()
}

impl Manifest {
    pub fn new(request: &Request, table: &'static str, parts: &[Part], modules: Vec<Installed>) -> Result<Manifest> {
        let trees = || parts.iter().filter_map(|part| Some(&part.volume.as_ref()?.tree));
        let partition = |part: &Part| Partition {
            name: part.name.clone(),
            number: part.slot.number,
            offset: part.slot.range.start,
            size: part.slot.range.end - part.slot.range.start,
            partuuid: part.slot.partuuid.clone(),
            filesystem: part.volume.as_ref().map(|volume| volume.kind()),
            label: part.volume.as_ref().map(|volume| volume.label.clone()),
            uuid: part.volume.as_ref().map(|volume| volume.uuid_text()),
            files: None,
        };
        let input =
            |files: &boardrig_store::Files| match files.0.first_key_value().map(|(name, item)| (name, &item.entry)) {
                Some((name, Entry::File { sha256, .. })) if files.0.len() == 1 => {
                    Input { file: Some(name.clone()), sha256: *sha256 }
                }
                _ => Input { file: None, sha256: files.digest() },
            };
        let release = trees().find_map(|tree| tree.text("/etc/os-release").ok().flatten()).unwrap_or_default();
        let distribution = release.lines().find_map(|line| line.strip_prefix("ID="));
        Ok(Manifest {
            format: FORMAT,
            name: request.name.to_owned(),
            identity: request.identity,
            image: None,
            table,
            partitions: parts.iter().map(partition).collect(),
            inputs: request.inputs.iter().map(|(name, files)| (name.clone(), input(files))).collect(),
            modules,
            packages: trees().map(packages::installed).collect::<Result<Vec<_>>>()?.concat(),
            distribution: distribution.map(|id| id.trim_matches(['"', '\'']).to_owned()),
        })
    }

    pub fn inside(&self) -> String {
        serde_json::to_string_pretty(self).expect("a manifest has string keys") + "\n"
    }

    /// Adds what only the manifest beside the image has.
    pub fn list_files(&mut self, parts: &[Part], cancel: &Cancel) -> Result<()> {
        for (partition, part) in self.partitions.iter_mut().zip(parts) {
            partition.files = part.volume.as_ref().map(|volume| listing(&volume.tree, cancel)).transpose()?;
        }
        Ok(())
    }

    pub fn beside(mut self, size: u64, sha256: Digest) -> String {
        self.image = Some(json!({"size": size, "sha256": sha256}));
        self.inside()
    }

    /// The packages, and the inputs that the image was made from.
    pub fn sbom(&self, image: Digest) -> String {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');
        let hashes =
            |sha256: Option<Digest>| Vec::from_iter(sha256.map(|sha256| json!({"alg": "SHA-256", "content": sha256})));
        let mut components = BTreeMap::new();
        for package in &self.packages {
            let [vendor, name, version, architecture] = [
                self.distribution.as_deref().unwrap_or("debian"),
                &package.name,
                &package.version,
                &package.architecture,
            ]
            .map(|part| utf8_percent_encode(part, ESCAPED));
            let space = if package.format == "deb" { format!("deb/{vendor}") } else { "generic".to_owned() };
            let purl = format!("pkg:{space}/{name}@{version}?arch={architecture}");
            let component = json!({"type": "library", "bom-ref": purl, "name": package.name, "version": package.version,
                "purl": purl, "hashes": hashes(package.sha256)});
            components.insert(purl, component);
        }
        for (place, input) in &self.inputs {
            let (reference, name) = (format!("input:{place}"), input.file.as_ref().unwrap_or(place));
            let component =
                json!({"type": "file", "bom-ref": reference, "name": name, "hashes": hashes(Some(input.sha256))});
            components.insert(reference, component);
        }
        let sbom = json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.5",
            "serialNumber": format!("urn:uuid:{}", uuid_text(&derived_uuid(self.identity, "sbom"))),
            "version": 1,
            "metadata": {
                "tools": {"components": [{"type": "application", "name": "boardrig"}]},
                "component": {"type": "operating-system", "bom-ref": "image", "name": self.name,
                    "version": self.identity.short(), "hashes": hashes(Some(image))},
            },
            "components": components.values().collect::<Vec<_>>(),
            "dependencies": [{"ref": "image", "dependsOn": components.keys().collect::<Vec<_>>()}],
        });
        format!("{sbom:#}\n")
    }
}

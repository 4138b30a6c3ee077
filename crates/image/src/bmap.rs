//! bmaptool's block map, version 2.0: which blocks of an image must reach the card, and their hashes.
//!
//! A build writes one beside each image, and flashing reads it to skip the free space.

use boardrig_core::{Context, Digest, Error, Result};
use std::ops::Range;

/// The block size of the maps that boardrig writes.
pub const BLOCK: u64 = 4096;

/// Marks a map that has the zeros which matter, unlike one made from a file's holes.
pub const FROM_LAYOUT: &str = "<!-- Made by boardrig from the image's layout. -->";

/// The content of a `.bmap` file.
pub struct Bmap {
    pub size: u64,
    /// In bytes, ascending.
    pub ranges: Vec<(Range<u64>, Digest)>,
}

/// The file's own hash is taken with zeros in its place.
const UNHASHED: &str = "0000000000000000000000000000000000000000000000000000000000000000";

impl Bmap {
    /// The file's text, with its own checksum filled in.
    pub fn to_xml(&self) -> String {
        let mut mapped = 0;
        let mut lines = String::new();
        for (range, sha256) in &self.ranges {
            let first = range.start / BLOCK;
            let last = (range.end - 1) / BLOCK;
            mapped += last + 1 - first;
            let blocks = if first == last { first.to_string() } else { format!("{first}-{last}") };
            lines += &format!("        <Range chksum=\"{sha256}\">{blocks}</Range>\n");
        }
        let size = self.size;
        let count = size.div_ceil(BLOCK);
        let xml = format!(
            r#"<?xml version="1.0" ?>
{FROM_LAYOUT}
<bmap version="2.0">
    <ImageSize>{size}</ImageSize>
    <BlockSize>{BLOCK}</BlockSize>
    <BlocksCount>{count}</BlocksCount>
    <MappedBlocksCount>{mapped}</MappedBlocksCount>
    <ChecksumType>sha256</ChecksumType>
    <BmapFileChecksum>{UNHASHED}</BmapFileChecksum>
    <BlockMap>
{lines}    </BlockMap>
</bmap>
"#
        );
        xml.replacen(UNHASHED, &Digest::of(&xml).to_string(), 1)
    }

    /// Reads a map, and checks its version, its own checksum and the order of its ranges.
    pub fn parse(xml: &str) -> Result<Bmap> {
        // An editor or git may have changed these since the hash was taken.
        let xml = xml.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let document = roxmltree::Document::parse(&xml).context(|| "it is not XML")?;
        let version = document.root_element().attribute("version").unwrap_or("none");
        if !(version.starts_with("2.") || version == "1.4") || field(&document, "ChecksumType") != "sha256" {
            return Err(Error::failed(format!("it has version {version}, and boardrig reads version 2 with SHA-256")));
        }
        let stated = field(&document, "BmapFileChecksum");
        if Digest::of(xml.replacen(stated, UNHASHED, 1)).to_string() != stated {
            return Err(Error::failed("it is damaged: its own checksum does not match"));
        }
        let size = number(field(&document, "ImageSize"))?;
        let block = number(field(&document, "BlockSize"))?;
        let mut ranges: Vec<(Range<u64>, Digest)> = Vec::new();
        for node in document.descendants().filter(|node| node.has_tag_name("Range")) {
            let text = node.text().unwrap_or_default();
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let range =
                number(first)?.saturating_mul(block)..number(last)?.saturating_add(1).saturating_mul(block).min(size);
            if range.is_empty() || ranges.last().is_some_and(|(before, _)| before.end > range.start) {
                return Err(Error::failed(format!("its range {} is out of place", text.trim())));
            }
            ranges.push((range, node.attribute("chksum").unwrap_or_default().parse().map_err(Error::failed)?));
        }
        Ok(Bmap { size, ranges })
    }
}

fn field<'a>(document: &'a roxmltree::Document, tag: &str) -> &'a str {
    document.descendants().filter(|node| node.has_tag_name(tag)).find_map(|node| node.text()).unwrap_or_default().trim()
}

fn number(text: &str) -> Result<u64> {
    text.trim().parse().context(|| format!("`{text}` is not a number"))
}

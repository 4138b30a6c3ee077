//! bmaptool's block map, version 2.0: which blocks of an image must reach the card, and their hashes.

use boardrig_core::{Context, Digest, Error, Result};
use std::ops::Range;

pub const BLOCK: u64 = 4096;

/// Marks a map that has the zeros which matter, unlike one made from a file's holes.
pub const FROM_LAYOUT: &str = "<!-- Made by boardrig from the image's layout. -->";

pub struct Bmap {
    pub size: u64,
    /// In bytes, ascending.
    pub ranges: Vec<(Range<u64>, Digest)>,
}

/// The file's own hash is taken with zeros in its place.
const UNHASHED: &str = "0000000000000000000000000000000000000000000000000000000000000000";

impl Bmap {
    pub fn to_xml(&self) -> String {
        let blocks = |range: &Range<u64>| (range.start / BLOCK, (range.end - 1) / BLOCK);
        let mapped: u64 =
            self.ranges.iter().map(|(range, _)| blocks(range)).map(|(first, last)| last + 1 - first).sum();
        let line = |(range, sha256): &(Range<u64>, Digest)| match blocks(range) {
            (first, last) if first == last => format!("        <Range chksum=\"{sha256}\">{first}</Range>\n"),
            (first, last) => format!("        <Range chksum=\"{sha256}\">{first}-{last}</Range>\n"),
        };
        let (size, count, lines) =
            (self.size, self.size.div_ceil(BLOCK), String::from_iter(self.ranges.iter().map(line)));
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

    pub fn parse(xml: &str) -> Result<Bmap> {
        // An editor or git may have changed these since the hash was taken.
        let xml = xml.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let document = roxmltree::Document::parse(&xml).context(|| "it is not XML")?;
        let tagged = |tag: &'static str| document.descendants().filter(move |node| node.has_tag_name(tag));
        let field = |tag| tagged(tag).find_map(|node| node.text()).unwrap_or_default().trim();
        let number = |text: &str| text.trim().parse::<u64>().context(|| format!("`{text}` is not a number"));
        let version = document.root_element().attribute("version").unwrap_or("none");
        if !(version.starts_with("2.") || version == "1.4") || field("ChecksumType") != "sha256" {
            return Err(Error::failed(format!("it has version {version}, and boardrig reads version 2 with SHA-256")));
        }
        let stated = field("BmapFileChecksum");
        if Digest::of(xml.replacen(stated, UNHASHED, 1)).to_string() != stated {
            return Err(Error::failed("it is damaged: its own checksum does not match"));
        }
        let (size, block) = (number(field("ImageSize"))?, number(field("BlockSize"))?);
        let mut ranges: Vec<(Range<u64>, Digest)> = Vec::new();
        for node in tagged("Range") {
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

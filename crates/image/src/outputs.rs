//! The files that go beside the image: its block map, compressed form, manifest, SBOM and checksums.
//!
//! The whole image's hash, the block map and the compressed form are made at the same time. Each reads only the mapped
//! bytes, which are still in the page cache, and supplies the zeros itself.

use super::Request;
use super::bmap::{self, Bmap};
use super::content::{Content, Run, whole_blocks};
use super::image_file::compress;
use super::layout::Card;
use super::manifest::Manifest;
use boardrig_core::parallel::joined;
use boardrig_core::{Context, Digest, HashingWriter, Result, TaskContext};
use boardrig_store::{Entry, Files, Item};
use std::fs::File;
use std::io::{BufWriter, Write};

/// Writes them, and returns all outputs, the image included, with their hashes.
pub fn write(request: &Request, card: &Card, mut manifest: Manifest, ctx: &TaskContext) -> Result<Files> {
    let Card { disk, parts, .. } = card;
    ctx.status(if request.recipe.compress.is_some() { "hashing and compressing" } else { "hashing" });
    let cancel = &ctx.cancel;
    let size = disk.whole.len;
    let mapped = whole_blocks(disk.mapped.clone(), bmap::BLOCK, size);
    let runs = mapped.iter().map(|range| Run { at: range.start, on_disk: range.start, len: range.end - range.start });
    let image = &Content::of_runs(&disk.whole, size, runs.collect(), Vec::new())?;

    let mut files = Files::default();
    let sha256 = std::thread::scope(|scope| {
        let whole = scope.spawn(|| image.sha256(cancel));
        let compressed = request.recipe.compress.map(|how| {
            let extension = format!("img.{}", how.extension());
            scope.spawn(move || save(request, &extension, |file| compress(how, image, file, cancel)))
        });
        let mut ranges = Vec::new();
        for range in mapped {
            let run = Run { at: 0, on_disk: range.start, len: range.end - range.start };
            ranges.push((range, Content::of_runs(&disk.whole, run.len, vec![run], Vec::new())?.sha256(cancel)?));
        }
        files.0.extend([save_text(request, "img.bmap", Bmap { size, ranges }.to_xml())?]);
        manifest.list_files(parts, cancel)?;
        files.0.extend(compressed.map(joined).transpose()?);
        joined(whole)
    })?;
    files.0.extend([
        output(request, "img", sha256, size),
        save_text(request, "cdx.json", super::sbom::document(&manifest, sha256, ctx))?,
    ]);
    manifest.image = Some(serde_json::json!({"size": size, "sha256": sha256}));
    files.0.extend([save_text(request, "manifest.json", manifest.to_json())?]);
    let sums = files.0.iter().filter_map(|(name, item)| Some(format!("{}  {name}\n", item.entry.sha256()?))).collect();
    files.0.extend([save_text(request, "sha256", sums)?]);
    Ok(files)
}

/// The name and record of the output with this extension.
fn output(request: &Request, extension: &str, sha256: Digest, size: u64) -> (String, Item) {
    let name = format!("{}.{extension}", request.name);
    let from = request.out.join(&name);
    (name, Item { entry: Entry::File { sha256, size, executable: false }, from })
}

fn save(request: &Request, extension: &str, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<(String, Item)> {
    let path = request.out.join(format!("{}.{extension}", request.name));
    let action = format!("cannot write {}", path.display());
    let mut file = HashingWriter::new(BufWriter::new(File::create(&path).context(|| &action)?));
    fill(&mut file)?;
    file.flush().context(|| &action)?;
    let (sha256, size) = file.finish();
    Ok(output(request, extension, sha256, size))
}

fn save_text(request: &Request, extension: &str, text: String) -> Result<(String, Item)> {
    save(request, extension, |file| file.write_all(text.as_bytes()).context(|| "cannot write"))
}

//! The files that go beside the image: its block map, compressed form, manifest, SBOM and checksums.
//!
//! The whole image's hash, the block map and the compressed form are made at the same time. Each reads only the bytes
//! that were written, which are still in the page cache, and supplies the zeros itself.

use super::Request;
use super::bmap::{self, Bmap};
use super::content::{Content, Run, Slice, check_holes, whole_blocks};
use super::image_file::compress;
use super::layout::Card;
use super::manifest::Manifest;
use boardrig_core::parallel::{CPUS, joined};
use boardrig_core::{Cancel, Context, Digest, HashingWriter, Result, TaskContext};
use boardrig_store::{Entry, Files, Item};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// More would wait for the whole image's hash.
const MAX_THREADS: usize = 4;

/// Writes them, and returns all outputs, the image included, with their hashes.
pub fn write(request: &Request, card: &Card, mut manifest: Manifest, ctx: &TaskContext) -> Result<Files> {
    let Card { disk, parts, .. } = card;
    ctx.status(if request.recipe.compress.is_some() { "hashing and compressing" } else { "hashing" });
    let cancel = &ctx.cancel;
    let size = disk.whole.len;
    let mapped = whole_blocks(disk.mapped.clone(), bmap::BLOCK, size);
    check_holes(size, mapped.iter().map(|range| range.end - range.start).sum())?;
    // A compressor may give other bytes for other pieces, so its pieces do not follow the host's holes.
    let runs = mapped.iter().map(|range| Run { at: range.start, on_disk: range.start, len: range.end - range.start });
    let image = &Content::of_runs(&disk.whole, size, runs.collect(), Vec::new())?;

    let mut files = Files::default();
    let hashes = std::thread::scope(|scope| {
        let compressed = request.recipe.compress.map(|how| {
            let extension = format!("img.{}", how.extension());
            scope.spawn(move || save(request, &extension, |file| compress(how, image, file, cancel)))
        });
        let hashes = hash(&disk.whole, &mapped, || manifest.list_files(parts, cancel), cancel);
        files.0.extend(compressed.map(joined).transpose()?);
        hashes
    })?;
    let sha256 = hashes.whole;
    let bmap = Bmap { size, ranges: mapped.into_iter().zip(hashes.ranges).collect() };
    files.0.extend([save_text(request, "img.bmap", bmap.to_xml())?]);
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

/// The digests of an image, and of each of its mapped ranges.
struct Hashes {
    whole: Digest,
    ranges: Vec<Digest>,
}

/// The whole image's hash cannot be shared among cores, so it starts first and has one to itself. The files are listed
/// beside it, and every core that comes free takes ranges.
fn hash(
    file: &Slice,
    mapped: &[Range<u64>],
    list_files: impl FnOnce() -> Result<()>,
    cancel: &Cancel,
) -> Result<Hashes> {
    let contents = mapped.iter().map(|range| Ok(file.part(range)?.content())).collect::<Result<Vec<_>>>()?;
    let image = &file.content();
    let digests = vec![OnceLock::new(); mapped.len()];
    let next = AtomicUsize::new(0);
    let hash_ranges = || -> Result<()> {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(content) = contents.get(index) else { return Ok(()) };
            let _ = digests[index].set(hash_all(content, cancel)?);
        }
    };
    let whole = std::thread::scope(|scope| {
        let whole = scope.spawn(|| hash_all(image, cancel).and_then(|whole| hash_ranges().map(|()| whole)));
        let helpers: Vec<_> = (2..(*CPUS).min(MAX_THREADS)).map(|_| scope.spawn(hash_ranges)).collect();
        list_files()?;
        hash_ranges()?;
        helpers.into_iter().try_for_each(joined)?;
        joined(whole)
    })?;
    let ranges = digests.into_iter().map(|digest| digest.into_inner().expect("every range was hashed"));
    Ok(Hashes { whole, ranges: ranges.collect() })
}

/// Unlike `Content::sha256`, this takes any number of holes, since zeros that are mapped may be holes on the host.
fn hash_all(content: &Content, cancel: &Cancel) -> Result<Digest> {
    let mut hasher = HashingWriter::new(std::io::sink());
    content.write_to(&mut hasher, cancel)?;
    Ok(hasher.finish().0)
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

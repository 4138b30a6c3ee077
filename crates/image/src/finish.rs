//! Everything that goes beside the image. The whole image's hash, the block map and the compressed form are made at
//! the same time; each reads only the mapped bytes, which are still in the page cache, and supplies the zeros itself.

use super::Request;
use super::bmap::{self, Bmap};
use super::card::Part;
use super::content::{Content, Run};
use super::disk::Disk;
use super::manifest::Manifest;
use super::stream;
use boardrig_core::parallel::joined;
use boardrig_core::{Context, Digest, HashingWriter, Result, TaskContext};
use boardrig_store::{Entry, Files, Item};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;

pub fn outputs(
    request: &Request,
    disk: &Disk,
    mut manifest: Manifest,
    parts: &[Part],
    ctx: &TaskContext,
) -> Result<Files> {
    ctx.status(if request.recipe.compress.is_some() { "hashing and compressing" } else { "hashing" });
    let (size, mapped, cancel) = (disk.whole.len, disk.mapped(bmap::BLOCK), &ctx.cancel);
    let runs = mapped.iter().map(|range| Run { at: range.start, on_disk: range.start, len: range.end - range.start });
    let image = Content::of_runs(&disk.whole, size, runs.collect(), Vec::new())?;
    let item = |end: &str, (sha256, size): (Digest, u64)| {
        let name = format!("{}.{end}", request.name);
        let from = request.out.join(&name);
        (name, Item { entry: Entry::File { sha256, size, executable: false }, from })
    };
    let save = |end: &str, produce: &dyn Fn(&mut dyn Write) -> Result<()>| {
        let path = request.out.join(format!("{}.{end}", request.name));
        let writing = || format!("cannot write {}", path.display());
        let mut file = HashingWriter::new(BufWriter::new(File::create(&path).context(writing)?));
        produce(&mut file)?;
        file.flush().context(writing).map(|()| item(end, file.finish()))
    };
    let save_text =
        |end: &str, text: String| save(end, &|file| file.write_all(text.as_bytes()).context(|| "cannot write"));
    let hash_range = |range: &Range<u64>| {
        let (part, len) = (disk.whole.part(range)?, range.end - range.start);
        let content = Content::of_runs(&part, len, vec![Run { at: 0, on_disk: 0, len }], Vec::new())?;
        Ok((range.clone(), content.sha256(cancel)?))
    };

    let mut files = Files::default();
    let sha256 = std::thread::scope(|scope| {
        let whole = scope.spawn(|| image.sha256(cancel));
        let compressed = request.recipe.compress.map(|how| {
            let (end, image) = (format!("img.{}", how.extension()), &image);
            scope.spawn(move || save(&end, &|file| stream::compress(how, file, |to| image.write_to(to, cancel))))
        });
        let ranges = mapped.iter().map(hash_range).collect::<Result<_>>()?;
        files.0.extend([save_text("img.bmap", Bmap { size, ranges }.to_xml())?]);
        manifest.list_files(parts, cancel)?;
        files.0.extend(compressed.map(joined).transpose()?);
        joined(whole)
    })?;
    files.0.extend([item("img", (sha256, size)), save_text("cdx.json", manifest.sbom(sha256))?]);
    files.0.extend([save_text("manifest.json", manifest.beside(size, sha256))?]);
    let line = |(name, item): (&String, &Item)| match item.entry {
        Entry::File { sha256, .. } => format!("{sha256}  {name}\n"),
        _ => String::new(),
    };
    let sums = save_text("sha256", files.0.iter().map(line).collect())?;
    files.0.extend([sums]);
    Ok(files)
}

//! `unpack`, `take` and `decompress`.
//!
//! An archive is never unpacked onto the disk. Each member streams into a blob, and its name is only a key in a map,
//! so no name or link can reach outside the cache.

use super::Cache;
use super::cache::{insert, without_bytes};
use boardrig_core::{Context, Error, Result, TaskContext, stream, text, untar};
use boardrig_recipe::{Source, decompressed_name};
use boardrig_store::{Entry, Files, Item};
use globset::GlobMatcher;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

const UNREADABLE: &str = "boardrig opens tar, zip and .deb files, and gzip, xz, zstd and bzip2 streams";

/// A place's outputs, from the files that it gave.
pub fn shape(originals: Files, place: &Source, cache: &Cache, ctx: &TaskContext) -> Result<Files> {
    let patterns: Vec<GlobMatcher> = place.take.iter().map(|pattern| pattern.0.compile_matcher()).collect();
    let mut files = originals;
    let mut members: Vec<String> = Vec::new();
    if place.opens_archives() && place.git.is_empty() {
        let mut reader = Reader::new(&patterns, cache, ctx);
        for (name, archive) in files.0.iter().filter(|(_, item)| item.entry != Entry::Folder) {
            ctx.status(format!("unpacking {name}"));
            reader.archive(&archive.from).map_err(|error| error.during(format!("cannot unpack {name}")))?;
        }
        files = reader.files;
        members = reader.skipped;
    }
    if !patterns.is_empty() {
        files = take(&files, &members, place, &patterns)?;
    }
    if place.decompress {
        files = decompress(files, cache, ctx)?;
    }
    if files.0.is_empty() {
        return Err(Error::failed("there are no files in it").help("check that this is the right archive or revision"));
    }
    Ok(files)
}

/// All that is in an archive.
pub fn whole(path: &Path, cache: &Cache, ctx: &TaskContext) -> Result<Files> {
    let mut reader = Reader::new(&[], cache, ctx);
    reader.archive(path).map(|()| reader.files)
}

/// Links are kept as they are, so one may lead to a file of the machine, which no pin covers.
pub fn warn_of_outward_links(id: &str, files: &Files, ctx: &TaskContext) {
    let links: Vec<&str> = files.outward_links().map(|(path, _)| path).collect();
    if !links.is_empty() {
        ctx.warn(format!("{id} has links that lead out of it, to files that are not pinned: {}", text::list(links)));
    }
}

fn and_folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(slash, _)| &path[..slash]).chain([path])
}

/// Each match, under its last name. `skipped` are the other members, for a suggestion.
fn take(files: &Files, skipped: &[String], place: &Source, patterns: &[GlobMatcher]) -> Result<Files> {
    let mut chosen = BTreeSet::new();
    for (written, pattern) in place.take.iter().zip(patterns) {
        // A match inside a matching folder comes with that folder.
        let paths = files.0.keys();
        let found: Vec<&String> =
            paths.filter(|path| and_folders_above(path).find(|above| pattern.is_match(above)) == Some(path)).collect();
        if found.is_empty() {
            let help = text::suggest(written.0.glob(), files.0.keys().chain(skipped));
            return Err(Error::failed(format!("nothing matches `{}`", written.0.glob())).at(&written.span).help(help));
        }
        chosen.extend(found);
    }
    let mut taken = Files::default();
    for path in chosen {
        let Some(selected) = files.select(path) else {
            return Err(Error::failed(format!("`{path}` is a link to something that is missing or outside"))
                .help("narrow `take` to leave it out, or take the folder that holds it"));
        };
        for (name, item) in selected.0 {
            add_once(&mut taken, name, item)?;
        }
    }
    Ok(taken)
}

fn add_once(files: &mut Files, name: String, item: Item) -> Result<()> {
    if files.0.contains_key(&name) {
        let help = "narrow `take`, or take the folder that holds both";
        return Err(Error::failed(format!("two outputs would be named `{name}`")).help(help));
    }
    files.0.insert(name, item);
    Ok(())
}

fn decompress(files: Files, cache: &Cache, ctx: &TaskContext) -> Result<Files> {
    if files.0.iter().all(|(path, item)| plain_name(path, item).is_none()) {
        return Err(Error::failed("no file's name ends in .gz, .xz, .zst or .bz2").help("remove `decompress`"));
    }
    let mut plain = Files::default();
    for (path, item) in files.0 {
        let Some(name) = plain_name(&path, &item) else {
            add_once(&mut plain, path, item)?;
            continue;
        };
        ctx.status(format!("decompressing {path}"));
        let failed = format!("cannot decompress {path}");
        let mut file = File::open(&item.from).map(BufReader::new).context(|| &failed)?;
        if stream::Compression::of(file.fill_buf().context(|| &failed)?).is_none() {
            return Err(Error::failed(format!("{path} is not compressed")).help(UNREADABLE));
        }
        let content = stream::decompressed(file).context(|| &failed)?;
        add_once(&mut plain, name.to_owned(), cache.keep(content, ctx).map_err(|error| error.during(&failed))?)?;
    }
    Ok(plain)
}

/// What a compressed file is called once it is decompressed.
fn plain_name<'a>(path: &'a str, item: &Item) -> Option<&'a str> {
    if matches!(item.entry, Entry::File { .. }) { decompressed_name(path) } else { None }
}

/// Collects the wanted members of archives. A later member replaces an earlier one of the same name, as with tar.
struct Reader<'a> {
    patterns: &'a [GlobMatcher],
    cache: &'a Cache,
    ctx: &'a TaskContext,
    files: Files,
    skipped: Vec<String>,
    /// Members that are wanted only because a wanted one is a link to them. They take a second pass.
    linked: BTreeSet<String>,
}

impl<'a> Reader<'a> {
    fn new(patterns: &'a [GlobMatcher], cache: &'a Cache, ctx: &'a TaskContext) -> Self {
        Reader { patterns, cache, ctx, files: Files::default(), skipped: Vec::new(), linked: BTreeSet::new() }
    }

    fn archive(&mut self, path: &Path) -> Result<()> {
        let known = self.linked.len();
        let mut file = File::open(path).map(BufReader::new).context(|| "cannot open it")?;
        match file.fill_buf().context(|| "cannot read it")? {
            [b'P', b'K', 3 | 5, 4 | 6, ..] => self.zip(file),
            start if start.starts_with(b"!<arch>\n") => self.deb(file),
            _ => self.tar(file),
        }
        .map_err(|error| error.or_help(UNREADABLE))?;
        self.want_link_targets();
        if self.linked.len() > known { self.archive(path) } else { Ok(()) }
    }

    /// A symbolic link that `take` names stands for what it leads to.
    fn want_link_targets(&mut self) {
        let targets = self.files.0.iter().filter_map(|(path, item)| match &item.entry {
            Entry::Link { target } if self.is_named(path) => Files::linked(path, target),
            _ => None,
        });
        self.linked.extend(targets.collect::<Vec<_>>());
    }

    /// Whether `take` asks for this very path, by itself or through a link.
    fn is_named(&self, path: &str) -> bool {
        self.linked.contains(path) || self.patterns.iter().any(|glob| glob.is_match(path))
    }

    /// The member's path, if it is wanted.
    fn wanted(&mut self, name: &[u8]) -> Result<Option<String>> {
        self.ctx.cancel.check()?;
        let path = member_path(name)?;
        if !path.is_empty() && (self.patterns.is_empty() || and_folders_above(&path).any(|part| self.is_named(part))) {
            return Ok(Some(path));
        }
        self.skipped.push(path);
        Ok(None)
    }

    fn file(&self, path: &str, content: impl Read, size: u64, mode: u32) -> Result<Item> {
        let mut item = self.cache.keep(content, self.ctx).map_err(|error| error.during(path))?;
        if let Entry::File { executable, size: found, .. } = &mut item.entry {
            if *found != size {
                return Err(Error::failed(format!("it is cut short in the middle of `{path}`")));
            }
            *executable = mode & 0o100 != 0;
        }
        Ok(item)
    }

    fn deb(&mut self, file: impl Read) -> Result<()> {
        let mut archive = ar::Archive::new(file);
        while let Some(member) = archive.next_entry() {
            let member = member.context(|| "it is damaged")?;
            if member.header().identifier().starts_with(b"data.tar") {
                return self.tar(member);
            }
        }
        Err(Error::failed("it is not a Debian package"))
    }

    fn tar(&mut self, archive: impl Read) -> Result<()> {
        use untar::EntryType::{Directory, Link, Regular, Symlink};
        let damaged = "it is damaged, or not an archive";
        let mut unread = BTreeSet::new();
        untar::each_tar_member(archive, damaged, |member| {
            let Some(path) = self.wanted(&member.path)? else { return Ok(()) };
            let item = match member.kind {
                Directory => without_bytes(Entry::Folder),
                Symlink => without_bytes(Entry::Link { target: utf8(&member.link)?.to_owned() }),
                Link => {
                    let target = member_path(&member.link)?;
                    match self.files.0.get(&target) {
                        Some(item) => item.clone(),
                        None if !self.linked.contains(&target) => {
                            unread.insert(target);
                            return Ok(());
                        }
                        None => {
                            return Err(Error::failed(format!("`{path}` is a hard link to the missing `{target}`")));
                        }
                    }
                }
                Regular => {
                    let size = member.size;
                    let mode = member.mode.into();
                    self.file(&path, member, size, mode)?
                }
                _ => {
                    return Err(Error::failed(format!("`{path}` is a device or a pipe"))
                        .help("leave it out with `take`, or keep the archive whole and let an image unpack it"));
                }
            };
            insert(&mut self.files, &path, item)
        })?;
        self.linked.append(&mut unread);
        Ok(())
    }

    fn zip(&mut self, file: BufReader<File>) -> Result<()> {
        let damaged = "cannot read it";
        let mut archive = zip::ZipArchive::new(file).context(|| damaged)?;
        for number in 0..archive.len() {
            let name =
                archive.name_for_index(number).transpose().context(|| damaged)?.unwrap_or_default().replace('\\', "/");
            let Some(path) = self.wanted(name.as_bytes())? else { continue };
            let member = archive.by_index(number).context(|| damaged)?;
            let item = if name.ends_with('/') {
                without_bytes(Entry::Folder)
            } else if member.is_symlink() {
                without_bytes(Entry::Link { target: io::read_to_string(member.take(4096)).context(|| damaged)? })
            } else {
                let size = member.size();
                let mode = member.unix_mode().unwrap_or(0);
                self.file(&path, member, size, mode)?
            };
            insert(&mut self.files, &path, item)?;
        }
        Ok(())
    }
}

fn utf8(name: &[u8]) -> Result<&str> {
    str::from_utf8(name).map_err(|_| {
        Error::failed(format!("the name `{}` is not UTF-8", name.escape_ascii())).help("unpack the archive in a step")
    })
}

/// A member's path without `./` and doubled slashes. The archive's own top is the empty path.
fn member_path(name: &[u8]) -> Result<String> {
    let name = utf8(name)?;
    if name.len() >= libc::PATH_MAX as usize {
        return Err(Error::failed(format!("the path `{name:.80}…` is longer than {} bytes", libc::PATH_MAX - 1)));
    }
    let parts: Vec<&str> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if name.starts_with('/') && !parts.is_empty() || parts.contains(&"..") {
        return Err(super::cache::escapes(name, "would escape its folder"));
    }
    Ok(parts.join("/"))
}

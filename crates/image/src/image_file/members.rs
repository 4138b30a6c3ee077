//! Finds the image among the files of an archive or a folder, and reads it out of a tar or zip archive.

use super::ImageFile;
use crate::content::check_holes;
use boardrig_core::untar::{EntryType, each_tar_member};
use boardrig_core::{Cancel, Context, Error, Result, text};
use std::io::{self, Read};

const WRAPPER_ENDINGS: &str = "xz gz zst zstd bz2 zip tar tgz txz tzst tbz2";
const IMAGE_ENDINGS: &str = "img wic sdcard sdimg rpi-sdimg hddimg simg raw iso";
/// What vendors pack beside an image, by the name's ending or by the whole name.
const COMPANIONS: &str = "txt md pdf html json xml bmap asc sig sha sha1 sha256 sha512 md5 sha256sum md5sum \
                          sha256sums md5sums readme license copying ds_store";

/// The kinds of archive that are opened.
#[derive(Clone, Copy, PartialEq)]
pub enum Archive {
    Tar,
    Zip,
}

/// Whether a file with these first bytes is a zip archive.
pub fn is_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04")
}

/// Goes by the first header's checksum, since the oldest format has no magic number.
pub fn is_tar(head: &[u8]) -> bool {
    let Some(block) = head.get(..512) else { return false };
    let stated = tar::Header::from_byte_slice(block);
    let mut computed = stated.clone();
    computed.set_cksum();
    stated.cksum().is_ok_and(|sum| computed.cksum().ok() == Some(sum))
}

/// The regular files of an archive.
pub struct Listing(Vec<Member>);

struct Member {
    name: String,
    size: u64,
}

impl Archive {
    /// A compressed tar archive is read to its end for this.
    pub fn list(self, image: &ImageFile, cancel: &Cancel) -> Result<Listing> {
        let mut members = Vec::new();
        if self == Archive::Tar {
            each_tar_file(image, cancel, |member, _| {
                members.push(member);
                Ok(())
            })?;
            return Ok(Listing(members));
        }
        let mut archive = open_zip(image)?;
        for index in 0..archive.len() {
            let file = archive.by_index_raw(index).context(|| image.cannot_read())?;
            if file.is_file() {
                let name = file.name().context(|| image.cannot_read())?.to_string();
                members.push(Member { name, size: file.size() });
            }
        }
        Ok(Listing(members))
    }

    /// Lets `consume` read the member of this name.
    pub fn read<T>(
        self,
        image: &ImageFile,
        name: &str,
        cancel: &Cancel,
        consume: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        if self == Archive::Zip {
            let mut archive = open_zip(image)?;
            let member = archive.by_name(name).context(|| image.cannot_read());
            return consume(&mut member.map_err(|error| error.help("unpack it with `7z x`"))?);
        }
        let mut consume = Some(consume);
        let mut result = None;
        each_tar_file(image, cancel, |member, from| {
            if member.name == name
                && let Some(consume) = consume.take()
            {
                result = Some(consume(from)?);
            }
            Ok(())
        })?;
        result.ok_or_else(|| Error::failed(format!("{} changed while boardrig was reading it", image.name)))
    }
}

fn open_zip(image: &ImageFile) -> Result<zip::ZipArchive<&std::fs::File>> {
    let archive = zip::ZipArchive::new(image.rewound()?);
    archive.context(|| format!("{}, a zip archive that is damaged or cut short", image.cannot_read()))
}

/// Visits the regular files, with the holes of sparse ones filled in.
fn each_tar_file(
    image: &ImageFile,
    cancel: &Cancel,
    mut visit: impl FnMut(Member, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let damaged = format!("{}, a tar archive that is damaged or cut short", image.cannot_read());
    each_tar_member(Cancellable { from: image.rewound()?, cancel }, &damaged, |entry| {
        if entry.kind != EntryType::Regular {
            return Ok(());
        }
        let name = String::from_utf8_lossy(&entry.path).into_owned();
        check_holes(entry.size, entry.stored).map_err(|error| error.during(format!("{name} in {}", image.name)))?;
        visit(Member { name, size: entry.size }, entry)
    })
}

/// Lets Ctrl-C end the skipping of a large member.
struct Cancellable<'a, R> {
    from: R,
    cancel: &'a Cancel,
}

impl<R: Read> Read for Cancellable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.cancel.check().map_err(io::Error::other)?;
        self.from.read(buffer)
    }
}

impl Listing {
    /// Whether some file is named like an image, and is not just a root filesystem's `initrd.img`.
    pub fn has_image_name(&self) -> bool {
        !self.is_root() && self.0.iter().any(|member| is_image_name(&member.name) && !is_companion(&member.name))
    }

    fn is_root(&self) -> bool {
        self.has_folder("etc/") && ["bin/", "sbin/", "usr/"].iter().any(|folder| self.has_folder(folder))
    }

    fn has_folder(&self, folder: &str) -> bool {
        self.0.iter().any(|member| member.name.trim_start_matches("./").starts_with(folder))
    }

    /// The name of the only file that can be the image: one that is named so, or that is larger than those.
    pub fn pick(&self, archive: &str) -> Result<String> {
        let is_mender = self.0.first().is_some_and(|first| first.name == "version")
            && self.0.iter().any(|member| member.name.starts_with("header.tar"));
        if is_mender {
            let error = Error::failed(format!("{archive} is a Mender artifact, and not an image that boardrig opens"));
            return Err(error.help("a running board installs that; give the `.sdimg` file"));
        }
        if self.is_root() {
            let error = Error::failed(format!("{archive} is an archive of a root filesystem's files, and no image"));
            return Err(error.help("it goes into a partition's `files`, with `unpack: true`"));
        }
        let mut candidates: Vec<&Member> = self.0.iter().filter(|member| !is_companion(&member.name)).collect();
        let named = candidates.iter().filter(|member| is_image_name(&member.name));
        if let Some(largest) = named.map(|member| member.size).max() {
            candidates.retain(|member| is_image_name(&member.name) || member.size > largest);
        }
        let names: Vec<&str> = candidates.iter().map(|member| member.name.as_str()).collect();
        let distinct =
            names.iter().filter(|name| unwrapped_name(name) == **name || !names.contains(&unwrapped_name(name)));
        match Vec::from_iter(distinct)[..] {
            [only] => Ok(only.to_string()),
            [] => Err(Error::failed(format!("the archive {archive} holds no image")).help("download it again")),
            ref several => {
                let names = text::list(several);
                let error =
                    Error::failed(format!("in the archive {archive}, it is not clear which is the image: {names}"));
                Err(error.help("unpack it, and name one file"))
            }
        }
    }
}

/// The only file, or the only one named like an image; a plain image goes before wrapped ones.
pub fn pick_image(mut names: Vec<&str>) -> Result<&str> {
    let best = names.iter().map(|name| rank(name)).max().ok_or_else(|| Error::failed("it holds no file"))?;
    names.retain(|name| rank(name) == best);
    let [only] = names[..] else {
        let error = Error::failed(format!("it is not clear which is the image: {}", text::list(names)));
        return Err(error.help("name one file"));
    };
    Ok(only)
}

/// 3 for the name of a card's plain image, 2 for a wrapped one, 1 for a rarer name of an image, and 0 for any other.
fn rank(name: &str) -> u8 {
    let unwrapped = unwrapped_name(name);
    if has_ending(unwrapped, "img wic sdcard") {
        return if unwrapped == name { 3 } else { 2 };
    }
    u8::from(is_image_name(name))
}

/// A name without the endings of its wrappers: `a.img` for `a.img.tar.gz`.
pub fn unwrapped_name(mut name: &str) -> &str {
    while let Some((stem, _)) = name.rsplit_once('.')
        && has_ending(name, WRAPPER_ENDINGS)
    {
        name = stem;
    }
    name
}

fn is_image_name(name: &str) -> bool {
    has_ending(unwrapped_name(name), IMAGE_ENDINGS)
}

fn is_companion(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    // macOS adds a `._` twin of each file.
    name.starts_with("._") || has_ending(name, COMPANIONS)
}

fn has_ending(name: &str, endings: &str) -> bool {
    text::is_among(&name.rsplit('.').next().unwrap_or(name).to_lowercase(), endings)
}

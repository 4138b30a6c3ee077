//! Names the files that people take for an image, and that would give a card which cannot boot.

use super::{android_sparse, members};
use boardrig_core::stream::Compression;
use boardrig_core::{Context, Error, Result};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// A format, told by the bytes at an offset.
struct Format {
    name: &'static str,
    offset: usize,
    magic: &'static [u8],
    help: &'static str,
}

const fn format(name: &'static str, offset: usize, magic: &'static [u8], help: &'static str) -> Format {
    Format { name, offset, magic, help }
}

const CONVERT: &str = "convert it with `qemu-img convert -O raw`";
const DOWNLOAD: &str = "the download gave this in place of the image: fetch it again from the direct link";
const ROCKCHIP: &str = "write it with Rockchip's `upgrade_tool` or SDDiskTool, or get the vendor's raw SD image";
const UPDATE: &str = "a running board installs that; give the image of the card";
const UNPACK: &str = "unpack the outer layer, and give the file inside";

/// Nothing that a board reads from a partition.
const NEVER_PAYLOAD: &[Format] = &[
    format("a Git LFS pointer", 0, b"version https://git-lfs", "fetch the file itself with `git lfs pull`"),
    format("a torrent file", 0, b"d8:announce", "download the image that it stands for"),
    format("a 7z archive", 0, b"7z\xbc\xaf\x27\x1c", "unpack it with `7z x`"),
    format("a RAR archive", 0, b"Rar!\x1a\x07", "unpack it with `unrar x`"),
    format("part of a split zip archive", 0, b"PK\x07\x08", "join the parts with `zip -s 0 FILE --out whole.zip`"),
    format("an empty zip archive", 0, b"PK\x05\x06", "make or download it again"),
    format("a qcow2 disk", 0, b"QFI\xfb", CONVERT),
    format("a VMDK disk", 0, b"KDMV", CONVERT),
    format("a VMDK disk", 0, b"# Disk DescriptorFile", CONVERT),
    format("a VHD disk", 0, b"conectix", CONVERT),
    format("a VHDX disk", 0, b"vhdxfile", CONVERT),
    format("a VDI disk", 64, b"\x7f\x10\xda\xbe", CONVERT),
    format("a Rockchip update package (RKFW)", 0, b"RKFW", ROCKCHIP),
    format("a Rockchip update package (RKAF)", 0, b"RKAF", ROCKCHIP),
    format("an Allwinner package (IMAGEWTY)", 0, b"IMAGEWTY", "write it with PhoenixCard, or get the raw SD image"),
    format("an Amlogic burn package", 8, b"\x56\x19\xb5\x27", "write it with Amlogic's tool, or get the raw SD image"),
];

/// What a partition may hold as it is, but what is not the image of a card or a filesystem.
const NEVER_IMAGE: &[Format] = &[
    format("compressed with lz4", 0, b"\x04\x22\x4d\x18", "decompress it with `lz4 -d`"),
    format("compressed with lz4", 0, b"\x02\x21\x4c\x18", "decompress it with `lz4 -d`"),
    format("compressed with lzip", 0, b"LZIP", "decompress it with `lzip -d`"),
    format("compressed with lzop", 0, b"\x89LZO\0", "decompress it with `lzop -d`"),
    format("compressed with lzma", 0, b"\x5d\0\0", "decompress it with `xz -d`"),
    format("compressed with `compress`", 0, b"\x1f\x9d\x90", "decompress it with `gzip -d`"),
    format("an SWUpdate bundle", 110, b"sw-description\0", UPDATE),
    format("an Android update payload", 0, b"CrAU", UPDATE),
    format("an Android boot image", 0, b"ANDROID!", "it goes into a partition's `from`, without `filesystem`"),
    format("a cpio archive", 0, b"07070", "give the image of a card or a filesystem"),
    format("a Debian package", 0, b"!<arch>\ndebian", "it goes into an image's `packages`"),
];

fn refusal(name: &str, what: &str, help: &str) -> Error {
    Error::failed(format!("{name} is {what}, and not an image that boardrig opens")).help(help)
}

fn refuse_any(formats: &[Format], head: &[u8], name: &str) -> Result<()> {
    for format in formats {
        if head.get(format.offset..).is_some_and(|bytes| bytes.starts_with(format.magic)) {
            return Err(refusal(name, format.name, format.help));
        }
    }
    Ok(())
}

/// Refuses a file with these first bytes if no partition could be meant to hold it.
pub fn refuse_as_payload(head: &[u8], name: &str) -> Result<()> {
    if head.is_empty() {
        return Err(Error::failed(format!("{name} is empty")).help("make or download it again"));
    }
    let start = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let start = String::from_utf8_lossy(&start[..start.len().min(1024)]).to_lowercase();
    if start.starts_with('<') && (start.contains("<html") || start.contains("<!doctype html")) {
        return Err(refusal(name, "an HTML page", DOWNLOAD));
    }
    refuse_any(NEVER_PAYLOAD, head, name)
}

/// Refuses these first bytes, found inside all wrappers, unless they can be those of a card or a filesystem.
pub fn refuse_as_image(head: &[u8], name: &str) -> Result<()> {
    refuse_as_payload(head, name)?;
    refuse_any(NEVER_IMAGE, head, name)?;
    if members::is_zip(head) {
        return Err(refusal(name, "a zip archive inside another wrapper", UNPACK));
    } else if members::is_tar(head) {
        return Err(refusal(name, "a tar archive inside another wrapper", UNPACK));
    } else if Compression::of(head).is_some() || android_sparse::recognises(head) {
        return Err(refusal(name, "compressed twice", UNPACK));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(head);
    if !is_malformed && text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace()) {
        let start: String = text.trim_start().lines().next().unwrap_or_default().chars().take(60).collect();
        let error = Error::failed(format!("{name} is text, and has no partition table: it starts with `{start}`"));
        return Err(error.help("name the `.img` file; if this is a server's message, download the image again"));
    }
    Ok(())
}

/// Refuses the formats that are marked only in their last sector.
pub fn refuse_footer(file: &File, size: u64, name: &str) -> Result<()> {
    let Some(last) = size.checked_sub(512) else { return Ok(()) };
    match &bytes_at(file, last, name)? {
        b"conectix" => Err(refusal(name, "a VHD disk", "convert it with `qemu-img convert -f vpc -O raw`")),
        b"koly\0\0\0\x04" => Err(refusal(name, "an Apple disk image", CONVERT)),
        _ => Ok(()),
    }
}

/// Refuses a RAUC bundle, which ends in a CMS signature and that signature's length.
pub fn refuse_bundle(file: &File, size: u64, name: &str) -> Result<()> {
    /// The start of PKCS #7's object identifier, which follows the four bytes that open the signature.
    const CMS: [u8; 8] = *b"\x06\x09\x2a\x86\x48\x86\xf7\x0d";
    let Some(end) = size.checked_sub(8) else { return Ok(()) };
    let signature_len = u64::from_be_bytes(bytes_at(file, end, name)?);
    if (12..=end).contains(&signature_len) && bytes_at(file, end - signature_len + 4, name)? == CMS {
        return Err(refusal(name, "a RAUC bundle", UPDATE));
    }
    Ok(())
}

fn bytes_at(file: &File, offset: u64, name: &str) -> Result<[u8; 8]> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, offset).context(|| format!("cannot read {name}"))?;
    Ok(bytes)
}

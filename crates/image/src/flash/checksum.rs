//! Checks an image against the checksums that lie beside it, before a card is touched.
//!
//! Every checksum file in the image's folder is read. Each gives a `Claim` for each algorithm if it names the image or
//! is named after it, and every claim must hold: for the file itself, or for what unpacking it gives.

use super::checksum_file::{Algorithm, ChecksumFile, Entry, subject};
use crate::image_file::{ImageFile, unwrapped_name};
use boardrig_core::stream::Progress;
use boardrig_core::{Context, Digest, Error, Result, TaskContext, fs};
use openssl::hash::Hasher;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

const MAX_FILE_SIZE: u64 = 64 << 20;

/// A checksum that matched.
#[derive(Debug, Serialize)]
pub struct Checked {
    /// The checksum file.
    pub file: String,
    pub algorithm: &'static str,
    pub digest: String,
    /// Whether it is the digest of the image inside the file.
    pub unpacked: bool,
}

impl Checked {
    /// The SHA-256 of the image's file as it is, if that is what matched.
    pub fn file_sha256(&self) -> Option<Digest> {
        if self.unpacked { None } else { self.digest.parse().ok() }
    }
}

/// What one checksum file says of the image with one algorithm.
struct Claim {
    file: String,
    algorithm: Algorithm,
    /// One must match. There are several if the file lists that name in several folders.
    digests: Vec<String>,
}

/// The names under which a checksum file may know the image, in lower case.
struct Names {
    /// The file's, and that of the file which it links to.
    own: Vec<String>,
    /// What unpacking it gives.
    unpacked: Vec<String>,
    real_path: PathBuf,
}

/// Fails unless every checksum beside the image matches. Without any, the list is empty.
pub fn verify_checksums(path: &Path, ctx: &TaskContext) -> Result<Vec<Checked>> {
    let image = ImageFile::open_payload(path, &path.display().to_string())?;
    let real_path = path.canonicalize().context(|| image.cannot_read())?;
    let files = checksum_files(path, &real_path);
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let own = vec![lower_name(path), lower_name(&real_path)];
    let mut unpacked = Vec::from_iter(own.iter().map(|name| unwrapped_name(name).to_owned()));
    // An archive that cannot be listed is explained by its checksum, or else when it is opened.
    if let Ok(Some(member)) = image.member(&ctx.cancel) {
        unpacked.push(lower_name(Path::new(unwrapped_name(member))));
    }
    let names = Names { own, unpacked, real_path };
    let mut claims = Vec::new();
    for file in &files {
        claims.extend(claims_of(file, &names).map_err(|error| error.help("repair it, or add `--no-checksum`"))?);
    }
    if claims.is_empty() {
        return Ok(Vec::new());
    }

    ctx.status("checking");
    let size = image.file.metadata().context(|| image.cannot_read())?.len();
    let mut hashers = Hashers::new(&claims)?;
    let progress = Progress { to: &mut hashers, done: &mut 0, total: size, ctx };
    fs::copy(image.rewound()?, progress, &ctx.cancel).context(|| image.cannot_read())?;
    let of_file = hashers.finish()?;
    let mut of_unpacked = BTreeMap::new();
    if image.plain_size.is_none() && claims.iter().any(|claim| !claim.digests.contains(&of_file[&claim.algorithm])) {
        let mut hashers = Hashers::new(&claims)?;
        let read = image.read_unpacked(&ctx.cancel, |from| {
            fs::copy(from, &mut hashers, &ctx.cancel).context(|| image.cannot_read())
        });
        ctx.cancel.check()?;
        // A stream that cannot be unpacked matches nothing, and the checksum is the better explanation.
        if read.is_ok() {
            of_unpacked = hashers.finish()?;
        }
    }
    claims.into_iter().map(|claim| claim.judge(&image.name, &of_file, &of_unpacked)).collect()
}

type Digests = BTreeMap<Algorithm, String>;

impl Claim {
    fn judge(self, image: &str, of_file: &Digests, of_unpacked: &Digests) -> Result<Checked> {
        let algorithm = self.algorithm.name();
        for (digests, unpacked) in [(of_file, false), (of_unpacked, true)] {
            if let Some(digest) = digests.get(&self.algorithm)
                && self.digests.contains(digest)
            {
                return Ok(Checked { file: self.file, algorithm, digest: digest.clone(), unpacked });
            }
        }
        let message = format!(
            "{image} does not match the checksum in {}: its {algorithm} is {}, and not {}",
            self.file, of_file[&self.algorithm], self.digests[0]
        );
        Err(Error::failed(message).help("download or copy it again; if you changed it on purpose, add `--no-checksum`"))
    }
}

fn lower_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The checksum files beside the image, and beside the file that it links to.
fn checksum_files(path: &Path, real_path: &Path) -> BTreeSet<PathBuf> {
    let mut folders = vec![path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))];
    if folders[0].canonicalize().ok().as_deref() != real_path.parent() {
        folders.extend(real_path.parent());
    }
    let entries = folders.into_iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let paths = entries.map(|entry| entry.path()).filter(|file| subject(&lower_name(file)).is_some() && file.is_file());
    paths.map(|file| file.strip_prefix(".").unwrap_or(&file).to_owned()).collect()
}

fn claims_of(path: &Path, names: &Names) -> Result<Vec<Claim>> {
    let shown = path.display().to_string();
    let name = lower_name(path);
    let subject = subject(&name).unwrap_or_default();
    let is_for_file = names.own.iter().any(|own| own == subject);
    let is_for_stem = !subject.is_empty()
        && names.unpacked.iter().any(|name| name == subject || Path::new(name).file_stem() == Some(subject.as_ref()));
    let is_for_image = is_for_file || is_for_stem;

    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_SIZE).read_to_end(&mut bytes));
    if is_for_image || subject.is_empty() {
        read.context(|| format!("cannot read the checksum file {shown}"))?;
    }
    let file = ChecksumFile::parse(&bytes);
    let mut entries = naming(&file, path, &names.own, Some(&names.real_path));
    if entries.is_empty() {
        entries = naming(&file, path, &names.unpacked, None);
    }
    if entries.is_empty() && (is_for_image || subject.is_empty()) {
        entries = file.entries.iter().filter(|entry| entry.path.is_empty()).collect();
    }
    // `a.sha256` may be about `a.img.xz` alone. If it knows no such name, the image was renamed along with it.
    let is_for_sibling = !is_for_file
        && file.entries.iter().any(|entry| entry.file_name().to_lowercase().starts_with(&format!("{subject}.")));
    if entries.is_empty() && is_for_image && !is_for_sibling {
        entries = file.entries.iter().collect();
    }
    if entries.is_empty() {
        let mention = file.other_lines.iter().find(|line| mentions(line, names));
        if mention.is_some() || file.entries.is_empty() && (is_for_image || subject.is_empty()) {
            let line: String =
                mention.or(file.other_lines.first()).map_or("", String::as_str).chars().take(200).collect();
            let found =
                if line.is_empty() { "it has no digest".to_owned() } else { format!("`{}`", line.escape_debug()) };
            return Err(Error::failed(format!("cannot understand the checksum file {shown}: {found}")));
        }
    }
    let algorithms: BTreeSet<Algorithm> = entries.iter().map(|entry| entry.algorithm).collect();
    let claims = algorithms.into_iter().map(|algorithm| {
        let digests = entries.iter().filter(|entry| entry.algorithm == algorithm).map(|entry| entry.digest.clone());
        Claim { file: shown.clone(), algorithm, digests: digests.collect() }
    });
    Ok(claims.collect())
}

/// The entries with one of these names. Those that lead to `real_path` go before the others, and a list's entries for
/// the files of its subfolders are left out.
fn naming<'a>(file: &'a ChecksumFile, path: &Path, names: &[String], real_path: Option<&Path>) -> Vec<&'a Entry> {
    let is_list = subject(&lower_name(path)) == Some("");
    let mut exact = Vec::new();
    let mut loose = Vec::new();
    for entry in file.entries.iter().filter(|entry| names.contains(&entry.file_name().to_lowercase())) {
        let folder = Path::new(entry.path.trim_start_matches("./")).parent().unwrap_or(Path::new(""));
        // Any other path is where the digest was taken, and the image may be a copy of that file.
        let is_in_subfolder = is_list && matches!(folder.components().next(), Some(Component::Normal(_)));
        match path.with_file_name(&entry.path).canonicalize() {
            Ok(found) if real_path == Some(&found) => exact.push(entry),
            Ok(_) if is_in_subfolder => {}
            _ => loose.push(entry),
        }
    }
    if exact.is_empty() { loose } else { exact }
}

/// Whether a line has one of the image's names as a word of its own.
fn mentions(line: &str, names: &Names) -> bool {
    let line = line.to_lowercase();
    names.own.iter().chain(&names.unpacked).any(|name| {
        line.match_indices(name.as_str())
            .any(|(at, _)| !line[..at].ends_with(is_name_part) && !line[at + name.len()..].starts_with(is_name_part))
    })
}

fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || "._-".contains(c)
}

/// Computes every algorithm that some claim uses, in one pass.
struct Hashers(BTreeMap<Algorithm, Hasher>);

impl Hashers {
    fn new(claims: &[Claim]) -> Result<Hashers> {
        let mut hashers = BTreeMap::new();
        for Claim { algorithm, .. } in claims {
            let hasher =
                Hasher::new(algorithm.function()).context(|| format!("cannot compute {}", algorithm.name()))?;
            hashers.insert(*algorithm, hasher);
        }
        Ok(Hashers(hashers))
    }

    fn finish(self) -> Result<Digests> {
        let mut digests = Digests::new();
        for (algorithm, mut hasher) in self.0 {
            digests.insert(algorithm, hex::encode(hasher.finish().context(|| "cannot compute a checksum")?));
        }
        Ok(digests)
    }
}

impl Write for Hashers {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.values_mut().try_for_each(|hasher| hasher.write_all(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

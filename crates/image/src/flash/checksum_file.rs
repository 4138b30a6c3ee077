//! Reads the checksum files that are published beside images.
//!
//! `sha256sum`, BSD's and OpenSSL's tools, PowerShell's `Get-FileHash` and `certutil` each have their own spelling. In
//! all of them a digest's length tells its algorithm.

use boardrig_core::text;
use openssl::hash::MessageDigest;

/// A hash function that checksum files use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
}

impl Algorithm {
    const ALL: [Algorithm; 6] = [Self::Md5, Self::Sha1, Self::Sha224, Self::Sha256, Self::Sha384, Self::Sha512];

    /// As in the name of its GNU tool.
    pub fn name(self) -> &'static str {
        ["md5", "sha1", "sha224", "sha256", "sha384", "sha512"][self as usize]
    }

    /// OpenSSL's implementation.
    pub fn function(self) -> MessageDigest {
        match self {
            Self::Md5 => MessageDigest::md5(),
            Self::Sha1 => MessageDigest::sha1(),
            Self::Sha224 => MessageDigest::sha224(),
            Self::Sha256 => MessageDigest::sha256(),
            Self::Sha384 => MessageDigest::sha384(),
            Self::Sha512 => MessageDigest::sha512(),
        }
    }

    /// `SHA256`, `sha-256`, `SHA2-256` and `sha256sum` all name one.
    fn named(word: &str) -> Option<Algorithm> {
        let word = word.trim_end_matches(':').to_lowercase().replace("sha2-", "sha").replace('-', "");
        let word = word.trim_end_matches('s').trim_end_matches("sum");
        Algorithm::ALL.into_iter().find(|algorithm| algorithm.name() == word)
    }

    fn of_digest(word: &str) -> Option<Algorithm> {
        let digest = hex::decode(word).ok()?;
        Algorithm::ALL.into_iter().find(|algorithm| algorithm.function().size() == digest.len())
    }
}

/// One digest of a checksum file.
pub struct Entry {
    pub algorithm: Algorithm,
    /// In lower case.
    pub digest: String,
    /// With forward slashes. Empty if the digest stands alone.
    pub path: String,
}

impl Entry {
    fn new(digest: &str, path: &str) -> Option<Entry> {
        let path = path.trim().trim_start_matches('*').trim_matches('"').replace('\\', "/");
        // `-` is what a digest of the standard input gets, and PowerShell cuts a long path short.
        let is_nameless = matches!(path.as_str(), "-" | "stdin") || path.ends_with("...") || path.ends_with('…');
        let path = if is_nameless { String::new() } else { path };
        Some(Entry { algorithm: Algorithm::of_digest(digest)?, digest: digest.to_lowercase(), path })
    }

    /// The last part of its path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// What a checksum file says.
#[derive(Default)]
pub struct ChecksumFile {
    pub entries: Vec<Entry>,
    /// The lines that are neither an entry nor a comment.
    pub other_lines: Vec<String>,
}

impl ChecksumFile {
    /// The text may be UTF-8, or UTF-16 with a byte order mark.
    pub fn parse(bytes: &[u8]) -> ChecksumFile {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let mut file = ChecksumFile::default();
        for line in text.split(['\n', '\r', '\0']).map(str::trim) {
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            // GNU marks a line whose name has escapes with a backslash.
            let line = line.trim_start_matches('\\');
            match tagged(line).or_else(|| untagged(line)) {
                Some(entry) => file.entries.push(entry),
                None => file.other_lines.push(line.to_owned()),
            }
        }
        file
    }
}

/// `SHA256 (name) = digest`
fn tagged(line: &str) -> Option<Entry> {
    let (tag, rest) = line.split_once('(')?;
    let (path, digest) = rest.rsplit_once(')')?;
    let entry = Entry::new(digest.trim_start().strip_prefix('=')?.trim(), path)?;
    (Algorithm::named(tag.trim()) == Some(entry.algorithm)).then_some(entry)
}

/// A digest before or after a name or alone, perhaps with a label in front.
fn untagged(mut line: &str) -> Option<Entry> {
    if let Some((label, rest)) = line.split_once([' ', '\t', ':'])
        && (Algorithm::named(label).is_some() || label.eq_ignore_ascii_case("hash"))
    {
        line = rest.trim_start_matches([' ', '\t', ':']);
    }
    // An old `certutil` puts a space between the bytes.
    if let Some(entry) = Entry::new(&line.replace(' ', ""), "")
        && line.split(' ').all(|word| word.len() == 2 || word == line)
    {
        return Some(entry);
    }
    let (first, after) = line.split_once(char::is_whitespace)?;
    let (before, last) = line.rsplit_once(char::is_whitespace)?;
    if before.ends_with('=') {
        // The tag of an algorithm that is not read, such as SHA3-256.
        return None;
    }
    Entry::new(first, after).or_else(|| Entry::new(last, before.trim_end().trim_end_matches(':')))
}

/// If a file's name is that of a checksum file, what comes before its ending: `a.img` for `a.img.sha256`, and nothing
/// for `SHA256SUMS`. The name must be in lower case.
pub fn subject(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".txt").unwrap_or(name);
    let (subject, ending) = name.rsplit_once(['.', '-', '_']).unwrap_or(("", name));
    let is_checksum =
        Algorithm::named(ending).is_some() || text::is_among(ending, "sha shasum shasums checksum checksums");
    is_checksum.then_some(subject)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tools_spelling_gives_the_digest_and_the_name() {
        let digest = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";
        let spaced = Vec::from_iter(digest.as_bytes().chunks(2).map(String::from_utf8_lossy)).join(" ");
        for (text, name) in [
            ("@  my card.img", "my card.img"),
            ("@ *out/a.img", "a.img"),
            ("\\@  dir\\\\a.img", "a.img"),
            ("@  -", ""),
            ("sha256:@", ""),
            ("SHA256 (a (1).img) = @", "a (1).img"),
            ("SHA2-256(a.img)= @", "a.img"),
            ("a.img: @", "a.img"),
            ("Algorithm  Hash  Path\r\n---  ---  ---\r\nSHA256   @   C:\\Users\\me\\a.img", "a.img"),
            ("SHA256   @   C:\\Users\\me\\Down...", ""),
            ("Algorithm : SHA256\nHash      : @\nPath      : C:\\a.img", ""),
            (&format!("SHA256 hash of a.img:\r\n{spaced}\r\nCertUtil: done"), ""),
        ] {
            let file = ChecksumFile::parse(text.replace('@', &digest.to_uppercase()).as_bytes());
            let found = Vec::from_iter(file.entries.iter().map(|entry| (entry.digest.as_str(), entry.file_name())));
            assert_eq!(found, [(digest, name)], "{text}");
        }
        assert!(ChecksumFile::parse(format!("SHA3-256 (a.img) = {digest}").as_bytes()).entries.is_empty());
    }
}

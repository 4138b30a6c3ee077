//! One file from one address, streamed into the cache.
//!
//! An unfinished download stays in `downloads/` for the next try or the next run. It is continued only when joining two
//! versions of a file would be noticed: by the expected digest, or by the server's validator in `If-Range`.

use super::Attempt;
use super::http::{Http, Reply, shown};
use boardrig_core::{Class, Context, Digest, Error, HashingWriter, Result, fs};
use boardrig_store::Item;
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use url::Url;

struct Download<'a> {
    attempt: &'a Attempt<'a>,
    http: &'a Http<'a>,
    url: &'a Url,
    name: &'a str,
    expected: Option<Digest>,
    part: PathBuf,
    /// Holds the `ETag` or date of the version that `part` is the start of.
    validator: PathBuf,
}

/// Fetches the place's file `name`. `announced` is the digest that an index gives for it.
pub fn file(attempt: &Attempt, http: &Http, url: &Url, name: &str, announced: Option<Digest>) -> Result<Item> {
    let Attempt { cache, ctx, .. } = attempt;
    let expected = attempt.expected(name).or(announced);
    if let Some(item) = cache.file(expected) {
        return Ok(item);
    }
    let path = cache.downloads.join(Digest::of(url.as_str()).to_string());
    let part = path.with_extension("part");
    let download = Download { attempt, http, url, name, expected, part, validator: path.with_extension("validator") };
    if let Some(path) = local_path(url).map(|path| attempt.lockfile.stand_ins.apply(path)) {
        let file = File::open(&path).context(|| format!("cannot read {}", path.display()))?;
        let item = cache.keep(file, ctx).map_err(|error| error.during(path.display()))?;
        download.verify(item.entry.sha256().expect("it is a file"))?;
        return Ok(item);
    }
    attempt.need_network()?;
    let _lock = fs::lock(&path.with_extension("lock"), &format!("another download of {name}"), ctx)?;
    if let Some(item) = cache.file(expected) {
        return Ok(item);
    }
    ctx.status(format!("downloading {name}"));
    ctx.log.line(format!("downloading {}", shown(url)));
    let outcome = download.whole().and_then(|(sha256, size)| {
        download.verify(sha256)?;
        cache.absorb(&download.part, sha256, size, ctx)
    });
    if !outcome.as_ref().is_err_and(|error| matches!(error.class, Class::Lab | Class::Cancelled)) {
        download.discard();
    }
    outcome
}

/// The file that a `file:` address names.
pub fn local_path(url: &Url) -> Option<PathBuf> {
    if url.scheme() == "file" { url.to_file_path().ok() } else { None }
}

impl Download<'_> {
    /// Fails unless this is the digest that the pin, the recipe or the index gives.
    fn verify(&self, found: Digest) -> Result<()> {
        self.attempt.verify(self.name, &shown(self.url), found)?;
        let Some(expected) = self.expected.filter(|expected| *expected != found) else { return Ok(()) };
        let message = format!("{} has SHA-256 {found}, but its index says {expected}", shown(self.url));
        Err(Error::failed(message).help("the server or a proxy has a damaged copy"))
    }

    fn whole(&self) -> Result<(Digest, u64)> {
        let mut furthest = self.length();
        self.http.retrying(|retry| {
            let outcome = self.transfer();
            if self.length() > furthest {
                furthest = self.length();
                retry.reset();
            }
            outcome
        })
    }

    fn length(&self) -> u64 {
        self.part.metadata().map_or(0, |part| part.len())
    }

    fn discard(&self) {
        let _ = std::fs::remove_file(&self.part);
        let _ = std::fs::remove_file(&self.validator);
    }

    /// One try, from as far on as can be trusted.
    fn transfer(&self) -> Result<(Digest, u64)> {
        let validator = std::fs::read(&self.validator).ok().and_then(|bytes| HeaderValue::from_bytes(&bytes).ok());
        let start = if validator.is_some() || self.expected.is_some() { self.length() } else { 0 };
        let mut headers = HeaderMap::from_iter([(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"))]);
        if start > 0 {
            headers.extend(HeaderValue::try_from(format!("bytes={start}-")).map(|range| (header::RANGE, range)));
            headers.extend(validator.clone().map(|validator| (header::IF_RANGE, validator)));
        }
        let reply = self.http.send(Method::GET, self.url, &headers)?;
        let status = reply.response.status();
        let range = content_range(&reply);
        // Some servers ignore `If-Range`, so the validator is compared here too.
        let continues = range.is_some_and(|(first, _)| first == start)
            && (self.expected.is_some() || validator.as_ref() == validator_of(&reply));
        let misfit = status == StatusCode::RANGE_NOT_SATISFIABLE || status == StatusCode::PARTIAL_CONTENT && !continues;
        if start > 0 && misfit {
            return self.start_over();
        }
        let reply = reply.require_success()?;
        let (start, total) = match status {
            StatusCode::PARTIAL_CONTENT => (start, range.and_then(|(_, total)| total)),
            _ => (0, reply.response.content_length()),
        };
        let (sha256, size) = self.receive(reply, start, total)?;
        if let Some(total) = total.filter(|total| *total != size) {
            return Err(Error::lab(format!("{} ended after {size} of {total} bytes", shown(self.url))).transient());
        }
        if start > 0 && self.expected.is_some_and(|expected| expected != sha256) {
            return self.start_over();
        }
        Ok((sha256, size))
    }

    fn start_over(&self) -> Result<(Digest, u64)> {
        std::fs::remove_file(&self.part).context(|| self.attempt.cache.cannot_write())?;
        self.transfer()
    }

    fn receive(&self, mut reply: Reply, start: u64, total: Option<u64>) -> Result<(Digest, u64)> {
        let ctx = self.attempt.ctx;
        let failed = format!("cannot store {} in {}", self.name, self.attempt.cache.downloads.display());
        if start == 0 {
            self.discard();
            if let Some(validator) = validator_of(&reply) {
                std::fs::write(&self.validator, validator).context(|| &failed)?;
            }
        }
        let content_type = reply.response.headers().get(header::CONTENT_TYPE);
        let is_page = content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        if is_page && self.attempt.pin.is_none() && self.expected.is_none() && !self.name.contains(".htm") {
            ctx.warn(format!("{} is a web page: check that it is not a login or a preview", shown(self.url)));
        }
        let mut file = File::options().read(true).append(true).create(true).open(&self.part).context(|| &failed)?;
        let mut hashing = HashingWriter::new(io::sink());
        file.rewind().and_then(|()| io::copy(&mut file, &mut hashing)).context(|| &failed)?;
        let mut done = start;
        while let Some(chunk) = self.http.chunk(&mut reply)? {
            file.write_all(&chunk).and_then(|()| hashing.write_all(&chunk)).context(|| &failed)?;
            done += chunk.len() as u64;
            ctx.transfer(done, total);
        }
        Ok(hashing.finish())
    }
}

/// What tells this version of a file from any other. A weak `ETag` does not.
fn validator_of(reply: &Reply) -> Option<&HeaderValue> {
    let headers = reply.response.headers();
    headers.get(header::ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/")).or(headers.get(header::LAST_MODIFIED))
}

/// The first byte of a partial answer, and the size of the whole file.
fn content_range(reply: &Reply) -> Option<(u64, Option<u64>)> {
    let range = reply.response.headers().get(header::CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?;
    Some((range.split_once('-')?.0.parse().ok()?, range.split_once('/')?.1.parse().ok()))
}

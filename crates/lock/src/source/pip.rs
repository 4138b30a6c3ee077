//! Where the machine's pip would look for a package, and what it would find there.
//!
//! pip is asked for its settings, but does not download: it would run an sdist's build code to do so, and offers only
//! this machine's wheels.

use super::http::{self, Http, percent_decoded};
use super::{Attempt, Downloader, download, tool};
use crate::toolchain;
use boardrig_core::http::{client, client_trusting};
use boardrig_core::{Context, Digest, Error, Result};
use regex::Regex;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use reqwest::{Method, Proxy, StatusCode};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;
use url::Url;

const FORMATS: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.1";

#[derive(Deserialize)]
struct Settings {
    index_url: String,
    extra_index_urls: Vec<String>,
    find_links: Vec<String>,
    no_index: bool,
    trusted_hosts: Vec<String>,
    cert: Option<String>,
    proxy: Option<String>,
    timeout: f64,
}

/// pip's settings, applied to one package.
pub struct Pip<'a> {
    attempt: &'a Attempt<'a>,
    settings: Settings,
    /// The pages and folders that may list the package.
    pub pages: Vec<Url>,
    logins: Vec<(Url, String)>,
}

/// A file that an index offers.
pub struct Offer {
    pub name: String,
    pub url: Url,
    pub sha256: Option<Digest>,
    pub yanked: bool,
}

/// The address that one of pip's settings names, perhaps as a path.
fn locate(place: &str) -> Option<Url> {
    Url::parse(place).ok().or_else(|| Url::from_file_path(std::path::absolute(place).ok()?).ok())
}

impl<'a> Pip<'a> {
    /// `package` is in its normal form.
    pub fn new(attempt: &'a Attempt<'a>, package: &str) -> Result<Pip<'a>> {
        let reading = "cannot read pip's settings";
        let downloader = Downloader { index: attempt.index, lockfile: attempt.lockfile, ctx: attempt.ctx };
        let json = toolchain::with_pip(&downloader, |python| {
            let mut command = std::process::Command::new(python);
            command.args(["-c", include_str!("pip_settings.py")]).env("LC_ALL", "C");
            tool::output(command, attempt.ctx).map_err(|error| error.during(reading))
        })?;
        let settings: Settings = serde_json::from_str(&json).context(|| reading)?;
        let mut pages: Vec<Url> = settings.find_links.iter().filter_map(|place| locate(place)).collect();
        if !settings.no_index {
            let indexes = std::iter::once(&settings.index_url).chain(&settings.extra_index_urls);
            pages.extend(indexes.filter_map(|index| Some(http::below(&locate(index)?, [package, ""]))));
        }
        let logins = pages.iter_mut().filter_map(|page| take_login(page).map(|login| (page.clone(), login))).collect();
        Ok(Pip { attempt, settings, pages, logins })
    }

    /// A client for this address, with pip's proxy, certificates and logins.
    pub fn http(&self, url: &Url) -> Result<Http<'a>> {
        let settings = &self.settings;
        let host = url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let client = match settings.cert.as_ref().filter(|path| Path::new(path).is_file()) {
            Some(path) => client_trusting(path).context(|| format!("cannot read pip's certificates in {path}"))?,
            None => client(),
        };
        let timeout = Duration::from_secs(settings.timeout as u64).max(http::READ_TIMEOUT);
        let mut client = client.read_timeout(timeout);
        if settings.trusted_hosts.iter().any(|trusted| trusted == host || *trusted == with_port) {
            client = client.tls_danger_accept_invalid_certs(true);
        }
        if let Some(proxy) = settings.proxy.as_ref().filter(|proxy| !proxy.is_empty()) {
            client = client.proxy(Proxy::all(proxy).map_err(|_| Error::usage("pip's proxy is not an address"))?);
        }
        let mut http = Http::new(client, self.attempt.ctx)?;
        for (page, login) in &self.logins {
            http.authorize(page, login)?;
        }
        Ok(http)
    }

    /// What one of `pages` lists. An index that lacks the package lists nothing.
    pub fn offers(&self, page: &Url) -> Result<Vec<Offer>> {
        if let Some(path) = download::local_path(page) {
            let html = std::fs::read_to_string(&path).or_else(|_| std::fs::read_to_string(path.join("index.html")));
            if let Ok(html) = html {
                return Ok(from_html(&html, page));
            }
            let files = path.read_dir().into_iter().flatten().flatten();
            return Ok(files.filter_map(|file| offer(Url::from_file_path(file.path()).ok()?, false)).collect());
        }
        self.attempt.need_network()?;
        let http = self.http(page)?;
        http.retrying(|_| {
            let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(FORMATS))]);
            let reply = http.send(Method::GET, page, &headers)?;
            if reply.response.status() == StatusCode::NOT_FOUND {
                return Ok(Vec::new());
            }
            let mut reply = reply.require_success().map_err(|error| error.help("check pip's `index-url`"))?;
            let mut body = Vec::new();
            while let Some(chunk) = http.chunk(&mut reply)? {
                body.extend_from_slice(&chunk);
            }
            let page = reply.response.url();
            Ok(from_json(&body, page).unwrap_or_else(|| from_html(&String::from_utf8_lossy(&body), page)))
        })
    }
}

/// Removes the login from an address, and returns it, or else the one in `.netrc`, as a header.
fn take_login(page: &mut Url) -> Option<String> {
    if !page.username().is_empty() {
        let login =
            http::basic(&percent_decoded(page.username()), &percent_decoded(page.password().unwrap_or_default()));
        let _ = page.set_username("");
        let _ = page.set_password(None);
        return Some(login);
    }
    let path = std::env::var_os("NETRC").map(Into::into).or_else(|| Some(std::env::home_dir()?.join(".netrc")))?;
    let netrc = std::fs::read_to_string(path).ok()?;
    let words: Vec<&str> = netrc.split_whitespace().collect();
    let mut machines = words.split(|word| matches!(*word, "machine" | "default"));
    let machine = machines.find(|machine| machine.first().is_some_and(|host| Some(*host) == page.host_str()))?;
    let [login, password] = ["login", "password"].map(|key| machine[1..].chunks_exact(2).find(|pair| pair[0] == key));
    Some(http::basic(login?[1], password?[1]))
}

fn offer(mut url: Url, yanked: bool) -> Option<Offer> {
    let sha256 = url.fragment().and_then(|fragment| fragment.strip_prefix("sha256=")?.parse().ok());
    url.set_fragment(None);
    Some(Offer { name: percent_decoded(url.path_segments()?.next_back()?), url, sha256, yanked })
}

/// Where a link leads. A server's page cannot name a file of this machine.
fn follow(page: &Url, link: &str) -> Option<Url> {
    page.join(link).ok().filter(|url| url.scheme().starts_with("http") || url.scheme() == page.scheme())
}

fn from_json(body: &[u8], page: &Url) -> Option<Vec<Offer>> {
    #[derive(Deserialize)]
    struct Listing {
        files: Vec<File>,
    }
    #[derive(Deserialize)]
    struct File {
        filename: String,
        url: String,
        hashes: BTreeMap<String, String>,
        /// False, true, or the reason.
        yanked: Option<serde_json::Value>,
    }
    let offers = serde_json::from_slice::<Listing>(body).ok()?.files.into_iter().filter_map(|file| {
        let found = offer(follow(page, &file.url)?, file.yanked.is_some_and(|yanked| yanked != false))?;
        Some(Offer { name: file.filename, sha256: file.hashes.get("sha256").and_then(|hex| hex.parse().ok()), ..found })
    });
    Some(offers.collect())
}

fn from_html(html: &str, page: &Url) -> Vec<Offer> {
    static ANCHOR: LazyLock<Regex> = LazyLock::new(|| {
        let attributes = r#"(?:"[^"]*"|'[^']*'|[^>"'])*"#;
        Regex::new(&format!(r#"(?i)<a\s{attributes}?href\s*=\s*["']([^"']*)["']{attributes}>"#)).expect("a valid regex")
    });
    ANCHOR
        .captures_iter(html)
        .filter_map(|anchor| offer(follow(page, &anchor[1].replace("&amp;", "&"))?, anchor[0].contains("data-yanked")))
        .collect()
}

//! `huggingface:`. The revision is resolved once, so that all files come from one commit.

use super::cache::insert;
use super::http::{self, Http};
use super::{Attempt, Origin, download};
use boardrig_core::{Cause, Error, Result};
use boardrig_store::Files;
use reqwest::Method;
use reqwest::header::HeaderMap;
use std::time::Duration;
use url::Url;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The recipe's files, from the pinned commit or else from its revision.
pub fn fetch(attempt: &Attempt, repository: &str) -> Result<(Files, Origin)> {
    let Attempt { place, ctx, .. } = attempt;
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
    let endpoint = Url::parse(&endpoint).ok().filter(|url| url.scheme().starts_with("http"));
    let endpoint =
        endpoint.ok_or_else(|| Error::usage("HF_ENDPOINT is not an address").help("start it with `https://`"))?;
    let mut client = http::client();
    if let Some(seconds) = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok()) {
        client = client.read_timeout(Duration::from_secs(seconds));
    }
    let mut http = Http::new(client, ctx)?;
    let usual = variable("HF_TOKEN").map(|token| format!("Bearer {token}"));
    if let Some(authorization) = http::authorization(place, None, ctx)?.or(usual) {
        http.authorize(&endpoint, &authorization)?;
    }
    let files_url = http::below(&endpoint, repository.split('/').chain(["resolve"]));
    let mut commit = attempt.commit.map(str::to_owned);
    let mut files = Files::default();
    for name in &place.files {
        let mut announced = None;
        if attempt.commit.is_none() {
            attempt.need_network()?;
            let asked = place.revision.as_ref().map_or("main", |revision| revision.as_str());
            let url = file_url(&files_url, commit.as_deref().unwrap_or(asked), name);
            let reply = http.retrying(|_| http.send(Method::HEAD, &url, &HeaderMap::new())?.require_success());
            let reply = reply.map_err(explain)?;
            // For a large file this is its SHA-256; for a small one it is git's shorter hash.
            announced = reply.header("x-linked-etag").and_then(|tag| tag.trim_matches('"').parse().ok());
            commit = commit.or(reply.header("x-repo-commit").map(str::to_owned));
        }
        let Some(commit) = commit.as_deref().filter(|commit| commit.chars().all(|c| c.is_ascii_hexdigit())) else {
            let error = Error::failed(format!("{} does not say which commit it serves", http::shown(&endpoint)));
            return Err(error.help("check HF_ENDPOINT, or fetch the file with `url`"));
        };
        let url = file_url(&files_url, commit, name);
        let item = download::file(attempt, &http, &url, name, announced).map_err(explain)?;
        insert(&mut files, name, item)?;
    }
    Ok((files, Origin { commit, ..Origin::default() }))
}

fn file_url(files_url: &Url, revision: &str, name: &str) -> Url {
    http::below(files_url, [revision].into_iter().chain(name.split('/')))
}

fn explain(error: Error) -> Error {
    let help = "check the repository's name; if it is private or gated, get access and set HF_TOKEN";
    if error.is(Cause::Denied) { error.help(help) } else { error }
}

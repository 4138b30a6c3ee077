//! `url:`. A token goes to the first address alone: a mirror has no business seeing it.

use super::cache::insert;
use super::http::{self, Http};
use super::{Attempt, download};
use boardrig_core::{Context, Result};
use boardrig_store::Files;
use url::Url;

/// The recipe's files, from the first address that has them all.
pub fn fetch(attempt: &Attempt) -> Result<Files> {
    let Attempt { place, ctx, .. } = attempt;
    attempt.any_of(&place.url, |address, is_first| {
        let base = Url::parse(address).context(|| "the address is malformed")?;
        let mut http = Http::new(http::client(), ctx)?;
        if is_first && let Some(authorization) = http::authorization(place, None, ctx)? {
            http.authorize(&base, &authorization)?;
        }
        let mut files = Files::default();
        for name in place.originals().unwrap_or_default() {
            let url = if place.files.is_empty() { base.clone() } else { http::below(&base, name.split('/')) };
            insert(&mut files, &name, download::file(attempt, &http, &url, &name, None)?)?;
        }
        Ok(files)
    })
}

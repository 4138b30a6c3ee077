//! `boardrig.yaml`.

use super::{At, Text};
use serde::Deserialize;
use url::Url;

pub const FILE: &str = "boardrig.yaml";
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub format: At<u32>,
    /// What `run` and `plan` do when given no target.
    #[serde(default)]
    pub default: Vec<Text>,
    pub cache: Option<Cache>,
}

/// The cache that machines share.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    pub s3: S3,
    #[serde(default)]
    pub mode: CacheMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CacheMode {
    #[default]
    ReadWrite,
    ReadOnly,
    Off,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct S3 {
    /// By default, that of the AWS variables, or else Amazon's.
    pub endpoint: Option<Endpoint>,
    pub bucket: BucketName,
    pub region: Option<String>,
    /// A folder of the bucket.
    pub prefix: Option<Prefix>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint(pub Url);

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        match Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
            Some(url) if url.password().is_none() => Ok(Endpoint(url)),
            Some(_) => Err("a password cannot stand here; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
            None => Err("this is not an address; start it with `https://` or `http://`"),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct BucketName(pub String);

impl TryFrom<String> for BucketName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match is_word(&text) {
            true => Ok(BucketName(text)),
            false => Err(format!("`{text}` is not a bucket's name; write the name alone, and a folder as `prefix`")),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Prefix(pub String);

impl TryFrom<String> for Prefix {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split('/').all(|folder| folder.is_empty() || is_word(folder)) {
            true => Ok(Prefix(text)),
            false => Err(format!("`{text}` is not a prefix; write it like `team/project`")),
        }
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

//! `boardrig.yaml`.

use super::{At, Text, is_image_name, units::Duration};
use serde::Deserialize;
use std::collections::BTreeMap;
use url::Url;

pub const FILE: &str = "boardrig.yaml";
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[expect(dead_code, reason = "loading checks it before the rest is read")]
    format: u32,
    /// What `run` and `plan` do when given no target.
    #[serde(default)]
    pub default: Vec<Text>,
    pub cache: Option<Cache>,
    pub cluster: Option<At<Cluster>>,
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

/// Where container steps run, in place of this machine's engine.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub kubernetes: Kubernetes,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Kubernetes {
    /// By default, kubectl's current one.
    pub context: Option<String>,
    /// By default, the context's.
    pub namespace: Option<Namespace>,
    /// A repository for the images that no registry has.
    pub registry: Option<Repository>,
    /// An image with sh, curl, tar, gzip and sha256sum.
    pub helper_image: Option<String>,
    pub service_account: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    /// How many Jobs may exist at once.
    pub jobs: Option<u16>,
    /// How long a step may take to start.
    pub wait: Option<Duration>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Namespace(pub String);

impl TryFrom<String> for Namespace {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if is_word(&text) { Ok(Namespace(text)) } else { Err(format!("`{text}` cannot name a namespace")) }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Repository(pub String);

impl TryFrom<String> for Repository {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match is_image_name(&text) && text.rsplit_once('/').is_some_and(|(_, last)| is_word(last)) {
            true => Ok(Repository(text)),
            false => Err(format!("`{text}` is not a repository; write it like `registry.example.com/toolchains`")),
        }
    }
}

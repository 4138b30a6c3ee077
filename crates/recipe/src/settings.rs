//! `boardrig.yaml`: the project's format, its default targets, the shared cache and the cluster.
//!
//! Names that end up in a URL have types of their own, which refuse a bad one while it is decoded, at its place in the file.

use super::kinds::{is_image_name, is_word};
use super::{At, Text, units::Duration};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;
use url::Url;

/// The file that makes a folder a project.
pub const FILE: &str = "boardrig.yaml";
/// The project format that this version reads.
pub const FORMAT: u32 = 1;

/// The settings of a project.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "boardrig.yaml")]
pub struct Settings {
    /// The version of the project's format: 1.
    #[expect(dead_code, reason = "loading checks it before the rest is read")]
    format: u32,
    /// The targets of `run` and `plan` when the command line names none.
    #[serde(default)]
    pub default: Vec<Text>,
    /// The cache that machines share.
    pub cache: Option<Cache>,
    /// Where container steps run, in place of this machine's engine.
    pub cluster: Option<At<Cluster>>,
}

/// The cache that machines share.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    /// The bucket that holds the cache.
    pub s3: S3,
    /// `read-write` (the default), `read-only` or `off`. `BOARDRIG_CACHE` overrides it.
    #[serde(default)]
    pub mode: CacheMode,
}

/// What a project may do with the shared cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CacheMode {
    #[default]
    ReadWrite,
    ReadOnly,
    Off,
}

/// A place in an S3 bucket.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct S3 {
    /// The server's URL. By default `AWS_ENDPOINT_URL_S3`, `AWS_ENDPOINT_URL`, or else Amazon's.
    pub endpoint: Option<Endpoint>,
    /// The name of an existing bucket.
    pub bucket: BucketName,
    /// The bucket's region. By default `AWS_REGION`, `AWS_DEFAULT_REGION`, or else `us-east-1`.
    pub region: Option<String>,
    /// A folder in the bucket. Projects with the same prefix share their builds and their result history.
    pub prefix: Option<Prefix>,
}

/// An HTTP or HTTPS URL without a password.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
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

/// Where container steps run, in place of this machine's engine.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    /// Runs each container step as a Kubernetes Job.
    pub kubernetes: Kubernetes,
}

/// Where Jobs go, and how many.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Kubernetes {
    /// The kubectl context. By default, the current one.
    pub context: Option<String>,
    /// The namespace of the Jobs. By default, the context's.
    pub namespace: Option<Namespace>,
    /// A repository to push images to when they are made from an archive or a Dockerfile, such as
    /// `registry.example.com/toolchains`. Pushing needs a local container engine.
    pub registry: Option<Repository>,
    /// The image that transfers inputs and outputs. It needs sh, curl, tar, gzip and sha256sum. By default
    /// `curlimages/curl:8.11.1`.
    pub helper_image: Option<String>,
    /// The pods' service account, which holds any pull secrets.
    pub service_account: Option<String>,
    /// Labels that a node must have to run the pods.
    pub node_selector: BTreeMap<String, String>,
    /// How many Jobs may exist at once. By default 32.
    pub jobs: Option<u16>,
    /// How long a step may take to start. By default `1h`.
    pub wait: Option<Duration>,
}

/// Declares a string that `$is_valid` must accept. `$message` has a `{}` for one that it refuses.
macro_rules! checked_name {
    ($name:ident, $is_valid:ident, $message:literal) => {
        #[derive(Clone, Debug, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(pub String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                if $is_valid(&text) { Ok($name(text)) } else { Err(format!($message, text)) }
            }
        }
    };
}

checked_name!(BucketName, is_name, "`{}` is not a bucket's name; write the name alone, and a folder as `prefix`");
checked_name!(Prefix, is_prefix, "`{}` is not a prefix; write it like `team/project`");
checked_name!(Namespace, is_name, "`{}` cannot name a namespace");
checked_name!(Repository, is_repository, "`{}` is not a repository; write it like `registry.example.com/toolchains`");

fn is_name(text: &str) -> bool {
    is_word(text, "._-")
}

fn is_prefix(text: &str) -> bool {
    text.split('/').all(|folder| folder.is_empty() || is_name(folder))
}

fn is_repository(text: &str) -> bool {
    is_image_name(text) && text.rsplit_once('/').is_some_and(|(_, last)| is_name(last))
}

//! A board's `ssh:`, and the syntax of addresses and host keys. A labgrid board and a jump host have the same keys.

use crate::{Secret, ShortOr, Text};
use schemars::JsonSchema;
use serde::Deserialize;
use std::num::NonZeroU16;

/// An SSH login.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Ssh {
    /// An address, `USER@HOST:PORT`, or a name in `~/.ssh/config`.
    pub host: String,
    /// The port, in place of the one in the SSH configuration.
    pub port: Option<NonZeroU16>,
    /// The login name, in place of the one in the SSH configuration.
    pub user: Option<String>,
    /// The private key, as `{file: PATH}` or `{env: NAME}`. Only this key and its certificates are then offered.
    /// Without `key` or `password`, the agent's keys and the identity files are tried in OpenSSH's order.
    pub key: Option<Secret>,
    /// The key's certificate, as `{file: PATH}` or `{env: NAME}`. By default, `KEY-cert.pub` beside the key's file. The
    /// board's clock decides whether it is valid, so a board that boots in 1970 refuses one that has a start date.
    pub certificate: Option<Secret>,
    /// The key's passphrase, as `{env: NAME}` or `{file: PATH}`.
    pub passphrase: Option<Secret>,
    /// The password, as `{env: NAME}` or `{file: PATH}`.
    pub password: Option<Secret>,
    /// One that labgrid gave, which is tried after the keys.
    #[serde(skip)]
    pub known_password: Option<String>,
    /// The key that the host must have: `ssh-ed25519 AAAA…`, `SHA256:…` or `any`. `any` is for images that make new
    /// keys at each boot, and gives no protection against an impostor. By default the key is trusted on first use.
    pub host_key: Option<HostKey>,
    /// A jump host: `[USER@]HOST[:PORT]`, several with commas, or a map like this one. It is also offered the board's
    /// key and certificate, but never its password.
    pub jump: Option<ShortOr<String, Box<Ssh>>>,
    /// A file in place of `~/.ssh/config`. boardrig uses its `HostName`, `Port`, `User`, `IdentityFile`,
    /// `CertificateFile`, `IdentitiesOnly`, `IdentityAgent`, `ProxyJump` and `ProxyCommand`, as `ssh -G` gives them.
    pub config: Option<Text>,
    /// Allows the SHA-1 algorithms of dropbear before 2020.79. It needs OpenSSH's client, 8.4 or later.
    pub legacy: bool,
}

impl Ssh {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.host.is_empty() {
            return Err("`ssh` needs a `host`".to_owned());
        }
        if self.certificate.is_some() && self.key.is_none() {
            return Err("a `certificate` needs the `key` that it is for".to_owned());
        }
        Ssh::split_address(&self.host).and_then(|_| self.check_jump())
    }

    pub(super) fn check_jump(&self) -> Result<(), String> {
        match &self.jump {
            Some(ShortOr::Long(jump)) if jump.legacy => Err("a jump host cannot be `legacy`".to_owned()),
            Some(ShortOr::Long(jump)) => jump.check(),
            Some(ShortOr::Short(chain)) => chain.split(',').try_for_each(|jump| Ssh::split_address(jump).map(drop)),
            None => Ok(()),
        }
    }

    /// Takes `[USER@]HOST[:PORT]` apart. An IPv6 address needs brackets only before a port.
    pub fn split_address(address: &str) -> Result<(Option<String>, String, Option<u16>), String> {
        parse_address(address).ok_or_else(|| format!("`{address}` is not a host; write `[USER@]HOST[:PORT]`"))
    }
}

fn parse_address(address: &str) -> Option<(Option<String>, String, Option<u16>)> {
    let rest = address.trim().trim_start_matches("ssh://").trim_end_matches('/');
    let (user, rest) = rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
    let (host, port) = match rest.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse::<NonZeroU16>().ok()?.get())),
        None => (rest, None),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    if !is_plain(host) || user.is_some_and(|user| !is_plain(user) || user.contains(':')) {
        return None;
    }
    Some((user.map(str::to_owned), host.to_owned(), port))
}

/// Whether neither a shell nor ssh can take the word for anything but a name.
fn is_plain(word: &str) -> bool {
    !word.is_empty() && !word.starts_with('-') && word.chars().all(|c| c.is_alphanumeric() || "-_.:%+@".contains(c))
}

/// The key that an SSH server must present.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum HostKey {
    /// For an image that makes new keys at every boot.
    Any,
    /// `SHA256:…`.
    Fingerprint(String),
    Public {
        algorithm: String,
        blob: Vec<u8>,
    },
}

impl TryFrom<String> for HostKey {
    type Error = &'static str;

    /// Takes a line of a `.pub` file, of `known_hosts` or of `ssh-keygen -l`.
    fn try_from(line: String) -> Result<Self, Self::Error> {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let words: Vec<&str> = line.split_whitespace().collect();
        for &[algorithm, key] in words.array_windows() {
            if let Ok(blob) = BASE64_STANDARD.decode(key)
                && blob.get(4..).is_some_and(|named| named.starts_with(algorithm.as_bytes()))
            {
                return Ok(HostKey::Public { algorithm: algorithm.to_owned(), blob });
            }
        }
        match words.iter().find(|word| word.starts_with("SHA256:")) {
            Some(fingerprint) => Ok(HostKey::Fingerprint(fingerprint.trim_end_matches('=').to_owned())),
            None if words == ["any"] => Ok(HostKey::Any),
            None => Err("this is not a host key; write `ssh-ed25519 AAAA…`, `SHA256:…` or `any`"),
        }
    }
}

//! OpenSSH's user certificates, read as far as it takes to find their key and to say why a server refused one.

use super::wire::{self, Fields};
use base64::prelude::{BASE64_STANDARD, Engine};
use boardrig_core::text;
use jiff::Timestamp;

const SUFFIX: &str = "-cert-v01@openssh.com";
const USER_CERTIFICATE: u32 = 1;

/// A public key that a certificate authority has signed.
#[derive(Clone)]
pub struct Certificate {
    /// For messages: its file, its variable, or the agent's comment.
    pub name: String,
    pub blob: Vec<u8>,
    /// The plain public key in it.
    pub key: Vec<u8>,
    algorithm: String,
    is_for_users: bool,
    principals: Vec<String>,
    /// In seconds since 1970.
    valid_after: u64,
    valid_before: u64,
}

impl Certificate {
    /// `None` for anything but a whole certificate, such as a plain key.
    pub fn parse(name: &str, blob: &[u8]) -> Option<Certificate> {
        let mut fields = Fields(blob);
        let algorithm = fields.text()?;
        let (key_type, key_fields) = match algorithm.strip_suffix(SUFFIX)? {
            "sk-ecdsa-sha2-nistp256" => ("sk-ecdsa-sha2-nistp256@openssh.com", 3),
            "sk-ssh-ed25519" => ("sk-ssh-ed25519@openssh.com", 2),
            "ssh-ed25519" => ("ssh-ed25519", 1),
            rsa_or_ecdsa => (rsa_or_ecdsa, 2),
        };
        let _nonce = fields.string()?;
        let mut key = wire::string(key_type.as_bytes());
        for _ in 0..key_fields {
            key.extend(wire::string(fields.string()?));
        }
        let _serial = fields.u64()?;
        let is_for_users = fields.u32()? == USER_CERTIFICATE;
        let _id = fields.string()?;
        let mut listed = Fields(fields.string()?);
        Some(Certificate {
            name: name.to_owned(),
            blob: blob.to_vec(),
            key,
            algorithm: algorithm.to_owned(),
            is_for_users,
            principals: std::iter::from_fn(|| listed.string()).map(text::plain).collect(),
            valid_after: fields.u64()?,
            valid_before: fields.u64()?,
        })
    }

    /// As in a `-cert.pub` file.
    pub fn line(&self) -> String {
        format!("{} {}\n", self.algorithm, BASE64_STANDARD.encode(&self.blob))
    }

    /// The end of a sentence about a server that refused it for this account.
    pub fn why_refused(&self, user: &str) -> String {
        let now = u64::try_from(Timestamp::now().as_second()).unwrap_or_default();
        if !self.is_for_users {
            "is for a host, not for a user".to_owned()
        } else if self.valid_before <= now {
            format!("expired at {}", date(self.valid_before))
        } else if now < self.valid_after {
            format!("is not valid before {}", date(self.valid_after))
        } else if !self.principals.is_empty() && !self.principals.iter().any(|principal| principal == user) {
            format!("was refused; it is for {}, not for {user}", text::list(&self.principals))
        } else if self.valid_after > 0 {
            "was refused; the server must trust its authority, and know today's date".to_owned()
        } else {
            "was refused; the server must trust its authority".to_owned()
        }
    }
}

fn date(seconds: u64) -> Timestamp {
    i64::try_from(seconds).ok().and_then(|seconds| Timestamp::from_second(seconds).ok()).unwrap_or(Timestamp::MAX)
}

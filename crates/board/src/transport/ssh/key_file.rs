//! A private key from a recipe or from the SSH configuration, with its public half and its certificates.

use super::certificate::Certificate;
use super::wire::Fields;
use base64::prelude::{BASE64_STANDARD, Engine};
use boardrig_core::{Error, Result, TaskContext};
use boardrig_recipe::{HostKey, Secret, Ssh};
use std::path::{Path, PathBuf};

/// What was given as a private key. It may be locked, only the public half, or no key at all.
pub struct KeyFile {
    /// For messages: its file or its variable.
    pub name: String,
    /// Without what editors and CI variables do to it.
    pub text: String,
    /// If the file tells without being opened, or `KEY.pub` does.
    pub public: Option<Vec<u8>>,
    /// The recipe's `certificate`, or else `KEY-cert.pub`.
    pub certificate: Option<Certificate>,
}

impl KeyFile {
    fn new(name: String, text: &str, path: Option<&Path>) -> KeyFile {
        let text = format!("{}\n", text.trim_start_matches('\u{feff}').trim().replace('\r', ""));
        let public = public_half(&text).or_else(|| public_in(&path?.with_added_extension("pub")));
        let certificate = path.and_then(|path| certificate_in(&beside(path, "-cert.pub")));
        KeyFile { name, public: public.or_else(|| public_key(&text)), text, certificate }
    }

    /// The `key` of a recipe, if it has one.
    pub fn stated(ssh: &Ssh, ctx: &TaskContext) -> Result<Option<KeyFile>> {
        let Some(secret) = &ssh.key else { return Ok(None) };
        let text = secret.reveal(&ctx.log)?;
        let mut key = match secret {
            Secret::File(place) => KeyFile::new(place.value.clone(), &text, place.path().ok().as_deref()),
            Secret::Env(place) => KeyFile::new(place.value.clone(), &text, None),
        };
        if let Some(secret @ (Secret::File(place) | Secret::Env(place))) = &ssh.certificate {
            let blob = public_key(&secret.reveal(&ctx.log)?).unwrap_or_default();
            let certificate = Certificate::parse(place, &blob).ok_or_else(|| {
                Error::usage(format!("{} is not an SSH certificate", place.value))
                    .help("give the `-cert.pub` file that `ssh-keygen -s` writes")
            })?;
            if !key.may_belong_to(&certificate) {
                return Err(Error::usage(format!("the certificate {} is not for the key {}", place.value, key.name))
                    .help("state the `key` that was signed"));
            }
            key.certificate = Some(certificate);
        }
        Ok(Some(key))
    }

    /// An `IdentityFile`, if it exists. As for `ssh`, its `.pub` alone is enough to name a key in the agent.
    pub fn configured(path: &Path) -> Option<KeyFile> {
        let text = std::fs::read_to_string(path).or_else(|_| std::fs::read_to_string(beside(path, ".pub"))).ok()?;
        Some(KeyFile::new(path.display().to_string(), &text, Some(path)))
    }

    /// Whether nothing says that the certificate is for another key.
    pub fn may_belong_to(&self, certificate: &Certificate) -> bool {
        self.public.as_ref().is_none_or(|public| *public == certificate.key)
    }

    /// The end of a sentence about a key that libssh2 could not sign with.
    pub fn why_unusable(&self, has_passphrase: bool) -> &'static str {
        if public_key(&self.text).is_some() {
            "is a public key, not the private one"
        } else if self.text.starts_with("PuTTY") {
            "is in PuTTY's format; export it for OpenSSH"
        } else if !self.text.contains("PRIVATE KEY") {
            "is not a private key"
        } else if has_passphrase {
            "cannot be opened with that passphrase"
        } else {
            "cannot be opened; it may need a `passphrase`"
        }
    }
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

fn public_key(line: &str) -> Option<Vec<u8>> {
    let Ok(HostKey::Public { blob, .. }) = HostKey::try_from(line.to_owned()) else { return None };
    Some(blob)
}

/// The public key that a file holds.
pub fn public_in(file: &Path) -> Option<Vec<u8>> {
    public_key(&std::fs::read_to_string(file).ok()?)
}

/// The certificate that a file holds.
pub fn certificate_in(file: &Path) -> Option<Certificate> {
    Certificate::parse(&file.display().to_string(), &public_in(file)?)
}

/// A private key in OpenSSH's own format has its public half in front, where no passphrase hides it.
fn public_half(private: &str) -> Option<Vec<u8>> {
    let encoded: String = private.lines().filter(|line| !line.starts_with("-----")).collect();
    let decoded = BASE64_STANDARD.decode(encoded).ok()?;
    let mut fields = Fields(decoded.strip_prefix(b"openssh-key-v1\0")?);
    let _cipher = fields.string()?;
    let _key_derivation = fields.string()?;
    let _key_derivation_options = fields.string()?;
    let _count = fields.u32()?;
    Some(fields.string()?.to_vec())
}

//! SSH keys: new host keys in the file formats of OpenSSH and dropbear, and users' public keys.
//!
//! OpenSSL makes the keys. All three formats are sequences of the fields of RFC 4251, each with its length in front.

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use boardrig_core::{Context, Error, Result};
use openssl::bn::{BigNumContext, BigNumRef};
use openssl::ec::{EcGroup, EcKey, PointConversionForm};
use openssl::error::ErrorStack;
use openssl::{nid::Nid, pkey::PKey, rsa::Rsa};
use serde::{Deserialize, Serialize};

/// The types that `ssh-keygen -A` makes. An old dropbear knows no Ed25519, and Yocto's is started with RSA alone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyType {
    Ed25519,
    Ecdsa,
    Rsa,
}

impl KeyType {
    /// In the order of preference.
    pub const ALL: [KeyType; 3] = [KeyType::Ed25519, KeyType::Ecdsa, KeyType::Rsa];

    /// As in the names of key files.
    pub fn name(self) -> &'static str {
        ["ed25519", "ecdsa", "rsa"][self as usize]
    }

    fn algorithm(self) -> &'static str {
        ["ssh-ed25519", "ecdsa-sha2-nistp256", "ssh-rsa"][self as usize]
    }
}

/// A public key, as `known_hosts` and `ssh-keygen -l` show it.
#[derive(Clone, Serialize, Deserialize)]
pub struct PublicKey {
    pub public_key: String,
    pub fingerprint: String,
}

impl PublicKey {
    fn new(algorithm: &str, blob: &[u8]) -> PublicKey {
        PublicKey {
            public_key: format!("{algorithm} {}", BASE64_STANDARD.encode(blob)),
            fingerprint: format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(openssl::sha::sha256(blob))),
        }
    }
}

/// A new key pair.
pub struct HostKey {
    pub public: PublicKey,
    /// The content of OpenSSH's private key file.
    pub openssh: Vec<u8>,
    /// The content of dropbear's.
    pub dropbear: Vec<u8>,
}

/// A key's fields after its algorithm's name, as each format orders them.
struct Fields {
    public: Vec<u8>,
    openssh: Vec<u8>,
    dropbear: Vec<u8>,
}

impl HostKey {
    /// Takes its randomness from the operating system.
    pub fn generate(kind: KeyType) -> Result<HostKey> {
        let fields = match kind {
            KeyType::Ed25519 => ed25519(),
            KeyType::Ecdsa => ecdsa(),
            KeyType::Rsa => rsa(),
        };
        let fields = fields.context(|| format!("cannot make an {} host key", kind.name()))?;
        let algorithm = field(kind.algorithm());
        let blob = [&algorithm[..], &fields.public].concat();
        Ok(HostKey {
            public: PublicKey::new(kind.algorithm(), &blob),
            openssh: openssh_file(&blob, &[&algorithm[..], &fields.openssh].concat()),
            dropbear: [algorithm, fields.dropbear].concat(),
        })
    }
}

fn ed25519() -> Result<Fields, ErrorStack> {
    let key = PKey::generate_ed25519()?;
    let public = field(key.raw_public_key()?);
    let pair = field([key.raw_private_key()?, key.raw_public_key()?].concat());
    Ok(Fields { openssh: [&public[..], &pair].concat(), dropbear: pair, public })
}

fn ecdsa() -> Result<Fields, ErrorStack> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    let key = EcKey::generate(&curve)?;
    let point = key.public_key().to_bytes(&curve, PointConversionForm::UNCOMPRESSED, &mut *BigNumContext::new()?)?;
    let public = [field("nistp256"), field(point)].concat();
    let private = [&public[..], &integer(key.private_key())].concat();
    Ok(Fields { public, openssh: private.clone(), dropbear: private })
}

fn rsa() -> Result<Fields, ErrorStack> {
    let key = Rsa::generate(3072)?;
    let [p, q, iqmp] = [key.p(), key.q(), key.iqmp()].map(|part| part.expect("a new key has its factors"));
    Ok(Fields {
        public: [key.e(), key.n()].map(integer).concat(),
        openssh: [key.n(), key.e(), key.d(), iqmp, p, q].map(integer).concat(),
        dropbear: [key.e(), key.n(), key.d(), p, q].map(integer).concat(),
    })
}

fn field(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Integers are signed, so a set top bit needs a zero in front.
fn integer(number: &BigNumRef) -> Vec<u8> {
    let mut bytes = number.to_vec();
    if bytes.first().is_some_and(|first| *first >= 0x80) {
        bytes.insert(0, 0);
    }
    field(bytes)
}

/// OpenSSH's `PROTOCOL.key`, with one key and no passphrase.
fn openssh_file(public: &[u8], private: &[u8]) -> Vec<u8> {
    // Two equal words, by which a wrong passphrase would show, and an empty comment.
    let mut section = [&[0; 8], private, &field("")].concat();
    let padding = section.len().next_multiple_of(8) - section.len();
    section.extend(1..=padding as u8);
    let no_cipher = [field("none"), field("none"), field("")].concat();
    let count = 1u32.to_be_bytes();
    let body = [&b"openssh-key-v1\0"[..], &no_cipher, &count, &field(public), &field(section)].concat();
    let body = BASE64_STANDARD.encode(body);
    let lines = Vec::from_iter(body.as_bytes().chunks(70)).join(&b'\n');
    [&b"-----BEGIN OPENSSH PRIVATE KEY-----\n"[..], &lines, b"\n-----END OPENSSH PRIVATE KEY-----\n"].concat()
}

/// A line for `authorized_keys`, which may have options and a comment around its key.
pub struct AuthorizedKey {
    pub line: String,
    pub key: PublicKey,
}

impl AuthorizedKey {
    /// Every key in a `.pub` or `authorized_keys` file. `name` is the file's.
    pub fn parse_all(bytes: &[u8], name: &str) -> Result<Vec<AuthorizedKey>> {
        const HELP: &str = "give the `.pub` file, whose line starts like `ssh-ed25519 AAAA`";
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        if text.contains("PRIVATE KEY") || text.starts_with("PuTTY-User-Key-File") {
            return Err(Error::usage(format!("{name} is a private key")).help(HELP));
        } else if text.contains("BEGIN SSH2 PUBLIC KEY") {
            let error = Error::usage(format!("{name} is a public key in PuTTY's format"));
            return Err(error.help("convert it with `ssh-keygen -i -f FILE`"));
        }
        let mut keys = Vec::new();
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let words = Vec::from_iter(line.split_ascii_whitespace());
            let Some(key) = words.windows(2).find_map(|pair| decode(pair[0], pair[1])) else {
                return Err(Error::usage(format!("line {number} of {name} is not a whole public SSH key")).help(HELP));
            };
            keys.push(AuthorizedKey { line: line.to_owned(), key });
        }
        if keys.is_empty() {
            return Err(Error::usage(format!("{name} has no public SSH key")).help(HELP));
        }
        Ok(keys)
    }
}

/// A key names its own algorithm, and ends with its last field.
fn decode(algorithm: &str, base64: &str) -> Option<PublicKey> {
    let blob = BASE64_STANDARD.decode(base64).ok()?;
    let mut rest = blob.strip_prefix(&field(algorithm)[..]).filter(|rest| !rest.is_empty())?;
    while !rest.is_empty() {
        let (len, after) = rest.split_first_chunk()?;
        rest = after.get(u32::from_be_bytes(*len) as usize..)?;
    }
    Some(PublicKey::new(algorithm, &blob))
}

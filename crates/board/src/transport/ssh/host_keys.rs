//! Host keys: trusted on first use, and remembered by board rather than by address, since labs reuse addresses.
//!
//! The user's `known_hosts` is neither read nor written.

use super::route::Hop;
use super::wire::Fields;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use boardrig_core::{Context, Error, Result, TaskContext, fs};
use boardrig_recipe::{HostKey, file_name};
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};

const HEADER: &str = "# boardrig host key, format 1";

/// By the key's type, the signature algorithms that go with it.
const FAMILIES: [(&str, &str); 5] = [
    ("ssh-ed25519", "ssh-ed25519"),
    ("ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256"),
    ("ssh-rsa", "rsa-sha2-512,rsa-sha2-256"),
    ("ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384"),
    ("ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521"),
];

/// The remembered keys of one board and its jump hosts.
#[derive(Clone, Debug)]
pub struct HostKeys {
    board: String,
    dir: PathBuf,
    /// Replaces a remembered key that differs, instead of refusing it.
    pub renew: bool,
}

impl HostKeys {
    /// The keys of this board, which are kept under the project's state folder.
    pub fn of(board: &str, state_dir: &Path) -> HostKeys {
        let dir = state_dir.join("host-keys").join(file_name(board.to_owned()));
        HostKeys { board: board.to_owned(), dir, renew: false }
    }

    /// The keys of one of the labgrid places that this board stands for.
    pub(crate) fn of_place(&self, place: &str) -> HostKeys {
        let board = format!("{}@{place}", self.board);
        HostKeys { dir: self.dir.with_file_name(file_name(board.clone())), board, renew: self.renew }
    }

    fn file(&self, hop: &Hop) -> PathBuf {
        self.dir.join(if hop.is_jump { file_name(format!("jump-{}", hop.address())) } else { "board".to_owned() })
    }

    /// Makes the next connection trust whatever key the board has. Its jump hosts' keys stay.
    pub fn forget(&self) -> Result<()> {
        fs::remove(&self.dir.join("board")).context(|| format!("cannot forget the host key of {}", self.board))
    }

    /// The fingerprint of the board's remembered key.
    pub fn remembered(&self) -> Option<String> {
        shown(&read(&self.dir.join("board")).ok()??)
    }

    /// The key that the recipe states, or else the remembered one.
    pub(super) fn expected(&self, hop: &Hop) -> Result<Option<HostKey>> {
        match (&hop.stated.host_key, read(&self.file(hop))) {
            (Some(stated), _) => Ok(Some(stated.clone())),
            (None, Err(_)) if self.renew => Ok(None),
            (None, remembered) => remembered.map_err(|error| error.help(self.how_to_trust())),
        }
    }

    fn how_to_trust(&self) -> String {
        format!("if you know why, run `boardrig boards trust {}`", self.board)
    }

    /// Refuses a key that is not the expected one, and remembers a first one.
    pub(super) fn verify(&self, hop: &Hop, offered: &[u8], ctx: &TaskContext) -> Result<()> {
        let expected = self.expected(hop)?;
        let whose = if hop.is_jump { hop.address() } else { self.board.clone() };
        let now = fingerprint(offered);
        match expected.as_ref().filter(|key| !accepts(key, offered)).and_then(shown) {
            Some(before) if hop.stated.host_key.is_some() => {
                Err(Error::usage(format!("the host key of {whose} is {now}, but its recipe states {before}"))
                    .help("if you know why, correct `host_key:`"))
            }
            // The command is in the message, which is all that a report or a CI summary shows.
            Some(before) if !self.renew => Err(Error::usage(format!(
                "the host key of {whose} changed from {before} to {now}; {}",
                self.how_to_trust()
            ))
            .help("for an image that makes new keys at every boot, set `host_key: any` under `ssh:`")),
            None if expected.is_some() => Ok(()),
            _ => {
                let line = format!("{} {}", key_type(offered), BASE64_STANDARD.encode(offered));
                fs::write_atomic(&self.file(hop), format!("{HEADER}\n{line}\n"))?;
                ctx.info(format!("trusting the host key of {whose} from now on: {now}"));
                Ok(())
            }
        }
    }
}

fn read(file: &Path) -> Result<Option<HostKey>> {
    let text = match std::fs::read_to_string(file) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        text => text.context(|| format!("cannot read {}", file.display()))?,
    };
    let key = text.strip_prefix(HEADER).and_then(|line| HostKey::try_from(line.to_owned()).ok());
    key.map(Some).ok_or_else(|| Error::usage(format!("{} is damaged, or from a newer boardrig", file.display())))
}

/// A key starts with the name of its type.
fn key_type(blob: &[u8]) -> &str {
    Fields(blob).text().unwrap_or_default()
}

fn fingerprint(blob: &[u8]) -> String {
    format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(blob)))
}

fn shown(key: &HostKey) -> Option<String> {
    match key {
        HostKey::Any => None,
        HostKey::Fingerprint(text) => Some(text.clone()),
        HostKey::Public { blob, .. } => Some(fingerprint(blob)),
    }
}

/// Whether the key that a server offers is this one.
pub(super) fn accepts(key: &HostKey, offered: &[u8]) -> bool {
    shown(key).is_none_or(|expected| expected == fingerprint(offered))
}

/// Lists of algorithms to ask for. The first has them all, with the expected key's in front, so that a server that
/// gains a key of another type still shows the known one. Each further list has one type.
pub(super) fn algorithms(expected: Option<&HostKey>) -> Vec<String> {
    let mut families = FAMILIES;
    if let Some(HostKey::Public { algorithm, .. }) = expected {
        families.sort_by_key(|(key_type, _)| key_type != algorithm);
    }
    let lists = families.map(|(_, algorithms)| algorithms.to_owned());
    std::iter::once(lists.join(",")).chain(lists.into_iter().skip(1)).collect()
}

//! One line of the log of flashed cards. Nothing here can hold a secret, or a digest from which one could be guessed.

use super::keys::PublicKey;
use boardrig_core::Digest;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// One flashing.
#[derive(Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub time: jiff::Timestamp,
    /// False if it failed on the way, in which case the card may hold some of the files.
    pub ok: bool,
    pub image: LoggedImage,
    pub to: Destination,
    #[serde(flatten)]
    pub given: Given,
}

/// What a card was given. It holds nothing secret.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Given {
    /// The card's id in a batch.
    pub card: Option<String>,
    pub hostname: Option<String>,
    pub host_keys: Vec<PublicKey>,
    /// Of the machine-id and the private host keys together, which are far too random to be guessed from it.
    pub keys_sha256: Option<Digest>,
    pub ssh_keys: Vec<GivenKey>,
    pub files: Vec<GivenFile>,
}

/// A key that may log in.
#[derive(Clone, Serialize, Deserialize)]
pub struct GivenKey {
    pub user: String,
    #[serde(flatten)]
    pub key: PublicKey,
}

/// A file on the card, without its content, its size or its hash.
#[derive(Clone, Serialize, Deserialize)]
pub struct GivenFile {
    pub partition: u32,
    pub path: String,
    /// In octal. FAT has neither a mode nor an owner.
    pub mode: Option<String>,
    pub owner: Option<String>,
}

/// Which image a card got. Only one that boardrig built has a name and an identity.
#[derive(Clone, Serialize, Deserialize)]
pub struct LoggedImage {
    pub file: String,
    pub sha256: Digest,
    pub name: Option<String>,
    pub identity: Option<Digest>,
}

/// What was written to. A field is absent where it does not apply or is unknown.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Destination {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub board: Option<String>,
    /// A file that stands in for a card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Behind USB, this is the reader's and not the card's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// The card's own identification register, which only an SD slot shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cid: Option<String>,
}

impl Destination {
    /// What tells this card from all others, if anything does.
    pub(super) fn card(&self) -> Option<&String> {
        self.cid.as_ref().or(self.board.as_ref()).or(self.file.as_ref())
    }

    /// False also where that cannot be told.
    pub(super) fn is_same_card(&self, other: &Destination) -> bool {
        self.card().is_some() && self.card() == other.card()
    }
}

impl Record {
    /// A flashing that has ended just now.
    pub fn new(ok: bool, image: LoggedImage, to: Destination, given: Given) -> Record {
        Record { format: FORMAT, time: jiff::Timestamp::now(), ok, image, to, given }
    }
}

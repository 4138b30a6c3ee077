//! What one card is to get, as the user states it.
//!
//! Local files are read here, so that a wrong path is refused before an image is built or a card is opened.

use super::keys::AuthorizedKey;
use boardrig_core::{Class, Context, Error, Result};
use boardrig_recipe::{Flasher, Mode, Owner, is_hostname};
use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A card's own files are held in memory.
const MAX_FILE_SIZE: u64 = 256 << 20;

/// What sets one card apart from its image.
#[derive(Default)]
pub struct CardSettings {
    /// The card's id in a batch.
    pub(super) id: Option<String>,
    pub(super) hostname: Option<String>,
    /// Whether it gets new SSH host keys and a machine-id.
    pub host_keys: bool,
    /// The root slots, where the image leaves that unclear.
    pub roots: Vec<String>,
    /// Whether a hostname may be one that the log gives to another card.
    pub reuse_hostname: bool,
    /// In place of the user's own log.
    pub log: Option<PathBuf>,
    /// By user.
    pub(super) ssh_keys: BTreeMap<String, Vec<AuthorizedKey>>,
    pub(super) files: Vec<CardFile>,
}

/// One file for the card.
#[derive(Default)]
pub(super) struct CardFile {
    /// Without one, every root slot gets it.
    pub partition: Option<String>,
    pub path: String,
    pub bytes: Vec<u8>,
    /// Its name on this machine, for a path that is a folder.
    pub local_name: Option<String>,
    pub local_mode: u32,
    pub mode: Option<u16>,
    pub owner: Option<Owner>,
}

impl CardSettings {
    /// Whether the card is just the image.
    pub fn is_empty(&self) -> bool {
        !self.changes_root() && self.files.is_empty()
    }

    pub(super) fn changes_root(&self) -> bool {
        self.hostname.is_some() || self.host_keys || !self.ssh_keys.is_empty()
    }

    /// Adds what a board's `flash:` gives its card. A hostname that is set already goes before the recipe's.
    pub fn add_from_recipe(&mut self, flasher: &Flasher) -> Result<()> {
        self.host_keys |= flasher.host_keys;
        if let (None, Some(name)) = (&self.hostname, &flasher.hostname) {
            self.set_hostname(name).map_err(|error| error.at(&name.span))?;
            // The card may have been prepared by hand, and nobody is there to confirm that it is the same.
            self.reuse_hostname = true;
        }
        for key in &flasher.ssh_keys {
            self.add_ssh_key(key, &key.span.file.dir).map_err(|error| error.at(&key.span))?;
        }
        for file in &flasher.files {
            self.add_file(file, &file.span.file.dir).map_err(|error| error.at(&file.span))?;
        }
        Ok(())
    }

    /// Fails if the card has another one already.
    pub fn set_hostname(&mut self, name: &str) -> Result<()> {
        if !is_hostname(name) {
            let error = Error::usage(format!("`{}` is not a hostname", name.escape_debug()));
            return Err(error.help("use at most 64 letters, digits, `-` and `.`"));
        }
        match self.hostname.replace(name.to_owned()) {
            Some(other) if other != name => {
                Err(Error::usage(format!("the card has two hostnames, `{other}` and `{name}`")).help("leave one out"))
            }
            _ => Ok(()),
        }
    }

    /// Takes `USER=FILE`, with the file relative to `dir`.
    pub fn add_ssh_key(&mut self, written: &str, dir: &Path) -> Result<()> {
        let Some((user, file)) = written.split_once('=').filter(|(user, _)| !user.is_empty()) else {
            return Err(Error::usage(format!("`{written}` names no user")).help("write it like `pi=id_ed25519.pub`"));
        };
        self.authorize(user, &read_local(file, dir)?.bytes, file)
    }

    /// Takes the content of a `.pub` file of this name.
    pub(super) fn authorize(&mut self, user: &str, bytes: &[u8], name: &str) -> Result<()> {
        self.ssh_keys.entry(user.to_owned()).or_default().extend(AuthorizedKey::parse_all(bytes, name)?);
        Ok(())
    }

    /// Takes `[PARTITION:]/PATH=LOCAL[,mode=MODE][,owner=OWNER]`, with the local file relative to `dir`.
    pub fn add_file(&mut self, written: &str, dir: &Path) -> Result<()> {
        let mut file = CardFile::default();
        let Some((place, local)) = file.take_options(written)?.split_once('=') else {
            let error = Error::usage(format!("`{written}` names no local file"));
            return Err(error.help("write it like `/etc/device.key=keys/07.key`"));
        };
        file.set_place(place)?;
        file.read(local, dir)?;
        self.files.push(file);
        Ok(())
    }
}

impl CardFile {
    /// Takes `,mode=` and `,owner=` off the end, and returns what is before them.
    pub fn take_options<'a>(&mut self, mut written: &'a str) -> Result<&'a str> {
        while let Some((before, option)) = written.rsplit_once(',') {
            match option.trim().split_once('=') {
                Some(("mode", mode)) => self.mode = Some(Mode::try_from(mode.to_owned()).map_err(Error::usage)?.0),
                Some(("owner", owner)) => self.owner = Some(Owner::try_from(owner.to_owned()).map_err(Error::usage)?),
                Some((other, _)) if !other.contains('/') => {
                    return Err(Error::usage(format!("a file has no option `{other}`")).help("use `mode` or `owner`"));
                }
                _ => break,
            }
            written = before;
        }
        Ok(written)
    }

    /// Takes `[PARTITION:]/PATH`.
    pub fn set_place(&mut self, place: &str) -> Result<()> {
        let mut path = place;
        if !place.starts_with('/')
            && let Some((partition, after)) = place.split_once(':')
        {
            self.partition = Some(partition.to_owned());
            path = after;
        }
        if !path.starts_with('/') || path.split('/').any(|part| part == "..") {
            let error = Error::usage(format!("`{place}` is not a path on the card"));
            return Err(error.help("write it like `/etc/device.key` or `boot:/config.txt`, without `..`"));
        }
        self.path = path.to_owned();
        Ok(())
    }

    /// Takes the content and the mode of a local file.
    pub fn read(&mut self, local: &str, dir: &Path) -> Result<()> {
        let Local { bytes, mode } = read_local(local, dir)?;
        self.bytes = bytes;
        self.local_mode = mode;
        self.local_name = Path::new(local).file_name().map(|name| name.to_string_lossy().into_owned());
        Ok(())
    }
}

/// A file of this machine.
pub(super) struct Local {
    pub bytes: Vec<u8>,
    pub mode: u32,
}

/// It may be a pipe, as `<(pass show key)` gives. A shell leaves `~` alone after `=`, so it is expanded here.
pub(super) fn read_local(written: &str, dir: &Path) -> Result<Local> {
    let path: PathBuf = match written.strip_prefix("~/").zip(super::log::home()) {
        Some((below, home)) => home.join(below),
        None => dir.join(written),
    };
    let mut bytes = Vec::new();
    let read = std::fs::File::open(&path).and_then(|file| {
        (&file).take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
        file.metadata()
    });
    let metadata = read.context(|| format!("cannot read {written}")).map_err(|error| error.with_class(Class::Usage))?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(Error::usage(format!("{written} has more than 256 MiB")).help("put it into the image"));
    }
    if bytes.is_empty() && !metadata.is_file() {
        return Err(Error::usage(format!("{written} gave nothing")).help("check the command that writes to it"));
    }
    Ok(Local { bytes, mode: metadata.mode() })
}

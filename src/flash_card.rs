//! The options of `boardrig flash` that give one card its own hostname, keys and files, and its report of them.

use super::Context;
use boardrig_core::Result;
use boardrig_image::flash::card::{Card, CardSettings};
use std::path::PathBuf;

/// What sets this card apart.
#[derive(clap::Args)]
#[command(next_help_heading = "For this card alone")]
pub struct CardArgs {
    /// Its hostname, for /etc/hostname and /etc/hosts
    #[arg(long, value_name = "NAME")]
    hostname: Option<String>,
    /// Give it a machine-id and new SSH host keys for OpenSSH or dropbear, and log the public keys. This turns off key
    /// regeneration in cloud-init, Raspberry Pi OS and Armbian
    #[arg(long)]
    host_keys: bool,
    /// Let the keys in a .pub file log in as this user of the image. They go where sshd's AuthorizedKeysFile says; of
    /// Match blocks, only `User` and `all` count
    #[arg(long, value_name = "USER=FILE")]
    ssh_key: Vec<String>,
    /// Copy a local file of up to 256 MiB to it; `,mode=0600` and `,owner=USER:GROUP` may follow. A file that others
    /// cannot read here stays private, so it cannot go on FAT
    #[arg(long, value_name = "[PARTITION:]/PATH=LOCAL")]
    file: Vec<String>,
    /// A root slot, by name or number, if the image leaves that unclear
    #[arg(long, value_name = "PARTITION")]
    root: Vec<String>,
    /// A CSV file with a row for each card of a batch. Paths start at its folder, a `text` column writes the cell
    /// itself, and `-` gives nothing
    #[arg(long, value_name = "FILE", requires = "card")]
    cards: Option<PathBuf>,
    /// Which row of --cards this card is
    #[arg(long, value_name = "ID", requires = "cards")]
    card: Option<String>,
    /// Allow a hostname that the log gives to another card. A USB reader hides a card's identity, so flashing the same
    /// card again needs this too
    #[arg(long)]
    reuse_hostname: bool,
    /// The log of flashed cards; with this option, plain cards are logged too [default:
    /// ~/.local/state/boardrig/flashed.jsonl]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
}

impl CardArgs {
    /// Reads the files that the options name.
    pub fn settings(&self, context: &Context) -> Result<CardSettings> {
        let mut settings = CardSettings::default();
        settings.host_keys = self.host_keys;
        settings.roots = self.root.clone();
        settings.reuse_hostname = self.reuse_hostname;
        settings.log = self.log.as_ref().map(|log| context.path(log));
        self.hostname.iter().try_for_each(|name| settings.set_hostname(name))?;
        self.ssh_key.iter().try_for_each(|key| settings.add_ssh_key(key, &context.dir))?;
        self.file.iter().try_for_each(|file| settings.add_file(file, &context.dir))?;
        if let (Some(batch), Some(id)) = (&self.cards, &self.card) {
            settings.add_from_batch(&context.path(batch), id, &context.ctx())?;
        }
        Ok(settings)
    }
}

/// What a card was given, a line for each thing.
pub fn describe(card: &Card) -> String {
    let given = &card.given;
    let mut lines = Vec::from_iter(given.hostname.iter().map(|name| format!("hostname  {name}")));
    for key in &given.host_keys {
        let algorithm = key.public_key.split(' ').next().unwrap_or_default();
        lines.push(format!("host key  {} ({algorithm})", key.fingerprint));
    }
    lines.extend(given.ssh_keys.iter().map(|key| format!("ssh key   {} for {}", key.key.fingerprint, key.user)));
    for file in &given.files {
        let access = file.mode.iter().zip(&file.owner).map(|(mode, owner)| format!(" ({mode}, {owner})"));
        lines.push(format!("file      {}:{}{}", file.partition, file.path, String::from_iter(access)));
    }
    lines.extend(card.log_path().map(|path| format!("logged in {}", path.display())));
    lines.join("\n")
}

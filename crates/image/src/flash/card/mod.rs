//! Gives one card its own hostname, keys and files while it is flashed, without a rebuild.
//!
//! `CardSettings` says what the card gets, from the command line, a `batch` file or a board's recipe. `changes` applies
//! that to the `partitions` that are meant, once `writable` has found that the board would see it. `identity` and `keys`
//! make the machine-id and the host keys. A `Card` ties these to the `log`, which gets a `record` of each.

mod batch;
mod changes;
mod identity;
mod keys;
mod log;
mod partitions;
mod record;
mod settings;
mod sshd;
mod writable;

pub use record::{Destination, Given};
pub use settings::CardSettings;

use super::{Source, Target};
use boardrig_core::{Error, Result, TaskContext};
use changes::personalise;
use log::FlashLog;
use record::{LoggedImage, Record};
use std::path::Path;

/// What one card gets, and where that is logged.
pub struct Card {
    pub given: Given,
    entry: Option<LogEntry>,
}

/// All of a line of the log that is known before the card is written.
struct LogEntry {
    log: FlashLog,
    image: LoggedImage,
    to: Destination,
    /// The hostname, if it must be this card's alone.
    unique_name: Option<String>,
}

impl Card {
    /// Changes what `source` writes. A card that is just the image is logged only if a log or a batch is named.
    pub fn prepare(source: &mut Source, settings: &CardSettings, to: Destination, ctx: &TaskContext) -> Result<Card> {
        if settings.is_empty() && settings.log.is_none() && settings.id.is_none() {
            return Ok(Card { given: Given::default(), entry: None });
        }
        let log = FlashLog::open(settings.log.as_deref(), true)?;
        let unique_name = if settings.reuse_hostname { None } else { settings.hostname.clone() };
        if let Some(hostname) = &unique_name {
            log.check_hostname(hostname, &to, ctx)?;
        }
        let given = personalise(source, settings, None, ctx)?;
        let image = LoggedImage {
            file: std::path::absolute(&source.path).as_ref().unwrap_or(&source.path).display().to_string(),
            sha256: source.file_sha256(ctx)?,
            name: source.identity.as_ref().map(|image| image.name.clone()),
            identity: source.identity.as_ref().map(|image| image.identity),
        };
        Ok(Card { given, entry: Some(LogEntry { log, image, to, unique_name }) })
    }

    /// Changes `source` into what a card that was flashed with these settings holds. Its host keys must be logged ones.
    pub fn expect(source: &mut Source, settings: &CardSettings, target: &Target, ctx: &TaskContext) -> Result<Card> {
        let mut given = personalise(source, settings, Some(target), ctx)?;
        if settings.host_keys {
            let log = FlashLog::open(settings.log.as_deref(), false)?;
            let Some(record) = log.find_keys(given.keys_sha256, ctx)? else {
                let message = format!("{} has no host keys that {} knows", target.name, log.path.display());
                return Err(Error::failed(message).help("flash it again, or name the log that it was flashed with"));
            };
            given.host_keys = record.given.host_keys;
        }
        Ok(Card { given, entry: None })
    }

    /// Logs how the flashing ended, and passes that on.
    pub fn log(&self, done: Result<()>) -> Result<()> {
        let Some(LogEntry { log, image, to, unique_name }) = &self.entry else { return done };
        // Another process may have given the name away meanwhile.
        let still_unique =
            unique_name.iter().try_for_each(|name| log.check_hostname(name, to, &TaskContext::default()));
        let logged = log.append(&Record::new(done.is_ok(), image.clone(), to.clone(), self.given.clone()));
        done.and(logged.and(still_unique).map_err(|error| error.during("the card is written")))
    }

    /// Where it is logged.
    pub fn log_path(&self) -> Option<&Path> {
        self.entry.as_ref().map(|entry| entry.log.path.as_path())
    }
}

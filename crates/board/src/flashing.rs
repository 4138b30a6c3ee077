//! Gives a physical board an image through the `flash:` of its recipe, and finds out which image a board runs.
//!
//! The card is written either as a device of this machine or by the user's command, with the board's power handled
//! around that. Flashing has succeeded only when the board is up again and reports the new image.

use crate::access::BOOT_TIMEOUT;
use crate::power::blame_lab;
use crate::{Access, Session};
use boardrig_core::{Class, Context, Error, Result, TaskContext, fs, process, text};
use boardrig_image::flash::card::{Card, CardSettings, Destination};
use boardrig_image::flash::{self, Source, Target};
use boardrig_image::{Built, Identity, MANIFEST_PATH};
use boardrig_recipe::{At, Flasher, Text, file_name};
use std::path::Path;
use std::time::{Duration, Instant};

/// For `before` and `after`.
const HOOK_TIMEOUT: Duration = Duration::from_secs(120);
const WRITE_TIMEOUT: Duration = Duration::from_secs(3 * 3600);
/// How long a card may take to appear after `before`.
const DEVICE_TIMEOUT: Duration = Duration::from_secs(10);

impl Session {
    /// Why the board does not count as running this image, if it does not.
    pub(crate) fn image_mismatch(&self, wanted: &Identity, ctx: &TaskContext) -> Result<Option<String>> {
        let manifest = self.ask(&format!("cat {MANIFEST_PATH} 2>/dev/null || :"), ctx)?;
        let running = match Identity::parse(manifest.as_bytes()) {
            Ok(found) if found == *wanted => return Ok(None),
            Ok(found) => found.to_string(),
            Err(_) => "an image without boardrig's manifest".to_owned(),
        };
        Ok(Some(format!("board {} runs {running}, not {wanted}", self.name())))
    }
}

impl Access {
    /// The recipe's `flash:`, or an error that asks for one.
    pub fn flasher(&self) -> Result<&At<Flasher>> {
        self.board.flash.as_ref().ok_or_else(|| {
            Error::usage(format!("board {} has no flasher", self.name)).help("give it `flash:` in its recipe")
        })
    }

    /// Flashes a built image, with the hostname, keys and files that the recipe gives this board's card.
    pub(crate) fn flash_built(&self, image: &Built, ctx: &TaskContext) -> Result<()> {
        let mut settings = CardSettings::default();
        settings.add_from_recipe(self.flasher()?)?;
        let mut source = image.source(ctx)?;
        let to = Destination { board: Some(self.name.clone()), ..Destination::default() };
        let card = Card::prepare(&mut source, &settings, to, ctx)?;
        card.log(self.flash(&source, Some(&image.identity), ctx))
    }

    /// Writes the card, and waits until the board is up and, if `expected` is given, reports that image.
    pub fn flash(&self, source: &Source, expected: Option<&Identity>, ctx: &TaskContext) -> Result<()> {
        let flasher = self.flasher()?;
        self.occupy(Some(Duration::ZERO), ctx)?;
        // The board's lease is on the card that is being replaced, so this machine keeps its own runs apart.
        let lock = fs::user_cache()?.join("flashing").join(file_name(self.name.clone()));
        let _turn = fs::lock(&lock, &format!("another run that is flashing {}", self.name), ctx)?;
        // A tool such as `uuu` talks to a board that is on; a card must not be switched under one.
        let is_off = self.has_power() && flasher.device.is_some();
        if is_off {
            self.switch_power(false, ctx)?;
        }
        let written = self.run_hook("before", &flasher.before, ctx).and_then(|()| self.write(flasher, source, ctx));
        let uncancellable = ctx.uncancellable();
        let returned = self.run_hook("after", &flasher.after, &uncancellable);
        let powered = if is_off {
            self.switch_power(true, &uncancellable)
        } else if self.has_power() && written.is_ok() {
            self.power_cycle(&uncancellable)
        } else {
            Ok(())
        };
        if let Err(error) = written.and_then(|()| self.host_keys.forget()).and(returned).and(powered) {
            let class = if error.class == Class::Cancelled { Class::Cancelled } else { Class::Lab };
            return Err(error.with_class(class).during(format!("cannot flash board {}", self.name)));
        }
        self.await_image(expected, ctx).map_err(|error| error.during("after flashing"))
    }

    /// A board that restarts by itself may answer once more from its old system, with its old host key.
    fn await_image(&self, expected: Option<&Identity>, ctx: &TaskContext) -> Result<()> {
        let start = Instant::now();
        let timeout = self.boot_timeout(BOOT_TIMEOUT);
        let mut renewing = self.clone();
        renewing.host_keys.renew = true;
        loop {
            let session = renewing.await_boot(ctx)?;
            let Some(expected) = expected else { return Ok(()) };
            match session.image_mismatch(expected, ctx) {
                Ok(None) => return Ok(()),
                Ok(Some(mismatch)) if self.has_power() || start.elapsed() > timeout => {
                    let help = "check that the board restarts after flashing, and boots from that card";
                    return Err(Error::lab(mismatch).help(help));
                }
                Err(error) if start.elapsed() > timeout => return Err(error),
                _ => ctx.cancel.sleep(Duration::from_secs(1))?,
            }
        }
    }

    fn run_hook(&self, key: &str, script: &Option<Text>, ctx: &TaskContext) -> Result<()> {
        let Some(script) = script else { return Ok(()) };
        let ran = process::require(self.lab_command(script)?, Some(HOOK_TIMEOUT), ctx);
        ran.map_err(|error| blame_lab(error).during(format!("`{key}`")).at(&script.span))
    }

    fn write(&self, flasher: &Flasher, source: &Source, ctx: &TaskContext) -> Result<()> {
        let Some(device) = &flasher.device else {
            return flasher.run.iter().try_for_each(|script| self.write_by_command(script, source, ctx));
        };
        let path = device.path()?;
        let start = Instant::now();
        let target = loop {
            match Target::open(&path, source, false, true) {
                Err(_) if !path.is_file() && start.elapsed() < DEVICE_TIMEOUT => {
                    ctx.cancel.sleep(Duration::from_millis(250))?
                }
                opened => break opened.map_err(|error| error.at(&device.span))?,
            }
        };
        flash::write(source, &target, ctx)?;
        flash::read_back(source, &target, ctx)
    }

    fn write_by_command(&self, script: &Text, source: &Source, ctx: &TaskContext) -> Result<()> {
        // Stored files have no extensions, and tools go by them.
        let dir = tempfile::tempdir().context(|| "cannot make a folder")?;
        // It may come to hold this card's private keys.
        fs::set_mode(dir.path(), 0o700)?;
        let name = match source.path.file_name() {
            Some(name) if source.path.extension().is_some() && source.is_the_file() => dir.path().join(name),
            _ => dir.path().join("card.img"),
        };
        let mut command = self.lab_command(script)?;
        let bmap = name.with_added_extension("bmap");
        if source.is_the_file() {
            link(&source.path, &name)?;
            source.bmap.iter().try_for_each(|file| link(file, &bmap))?;
        } else {
            fs::write_atomic(&bmap, source.save(&name, ctx)?)?;
        }
        command.env("IMAGE", name);
        if bmap.exists() {
            command.env("BMAP", bmap);
        }
        ctx.status(format!("flashing {}, for at most {}", self.name, text::duration(WRITE_TIMEOUT)));
        process::require(command, Some(WRITE_TIMEOUT), ctx)
            .map_err(|error| blame_lab(error).during("`run`").at(&script.span))
    }
}

/// Makes `name` a symbolic link to `file`.
fn link(file: &Path, name: &Path) -> Result<()> {
    let linked = std::path::absolute(file).and_then(|file| std::os::unix::fs::symlink(file, name));
    linked.context(|| "cannot link to the image")
}

//! Gives a board an image through its flasher, and finds out which one it runs.

use super::power::{blame_lab, lab_command};
use super::{Access, Session};
use boardrig_core::{Class, Context, Error, Result, TaskContext, fs, process, text};
use boardrig_image::flash::{self, Source, Target};
use boardrig_image::{Identity, MANIFEST_PATH};
use boardrig_recipe::{At, Flasher, Text, file_name};
use std::path::Path;
use std::time::{Duration, Instant};

const SWITCHING: Duration = Duration::from_secs(120);
const WRITING: Duration = Duration::from_secs(3 * 3600);
/// How long a card may take to appear after `before`.
const APPEARING: Duration = Duration::from_secs(10);

impl Session {
    /// The image that the board runs, if boardrig made it.
    pub fn image(&self, ctx: &TaskContext) -> Result<Option<Identity>> {
        let manifest = self.ask(&format!("cat {MANIFEST_PATH} 2>/dev/null || :"), ctx)?;
        Ok(Identity::parse(manifest.as_bytes()).ok())
    }

    /// Why the board does not count as running this image, if it does not.
    pub fn lacks(&self, wanted: &Identity, ctx: &TaskContext) -> Result<Option<String>> {
        let found = self.image(ctx)?;
        let runs = found.as_ref().map_or("an image without boardrig's manifest".to_owned(), Identity::to_string);
        Ok((found.as_ref() != Some(wanted)).then(|| format!("board {} runs {runs}, not {wanted}", self.name())))
    }
}

impl Access {
    pub fn flasher(&self) -> Result<&At<Flasher>> {
        let missing =
            || Error::usage(format!("board {} has no flasher", self.name)).help("give it `flash:` in its recipe");
        self.board.flash.as_ref().ok_or_else(missing)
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
        let written = self.command("before", &flasher.before, ctx).and_then(|()| self.write(flasher, source, ctx));
        let steady = ctx.uncancellable();
        let returned = self.command("after", &flasher.after, &steady);
        let powered = match is_off {
            true => self.switch_power(true, &steady),
            false if self.has_power() && written.is_ok() => self.power_cycle(&steady),
            false => Ok(()),
        };
        let lab = |error: Error| if error.class == Class::Cancelled { error } else { error.with_class(Class::Lab) };
        written
            .and_then(|()| self.host_keys.forget())
            .and(returned)
            .and(powered)
            .map_err(|error| lab(error).during(format!("cannot flash board {}", self.name)))?;
        self.await_image(expected, ctx).map_err(|error| error.during("after flashing"))
    }

    /// A board that restarts by itself may answer once more from its old system, with its old host key.
    fn await_image(&self, expected: Option<&Identity>, ctx: &TaskContext) -> Result<()> {
        let (start, limit) = (Instant::now(), self.board.boot_timeout.map_or(SWITCHING, |limit| limit.0));
        let mut renewing = self.clone();
        renewing.host_keys.renew = true;
        loop {
            let session = renewing.await_boot(ctx)?;
            match expected.map(|image| session.lacks(image, ctx)).transpose() {
                Ok(None | Some(None)) => return Ok(()),
                Ok(Some(Some(why))) if self.has_power() || start.elapsed() > limit => {
                    return Err(
                        Error::lab(why).help("check that the board restarts after flashing, and boots from that card")
                    );
                }
                Err(error) if start.elapsed() > limit => return Err(error),
                _ => ctx.cancel.sleep(Duration::from_secs(1))?,
            }
        }
    }

    fn command(&self, key: &str, script: &Option<Text>, ctx: &TaskContext) -> Result<()> {
        let Some(script) = script else { return Ok(()) };
        let ran = process::require(lab_command(script, self)?, Some(SWITCHING), ctx);
        ran.map_err(|error| blame_lab(error).during(format!("`{key}`")).at(&script.span))
    }

    fn write(&self, flasher: &Flasher, source: &Source, ctx: &TaskContext) -> Result<()> {
        let Some(device) = &flasher.device else {
            return flasher.run.iter().try_for_each(|script| self.write_by_command(script, source, ctx));
        };
        let (path, start) = (device.path()?, Instant::now());
        let target = loop {
            match Target::open(&path, source, false, true) {
                Err(_) if !path.is_file() && start.elapsed() < APPEARING => {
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
        let (dir, linking) = (tempfile::tempdir().context(|| "cannot make a folder")?, || "cannot link to the image");
        let mut command = lab_command(script, self)?;
        let name = source
            .path
            .file_name()
            .filter(|_| source.path.extension().is_some())
            .map_or(Path::new("card.img"), Path::new);
        for (variable, file, name) in [
            ("IMAGE", Some(&source.path), name.to_owned()),
            ("BMAP", source.bmap.as_ref(), name.with_added_extension("bmap")),
        ] {
            let Some(file) = file else { continue };
            std::path::absolute(file)
                .and_then(|file| std::os::unix::fs::symlink(file, dir.path().join(&name)))
                .context(linking)?;
            command.env(variable, dir.path().join(name));
        }
        ctx.status(format!("flashing {}, for at most {}", self.name, text::duration(WRITING)));
        process::require(command, Some(WRITING), ctx).map_err(|error| blame_lab(error).during("`run`").at(&script.span))
    }
}

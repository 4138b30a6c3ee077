//! The work folder, and files on their way there and back.

use super::super::remote_dir::RemoteDir;
use super::super::step;
use super::{Checker, Found, Passed, Problem};
use boardrig_core::text::shell_word;
use boardrig_core::{Cancel, Context, Error, Result, fs};
use boardrig_store::{self as store, Files, Inputs};
use bytesize::ByteSize;
use std::path::Path;
use std::time::Instant;

pub const WORK_FOLDER: &str = "work folder";
/// With less, hardly a runtime fits beside a model and its samples.
const MIN_FREE: ByteSize = ByteSize::mib(64);
/// Large enough to take the way of a model's file, which is not that of small files.
const LARGE_FILE: usize = 4 << 20;
const INPUT: &str = "files";

impl Checker<'_> {
    pub(super) fn check_files(&mut self) -> Result<()> {
        let found = self.folder_refusal.take().map_or_else(|| self.use_folder(), Err);
        self.record_essential(WORK_FOLDER, found)?;
        self.record("storage", self.find_storage())?;
        let found = self.find_free_space();
        self.record("free space", found)?;

        let here = tempfile::tempdir().context(|| "cannot make a temporary folder")?;
        let files = sample_files(&here.path().join("sent"), &self.ctx.cancel)?;
        let start = Instant::now();
        let place = self.upload(&files);
        let found = place.as_ref().map(|_| transferred(&files, start)).map_err(Problem::clone);
        let found = match self.record_essential("upload", found)? {
            Some(problem) => Err(problem),
            None => place.and_then(|place| self.download(place, &files, &here.path().join("fetched"))),
        };
        self.record_essential("download", found).map(drop)
    }

    /// The lease has written to it, and run a program there. The cache of inputs may still be another account's.
    fn use_folder(&mut self) -> Found {
        let session = self.leased()?.session.clone();
        let cache = format!("{}/boardrig-inputs", session.workdir());
        let script = format!("[ ! -e {0} ] || [ -w {0}/. ] || echo no", shell_word(&cache));
        if !session.ask(&script, self.ctx)?.is_empty() {
            let error = Error::lab(format!("the cache of inputs, {cache}, cannot be written"));
            return Err(error.help("remove it as root, or change the board's `workdir`").into());
        }
        Ok(Passed::new(format!("{} can be written, and runs programs", session.workdir())))
    }

    fn find_storage(&self) -> Found {
        let session = self.session.clone()?;
        if !session.is_workdir_in_ram() {
            return Ok(Passed::new("the work folder is not in RAM"));
        }
        let seen = format!("the work folder {} is in RAM", session.workdir());
        if self.subject.device.board.qemu.is_some() {
            return Ok(Passed::with_caveat(seen, "inputs take from the emulated board's `memory`"));
        }
        let help = "give the board a `workdir` on storage: in RAM, inputs take memory from the benchmark, and a restart \
                    loses the record of what to undo";
        Err(Error::lab(seen).help(help).into())
    }

    fn find_free_space(&mut self) -> Found {
        let session = self.leased()?.session.clone();
        let Some(free) = session.free_kib(self.ctx)?.map(ByteSize::kib) else {
            let caveat = "a run cannot drop old inputs before it is full; limit them with `cache_size`";
            return Ok(Passed::with_caveat("the work folder's file system tells no size", caveat));
        };
        if free < MIN_FREE {
            let error = Error::lab(format!("{} has only {free} free", session.workdir()));
            return Err(error.help(format!("free at least {MIN_FREE} there, or change the board's `workdir`")).into());
        }
        Ok(Passed::new(free.to_string()))
    }

    fn upload(&mut self, files: &Files) -> Result<RemoteDir, Problem> {
        let ctx = self.ctx;
        let sent = RemoteDir::new(self.leased()?, &Inputs::from([(INPUT.to_owned(), files.clone())]), ctx);
        Ok(sent.map_err(|error| error.or_help("check the board's storage, and its `tar` and `sha256sum`"))?)
    }

    /// Copies the files as for a step, and fetches the copies as its outputs.
    fn download(&mut self, place: RemoteDir, files: &Files, to: &Path) -> Found {
        let ctx = self.ctx;
        let leased = self.leased()?;
        ctx.status(format!("fetching files from {}", leased.device.name));
        let help = "check the board's storage, and its `cp` and `tar`";
        let rename = format!("mv {}/in/{INPUT} {}", shell_word(&place.root), shell_word(&place.out()));
        let copied = place.copy_inputs(leased, ctx).and_then(|()| leased.session.ask(&rename, ctx));
        let start = Instant::now();
        let fetched = copied.and_then(|_| step::fetch(&place, to, leased, ctx));
        place.clear(leased, ctx);
        fetched.map_err(|error| error.or_help(help))?;
        if store::scan(to, None, &ctx.cancel)?.tree() != files.tree() {
            return Err(Error::lab("the files that came back are not those that were sent").help(help).into());
        }
        Ok(transferred(files, start))
    }
}

/// One of each kind that an input may hold.
fn sample_files(folder: &Path, cancel: &Cancel) -> Result<Files> {
    let mut noise = vec![0; LARGE_FILE];
    fastrand::fill(&mut noise);
    fs::write_atomic(&folder.join("large.bin"), &noise)?;
    fs::write_atomic(&folder.join("a folder/every byte"), Vec::from_iter(0..=u8::MAX))?;
    fs::write_atomic(&folder.join("program"), "#!/bin/sh\n")?;
    fs::set_mode(&folder.join("program"), 0o755)?;
    std::os::unix::fs::symlink("program", folder.join("link")).context(|| "cannot make a link")?;
    store::scan(folder, None, cancel)
}

fn transferred(files: &Files, start: Instant) -> Passed {
    Passed::new(format!("{} arrived intact in {:.1} s", ByteSize(files.size()), start.elapsed().as_secs_f64()))
}

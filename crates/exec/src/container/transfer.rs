//! Copies files to and from the engine as tar streams, in a bounded amount of memory.
//!
//! It serves an engine that cannot mount the job's folder, a script that runs as another user, and the cluster. `tar`
//! blocks and the client is asynchronous, so `stream` runs the packing on a thread and joins them with a channel.

use super::error::{Reason, RequestError};
use super::{ENVIRONMENTS, Engine, Run};
use boardrig_core::stream::Chunks;
use boardrig_core::{Cancel, Context, Result, SOURCE_DATE_EPOCH, fs};
use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use tar::{EntryType, Header};
use tokio::sync::mpsc;

struct Sender(mpsc::Sender<io::Result<Bytes>>);

impl Write for Sender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives `send` a request body of the bytes that `produce` writes on another thread.
pub fn stream<T>(
    produce: impl FnOnce(&mut dyn Write) -> Result<()> + Send,
    send: impl FnOnce(BoxStream<'static, io::Result<Bytes>>) -> Result<T>,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel(8);
    // The client may keep a body that the engine stopped reading, so this side can close the channel too.
    let receiver = std::sync::Arc::new(std::sync::Mutex::new(receiver));
    let shared = receiver.clone();
    let body = futures_util::stream::poll_fn(move |task| boardrig_core::locked(&shared).poll_recv(task));
    std::thread::scope(|scope| {
        let producer = scope.spawn(move || {
            let mut writer = BufWriter::with_capacity(256 << 10, Sender(sender.clone()));
            let produced = produce(&mut writer).and_then(|()| writer.flush().context(|| "cannot send to the engine"));
            let own_fault = produced.is_err() && sender.blocking_send(Err(io::Error::other("aborted"))).is_ok();
            (produced, own_fault)
        });
        let sent = send(body.boxed());
        boardrig_core::locked(&receiver).close();
        match boardrig_core::parallel::joined(producer) {
            (Err(error), true) => Err(error),
            // A producer also fails when the engine stops reading, and then the engine's error says why.
            (produced, _) => sent.and_then(|value| produced.map(|()| value)),
        }
    })
}

/// A header with no trace of this machine.
pub fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(SOURCE_DATE_EPOCH);
    header
}

/// Lets any user of the container read the inputs, whatever the caller's umask.
pub fn make_readable(folder: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(folder) {
        let entry = entry.context(|| "cannot read the inputs")?;
        let mode = entry.path().symlink_metadata().context(|| "cannot read the inputs")?.mode() & 0o777;
        let wanted = if mode & 0o100 == 0 { 0o644 } else { 0o755 };
        if mode != wanted && !entry.path_is_symlink() {
            std::fs::set_permissions(entry.path(), Permissions::from_mode(wanted))
                .context(|| "cannot share the inputs")?;
        }
    }
    Ok(())
}

/// The job's folder, for a user whose id is not known here: everything but a step's inputs is open to all.
pub fn pack(run: &Run, with_inputs: bool, to: &mut dyn Write) -> io::Result<()> {
    let mut tar = tar::Builder::new(to);
    let inputs = run.dir.join("in");
    if run.install.is_some() {
        tar.append_data(&mut header(EntryType::Directory, 0o777, 0), &ENVIRONMENTS[1..], io::empty())?;
    }
    let entries = walkdir::WalkDir::new(run.dir).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| with_inputs || entry.path() != inputs) {
        let entry = entry?;
        let name = Path::new(&run.root[1..]).join(entry.path().strip_prefix(run.dir).map_err(io::Error::other)?);
        let writable = if entry.path().starts_with(&inputs) && run.install.is_none() { 0o200 } else { 0o222 };
        let metadata = entry.path().symlink_metadata()?;
        if metadata.is_symlink() {
            tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), name, entry.path().read_link()?)?;
        } else if metadata.is_dir() {
            tar.append_data(&mut header(EntryType::Directory, 0o555 | writable, 0), name, io::empty())?;
        } else {
            let mode = if metadata.mode() & 0o100 == 0 { 0o444 } else { 0o555 } | writable;
            tar.append_data(&mut header(EntryType::Regular, mode, metadata.len()), name, File::open(entry.path())?)?;
        }
    }
    tar.finish()
}

/// Unpacks below `dir`, with nothing that the caller cannot read or delete. What was private stays so.
pub fn unpack(from: impl Read, dir: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(from).entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        let name = entry.path()?.into_owned();
        if kind.is_fifo() || kind.is_block_special() || kind.is_character_special() {
            return Err(io::Error::other(format!("{} is a device or a pipe", name.display())));
        }
        if entry.unpack_in(dir)? && (kind.is_dir() || kind.is_file()) {
            let written = entry.header().mode()?;
            let mode = if kind.is_dir() || written & 0o100 != 0 { 0o700 } else { 0o600 } | written & 0o055;
            std::fs::set_permissions(dir.join(name), Permissions::from_mode(mode))?;
        }
    }
    Ok(())
}

impl Engine {
    /// Copies the job's folder into a container that has not started yet.
    pub(super) fn upload(&self, container: &str, run: &Run, with_inputs: bool, cancel: &Cancel) -> Result<()> {
        let options = UploadToContainerOptions { path: "/".to_owned(), ..Default::default() };
        stream(
            |to| pack(run, with_inputs, to).context(|| "cannot read the inputs"),
            |body| {
                let request = self.docker.upload_to_container(container, Some(options), bollard::body_try_stream(body));
                self.call("copy the inputs into the container", request, cancel)
            },
        )
    }

    /// Replaces an entry of the job's folder with the container's, or with nothing if the container has none.
    pub(super) fn download(&self, container: &str, run: &Run, name: &str, cancel: &Cancel) -> Result<()> {
        fs::remove(&run.dir.join(name)).context(|| "cannot clear the job's folder")?;
        let options = DownloadFromContainerOptions { path: format!("{}/{name}", run.root) };
        let mut response = self.docker.download_from_container(container, Some(options)).boxed().fuse();
        const ACTION: &str = "copy the outputs from the container";
        let first = match self.try_call(ACTION, response.try_next(), cancel) {
            Err(RequestError { reason: Reason::NotFound, .. }) => return Ok(()),
            first => first.map_err(|failed| failed.error)?.unwrap_or_default(),
        };
        // `tar` rewords the errors that pass through it, so the engine's is kept aside.
        let mut failure = None;
        let chunks = Chunks::new(first, || {
            self.call(ACTION, response.try_next(), cancel).inspect_err(|error| failure = Some(error.clone()))
        });
        let unpacked = unpack(chunks, run.dir);
        failure.map_or(unpacked.context(|| format!("cannot {ACTION}")), Err)
    }
}

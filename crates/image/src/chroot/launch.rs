//! Starts the helper: directly where this account may make a user namespace with enough ids, or else in a container.
//!
//! The container only lends those rights. It holds this very program and the emulators, and the helper does the same
//! in it, so an image has the same bytes either way.

use super::inside::ARGUMENT;
use super::protocol::{self, Reply, Request, Setup};
use boardrig_core::{Cancel, Class, Context, Digest, Error, Log, Result, TaskContext, fs, process};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::thread::JoinHandle;

const THIS_PROGRAM: &str = "/proc/self/exe";
const BUFFER: usize = 256 << 10;

/// The running helper. It ends, and removes its files, when its input closes.
pub struct Helper {
    child: Child,
    to: Option<BufWriter<ChildStdin>>,
    from: Option<BufReader<Cancellable>>,
    logger: Option<JoinHandle<()>>,
    log: Log,
    cancel: Cancel,
    way: &'static str,
}

/// For `doctor`: how commands would run on this machine, found by trying.
pub fn describe(ctx: &TaskContext) -> Result<String> {
    let scratch = tempfile::tempdir().context(|| "cannot make a temporary folder")?;
    let setup = Setup {
        folder: scratch.path().join("root"),
        bytes: 0,
        hostname: "localhost".to_owned(),
        emulators: Vec::new(),
        dev: "/dev".to_owned(),
        proc: "/proc".to_owned(),
        partitions: Vec::new(),
    };
    Ok(format!("in {}", Helper::start(setup, ctx)?.way))
}

impl Helper {
    /// Returns once the helper has its namespaces.
    pub fn start(setup: Setup, ctx: &TaskContext) -> Result<Helper> {
        let mut direct = Command::new(THIS_PROGRAM);
        direct.arg(ARGUMENT);
        let refusal = match Helper::spawn(direct, &setup, "a user namespace", ctx) {
            Err(error) if error.class != Class::Cancelled => error,
            started => return started,
        };
        ctx.log.line("trying a container");
        let contained = in_container(setup, ctx);
        contained.and_then(|(command, setup)| Helper::spawn(command, &setup, "a container", ctx)).map_err(|error| {
            if error.class == Class::Cancelled {
                return error;
            }
            Error::lab(format!("commands cannot run in a user namespace ({refusal}), nor in a container ({error})")).help(
                "install uidmap, and give this account 65536 ids in /etc/subuid and /etc/subgid; or let it use Docker",
            )
        })
    }

    fn spawn(mut command: Command, setup: &Setup, way: &'static str, ctx: &TaskContext) -> Result<Helper> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().context(|| "cannot start the helper")?;
        let mut output = child.stderr.take().expect("it is piped");
        let log = ctx.log.clone();
        let logger = std::thread::spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                log.write(&buffer[..count]);
            }
        });
        let replies = Cancellable { from: child.stdout.take().expect("it is piped"), cancel: ctx.cancel.clone() };
        let mut helper = Helper {
            to: child.stdin.take().map(|to| BufWriter::with_capacity(BUFFER, to)),
            from: Some(BufReader::with_capacity(BUFFER, replies)),
            logger: Some(logger),
            log: ctx.log.clone(),
            cancel: ctx.cancel.clone(),
            child,
            way,
        };
        match protocol::send(&mut helper, setup).and_then(|()| helper.receive()) {
            Ok(Reply::Ready) => Ok(helper),
            other => Err(helper.explain(other.err().unwrap_or_else(protocol::unexpected))),
        }
    }

    /// Queues a message.
    pub fn send(&mut self, request: &Request) -> Result<()> {
        protocol::send(self, request)
    }

    /// Sends what is queued, and waits for a message.
    pub fn receive(&mut self) -> Result<Reply> {
        self.flush().map_err(|_| protocol::unexpected())?;
        protocol::receive(self.replies())?.ok_or_else(protocol::unexpected)
    }

    /// The stream in which a file's content follows its message.
    pub fn replies(&mut self) -> &mut impl io::BufRead {
        self.from.as_mut().expect("a stopped helper is not used")
    }

    /// Ends the helper, and says whether it ended well. All of its output is then in the log.
    pub fn stop(&mut self) -> bool {
        self.from = None;
        self.to = None;
        let status = self.child.wait();
        if let Some(logger) = self.logger.take() {
            let _ = logger.join();
        }
        status.is_ok_and(|status| status.success())
    }

    /// Ends the helper after an error in talking to it. If it had failed, its last words say more.
    pub fn explain(&mut self, error: Error) -> Error {
        let has_failed = !self.stop();
        if let Err(cancelled) = self.cancel.check() {
            return cancelled;
        }
        match self.log.tail(1).pop() {
            Some(last_words) if has_failed => Error::failed(last_words),
            _ => error,
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Write for Helper {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.to.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.flush()
    }
}

/// The helper's replies, the wait for which ends on Ctrl-C.
struct Cancellable {
    from: ChildStdout,
    cancel: Cancel,
}

impl Read for Cancellable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = Timespec::try_from(Cancel::POLL).ok();
        loop {
            self.cancel.check().map_err(io::Error::other)?;
            if poll(&mut [PollFd::new(&self.from, PollFlags::IN)], timeout.as_ref()).is_ok_and(|ready| ready > 0) {
                return self.from.read(buffer);
            }
        }
    }
}

/// The command that starts the helper in a container, and the setup as it is seen from there. The engine's own
/// command carries the streams, which also reaches a remote engine.
fn in_container(mut setup: Setup, ctx: &TaskContext) -> Result<(Command, Setup)> {
    let engine = ["docker", "podman"].into_iter().find_map(fs::find_program);
    let engine = engine.ok_or_else(|| Error::lab("neither docker nor podman is on PATH"))?;
    let mut files = BTreeMap::from([("boardrig".to_owned(), PathBuf::from(THIS_PROGRAM))]);
    let mut start = Vec::new();
    for library in loaded_libraries() {
        let name = library.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if name.starts_with("ld-") {
            start = vec![format!("/{name}"), "--library-path".to_owned(), "/".to_owned()];
        }
        files.insert(name, library);
    }
    for (number, emulator) in setup.emulators.iter_mut().enumerate() {
        let inside = PathBuf::from(format!("/qemu-{number}"));
        files.insert(format!("qemu-{number}"), std::mem::replace(&mut emulator.program, inside));
    }
    let image = provide_image(&engine, &files, ctx)?;
    setup.folder = PathBuf::from("/scratch/root");

    let mut command = Command::new(&engine);
    command.args(["run", "--rm", "--interactive", "--network=none", "--log-driver=none", "--volume=/scratch"]);
    // An engine's defaults forbid new namespaces, and hide parts of /proc, after which no other can be mounted.
    command.args(["--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined"]);
    command.arg(if engine.ends_with("podman") {
        "--security-opt=unmask=ALL"
    } else {
        "--security-opt=systempaths=unconfined"
    });
    command.arg(image).args(start).args(["/boardrig", ARGUMENT]);
    Ok((command, setup))
}

/// Makes an image of nothing but these files, unless the engine has it already, and returns its name.
fn provide_image(engine: &Path, files: &BTreeMap<String, PathBuf>, ctx: &TaskContext) -> Result<String> {
    let mut states = Vec::new();
    for (name, path) in files {
        let found = path.metadata().context(|| format!("cannot read {}", path.display()))?;
        states.push((name, found.len(), found.modified().ok()));
    }
    let image = format!("boardrig-root-commands:{}", Digest::of_json(&states).short());
    let mut list = Command::new(engine);
    list.args(["images", "--quiet", &image]);
    if !process::capture(list, None, ctx)?.trim().is_empty() {
        return Ok(image);
    }
    let action = "cannot pack the container's files";
    let packed = tempfile::NamedTempFile::new().context(|| action)?;
    let mut archive = tar::Builder::new(packed.as_file());
    archive.sparse(false);
    for (name, path) in files {
        archive.append_path_with_name(path, name).context(|| action)?;
    }
    archive.finish().context(|| action)?;
    let mut import = Command::new(engine);
    import.arg("import").arg(packed.path()).arg(&image);
    process::require(import, None, ctx)?;
    Ok(image)
}

/// The shared libraries of this process and its loader, under the names that they are asked for by.
fn loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, paths: *mut libc::c_void) -> libc::c_int {
        // SAFETY: the loader passes a valid record, and `paths` is the vector below.
        let (name, paths) = unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *paths.cast::<Vec<PathBuf>>()) };
        if name.to_bytes().starts_with(b"/") {
            paths.push(OsStr::from_bytes(name.to_bytes()).into());
        }
        0
    }
    let mut paths: Vec<PathBuf> = Vec::new();
    // SAFETY: `note` runs only during this call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}

//! Boards over SSH.
//!
//! libssh2 is used for the handshake, the login and plain channels only. Exit statuses, keep-alives and file transfer,
//! where it reports success too readily, are done above `Shell`.

mod auth;
mod host_keys;
mod legacy;
mod pump;
mod route;

pub use host_keys::HostKeys;
pub use pump::Connection;

use super::Shell;
use super::shell::interruptible;
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, locked};
use boardrig_recipe::{HostKey, Ssh};
use route::Hop;
use ssh2::{ErrorCode, MethodType};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const CONNECT: Duration = Duration::from_secs(10);
/// For each step of the handshake and the login.
const STEP: Duration = Duration::from_secs(15);
/// Dropbear drops a sixth unfinished login from one address, and OpenSSH starts to drop them at ten.
const LOGINS_AT_ONCE: usize = 4;

const KEX_FAILURE: ErrorCode = ErrorCode::Session(-5);
const TIMEOUT: ErrorCode = ErrorCode::Session(-9);

/// Connects and logs in, through any jump hosts. A refusal is a usage error, and no answer is a lab error.
pub fn shell(ssh: &Ssh, keys: &HostKeys, ctx: &TaskContext) -> Result<Box<dyn Shell>> {
    if ssh.legacy {
        Ok(Box::new(travel(ssh, keys, ctx, legacy::log_in)?))
    } else {
        Ok(Box::new(connect(ssh, keys, ctx)?))
    }
}

/// The same, for a server that is not `legacy`.
pub fn connect(ssh: &Ssh, keys: &HostKeys, ctx: &TaskContext) -> Result<Connection> {
    travel(ssh, keys, ctx, log_in)
}

type LogIn<T> = fn(&Hop, Option<Arc<Connection>>, &HostKeys, &TaskContext) -> Result<T>;

fn travel<T: Send + 'static>(ssh: &Ssh, keys: &HostKeys, ctx: &TaskContext, arrive: LogIn<T>) -> Result<T> {
    let hops = route::resolve(ssh, ctx)?;
    let (keys, watched) = (keys.clone(), ctx.clone());
    interruptible(&ctx.cancel, move || {
        let mut through: Option<Arc<Connection>> = None;
        let (board, jumps) = hops.split_last().expect("a route ends at the board");
        for hop in jumps {
            let _turn = Turn::take(hop.address(), &watched.cancel)?;
            let reached = log_in(hop, through, &keys, &watched);
            through = Some(Arc::new(reached.map_err(|error| error.during(format!("jump host {}", hop.host)))?));
        }
        let _turn = Turn::take(board.address(), &watched.cancel)?;
        arrive(board, through, &keys, &watched)
    })
}

fn log_in(hop: &Hop, through: Option<Arc<Connection>>, keys: &HostKeys, ctx: &TaskContext) -> Result<Connection> {
    let expected = keys.expected(hop)?;
    let mut preferences = host_keys::algorithms(expected.as_ref()).into_iter();
    let first = preferences.next().unwrap_or_default();
    let (mut session, mut wire) = handshake(hop, &through, &first, ctx)?;
    let offered = |session: &ssh2::Session| session.host_key().map(|(blob, _)| blob.to_vec()).unwrap_or_default();
    // A fingerprint does not say which of the server's keys it belongs to.
    if let Some(fingerprint @ HostKey::Fingerprint(_)) = &expected {
        while let Some(next) = preferences.next().filter(|_| !host_keys::accepts(fingerprint, &offered(&session))) {
            if let Ok(other) = handshake(hop, &through, &next, ctx) {
                (session, wire) = other;
            }
        }
    }
    keys.verify(hop, expected.as_ref(), &offered(&session), ctx)?;
    auth::log_in(&session, hop, ctx)?;
    Connection::start(session, wire)
}

fn handshake(
    hop: &Hop,
    through: &Option<Arc<Connection>>,
    algorithms: &str,
    ctx: &TaskContext,
) -> Result<(ssh2::Session, Wire)> {
    let (place, mut retries) = (hop.address(), 2);
    loop {
        let wire = Wire::open(hop, through.clone(), ctx)?;
        let mut session = ssh2::Session::new().context(|| "cannot set up SSH")?;
        session.method_pref(MethodType::HostKey, algorithms).context(|| "cannot set up SSH")?;
        session.set_tcp_stream(wire.socket.try_clone().context(|| "cannot set up SSH")?);
        session.set_timeout(STEP.as_millis() as u32);
        let Err(cause) = session.handshake() else { return Ok((session, wire)) };
        let greeted = session.banner().is_some();
        if cause.code() == TIMEOUT {
            return Err(Error::lab(format!(
                "{place} accepts connections, but gave no SSH answer in {} s",
                STEP.as_secs()
            )));
        } else if cause.code() == KEX_FAILURE && greeted {
            return Err(Error::usage(format!("{place} offers no algorithm that is still considered safe"))
                .help("for an old server, such as dropbear before 2020.79, add `legacy: true` under `ssh:`"));
        } else if retries == 0 {
            let said = ctx.log.tail(1).pop().filter(|_| hop.proxy.is_some());
            let why = said.unwrap_or_else(|| cause.message().to_owned());
            return Err(Error::lab(format!("{place} closed the connection before the SSH handshake ended ({why})")));
        }
        // A server that is busy with others' logins drops some.
        retries -= 1;
        ctx.cancel.sleep(Duration::from_millis(fastrand::u64(100..400)))?;
    }
}

/// The byte stream to a server, and whatever has to live for it to work.
struct Wire {
    socket: OwnedFd,
    _through: Option<Arc<Connection>>,
    proxy: Option<Child>,
}

impl Wire {
    fn open(hop: &Hop, through: Option<Arc<Connection>>, ctx: &TaskContext) -> Result<Wire> {
        let (socket, proxy) = match (&through, &hop.proxy) {
            (Some(jump), _) => (jump.tunnel(&hop.host, hop.port, ctx)?.into(), None),
            (None, Some(line)) => {
                let started = start_proxy(line, ctx).context(|| format!("cannot run the ProxyCommand `{line}`"))?;
                (started.0.into(), Some(started.1))
            }
            (None, None) => (dial(hop).context(|| hop.address())?.into(), None),
        };
        Ok(Wire { socket, _through: through, proxy })
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        // Without this, libssh2 would wait for the peer while it frees its session.
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
        if let Some(proxy) = &mut self.proxy {
            boardrig_core::process::kill_tree(rustix::process::Pid::from_child(proxy));
            let _ = proxy.wait();
        }
    }
}

fn dial(hop: &Hop) -> std::io::Result<TcpStream> {
    let stream = super::shell::dial((hop.host.as_str(), hop.port), CONNECT)?;
    stream.set_nodelay(true)?;
    // Little unsent data in the kernel, or on a slow link heartbeats would queue behind an upload.
    let unsent: libc::c_int = 128 << 10;
    // SAFETY: the descriptor is open, and the option's value is the integer that the pointer and the size describe.
    unsafe {
        let size = size_of::<libc::c_int>() as libc::socklen_t;
        libc::setsockopt(
            stream.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_NOTSENT_LOWAT,
            (&raw const unsent).cast(),
            size,
        );
    }
    Ok(stream)
}

fn start_proxy(line: &str, ctx: &TaskContext) -> std::io::Result<(UnixStream, Child)> {
    use std::io::BufRead;
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("exec {line}")]).stderr(Stdio::piped()).process_group(0);
    let mut child = command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).spawn()?;
    if let Some(stderr) = child.stderr.take() {
        let log = ctx.log.clone();
        std::thread::spawn(move || {
            std::io::BufReader::new(stderr).lines().map_while(Result::ok).for_each(|line| log.line(line))
        });
    }
    Ok((ours, child))
}

/// The right to log in to a server now.
struct Turn(String);

static LOGGING_IN: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl Turn {
    fn take(address: String, cancel: &Cancel) -> Result<Turn> {
        loop {
            let mut busy = locked(&LOGGING_IN);
            if busy.iter().filter(|other| **other == address).count() < LOGINS_AT_ONCE {
                busy.push(address.clone());
                return Ok(Turn(address));
            }
            drop(busy);
            cancel.sleep(Duration::from_millis(10))?;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut busy = locked(&LOGGING_IN);
        busy.iter().position(|other| *other == self.0).map(|at| busy.swap_remove(at));
    }
}

//! Boards over SSH, as a transport.
//!
//! `route` works out the jump hosts, `stream` opens the bytes to each server, `host_keys` checks it and `auth` logs in,
//! with the `offers` that each `key_file`, `certificate` and the `agent` make.
//! The result is a `multiplexer` over libssh2 or, for a `legacy` server, an `openssh_client`.
//!
//! libssh2 is used for the handshake, the login and plain channels only. Exit statuses, keep-alives and file transfer,
//! where it reports success too readily, are done in `session`.

mod agent;
mod auth;
mod certificate;
mod host_keys;
mod key_file;
mod multiplexer;
mod offers;
mod openssh_client;
mod route;
mod stream;
mod wire;

pub use host_keys::HostKeys;

use super::{Connection, Transport};
use crate::{Access, net};
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, locked, text};
use boardrig_recipe::{HostKey, Ssh};
use multiplexer::Multiplexer;
use route::Hop;
use ssh2::{ErrorCode, MethodType};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use stream::Stream;

/// For each step of the handshake and the login.
const STEP_TIMEOUT: Duration = Duration::from_secs(15);
/// Dropbear drops a sixth unfinished login from one address, and OpenSSH starts to drop them at ten.
const MAX_CONCURRENT_LOGINS: usize = 4;

const KEX_FAILURE: ErrorCode = ErrorCode::Session(-5);
const TIMEOUT: ErrorCode = ErrorCode::Session(-9);

/// The login on the jump host through which a server is reached, if there is one.
type Jump = Option<Arc<Multiplexer>>;

impl Transport for Ssh {
    fn address(&self) -> String {
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        format!("{user}{}{}", self.host, self.port.map(|port| format!(":{port}")).unwrap_or_default())
    }

    fn connect(&self, access: &Access, ctx: &TaskContext) -> Result<Box<dyn Connection>> {
        connect(self, &access.host_keys, ctx)
    }
}

/// Connects and logs in, through any jump hosts. A refusal is a usage error, and no answer is a lab error.
pub fn connect(ssh: &Ssh, keys: &HostKeys, ctx: &TaskContext) -> Result<Box<dyn Connection>> {
    let hops = route::resolve(ssh, ctx)?;
    let keys = keys.clone();
    let thread_ctx = ctx.clone();
    net::interruptible(&ctx.cancel, move || follow_route(&hops, &keys, &thread_ctx))
}

fn follow_route(hops: &[Hop], keys: &HostKeys, ctx: &TaskContext) -> Result<Box<dyn Connection>> {
    let (board, jump_hosts) = hops.split_last().expect("a route ends at the board");
    let mut jump = None;
    for hop in jump_hosts {
        let _slot = login_slot(hop, &ctx.cancel)?;
        let login = log_in(hop, &jump, keys, ctx).map_err(|error| error.during(format!("jump host {}", hop.host)))?;
        jump = Some(Arc::new(login));
    }
    let _slot = login_slot(board, &ctx.cancel)?;
    if board.stated.legacy {
        return Ok(Box::new(openssh_client::log_in(board, &jump, keys, ctx)?));
    }
    Ok(Box::new(log_in(board, &jump, keys, ctx)?))
}

fn log_in(hop: &Hop, jump: &Jump, keys: &HostKeys, ctx: &TaskContext) -> Result<Multiplexer> {
    let expected = keys.expected(hop)?;
    let preferences = host_keys::algorithms(expected.as_ref());
    let mut server = handshake(hop, jump, &preferences[0], ctx)?;
    // A fingerprint does not say which of the server's keys it belongs to.
    if let Some(fingerprint @ HostKey::Fingerprint(_)) = &expected {
        for algorithms in &preferences[1..] {
            if !host_keys::accepts(fingerprint, &server.host_key) {
                server = handshake(hop, jump, algorithms, ctx).unwrap_or(server);
            }
        }
    }
    keys.verify(hop, &server.host_key, ctx)?;
    auth::log_in(&server.session, hop, ctx)?;
    Multiplexer::start(server.session, server.stream)
}

/// A server that has shown its key, before the login.
struct Handshake {
    /// Before the session, which would wait for the peer if it were freed while the stream is open.
    stream: Stream,
    session: ssh2::Session,
    host_key: Vec<u8>,
}

fn handshake(hop: &Hop, jump: &Jump, algorithms: &str, ctx: &TaskContext) -> Result<Handshake> {
    let place = hop.address();
    let mut retries = 2;
    loop {
        let stream = Stream::open(hop, jump, ctx)?;
        let mut session = ssh2::Session::new().context(|| "cannot set up SSH")?;
        session.method_pref(MethodType::HostKey, algorithms).context(|| "cannot set up SSH")?;
        session.set_tcp_stream(stream.socket.try_clone().context(|| "cannot set up SSH")?);
        session.set_timeout(STEP_TIMEOUT.as_millis() as u32);
        let Err(cause) = session.handshake() else {
            let host_key = session.host_key().map(|(blob, _)| blob.to_vec()).unwrap_or_default();
            return Ok(Handshake { stream, session, host_key });
        };
        if cause.code() == TIMEOUT {
            let seconds = STEP_TIMEOUT.as_secs();
            return Err(Error::lab(format!("{place} accepts connections, but gave no SSH answer in {seconds} s")));
        } else if cause.code() == KEX_FAILURE && session.banner().is_some() {
            return Err(Error::usage(format!("{place} offers no algorithm that is still considered safe"))
                .help("for an old server, such as dropbear before 2020.79, add `legacy: true` under `ssh:`"));
        } else if retries == 0 {
            let proxy_said = if hop.proxy.is_some() { ctx.log.tail(1).pop() } else { None };
            let why = proxy_said.unwrap_or_else(|| cause.message().to_owned());
            return Err(Error::lab(format!("{place} closed the connection before the SSH handshake ended ({why})")));
        }
        // A server that is busy with others' logins drops some.
        retries -= 1;
        ctx.cancel.sleep(Duration::from_millis(fastrand::u64(100..400)))?;
    }
}

/// The error for a server that hung up over failed logins. `tried` lists them, as the end of a sentence.
fn too_many_tries(hop: &Hop, tried: &str) -> Error {
    Error::usage(format!("cannot log in to {} as {}: the server hung up after too many tries{tried}", hop.address(), hop.user))
        .help("offer only the right key: state `key:` under `ssh:`, or `IdentityFile` and `IdentitiesOnly yes` in the SSH configuration")
}

/// The command line that starts the account's login shell for a person.
fn login_shell(tag: &str) -> String {
    format!("exec sh -c {}", text::shell_word(&format!("export BOARDRIG_JOB={tag}; exec \"${{SHELL:-sh}}\" -l")))
}

/// Waits for the right to log in to a server, which lasts while the result lives.
fn login_slot(hop: &Hop, cancel: &Cancel) -> Result<Arc<()>> {
    // Each login that is under way holds a copy of its server's `Arc`, beside the one here.
    static SERVERS: Mutex<BTreeMap<String, Arc<()>>> = Mutex::new(BTreeMap::new());
    loop {
        let mut servers = locked(&SERVERS);
        let logins = servers.entry(hop.address()).or_default();
        if Arc::strong_count(logins) <= MAX_CONCURRENT_LOGINS {
            return Ok(logins.clone());
        }
        drop(servers);
        cancel.sleep(Duration::from_millis(10))?;
    }
}

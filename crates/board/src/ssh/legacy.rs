//! Servers that know only SHA-1, such as dropbear before 2020.79.
//!
//! libssh2 is built without those algorithms, so OpenSSH's client speaks to them: one master process, and one process
//! for each channel. The way to the server and the check of its key are still ours.

use super::route::Hop;
use super::{Connection, HostKeys, STEP, Wire, host_keys};
use crate::local::Children;
use crate::shell::last_words;
use crate::{Channel, Shell, Window};
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, fs, locked, process};
use boardrig_recipe::{HostKey, Secret};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const OPTIONS: [&str; 8] = [
    "KexAlgorithms=+diffie-hellman-group14-sha1,diffie-hellman-group-exchange-sha1,diffie-hellman-group1-sha1",
    "PubkeyAcceptedKeyTypes=^ssh-rsa",
    "Ciphers=+aes128-cbc",
    "HostKeyAlias=board",
    "GlobalKnownHostsFile=/dev/null",
    "CheckHostIP=no",
    "NumberOfPasswordPrompts=1",
    "LogLevel=ERROR",
];

const ASKPASS: &str =
    "#!/bin/sh\ncase $1 in *assphrase*) printf '%s\\n' \"$PASSPHRASE\" ;; *) printf '%s\\n' \"$PASSWORD\" ;; esac\n";

pub struct Legacy {
    master: Mutex<Client>,
    dir: tempfile::TempDir,
    channels: Children,
}

/// An `ssh` process whose connection runs over our wire.
struct Client {
    child: Child,
    errors: PathBuf,
    _wire: Wire,
}

impl Client {
    fn start(mut ssh: Command, wire: Wire, dir: &Path, cancel: &Cancel) -> io::Result<Client> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let errors = dir.join("errors");
        ssh.args(["-p", &listener.local_addr()?.port().to_string(), "127.0.0.1"]);
        ssh.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&errors)?).process_group(0);
        let far = File::from(wire.socket.try_clone()?);
        let mut client = Client { child: ssh.spawn()?, errors, _wire: wire };
        let start = Instant::now();
        while client.is_running() && start.elapsed() < STEP {
            let Ok((near, _)) = listener.accept() else {
                cancel.sleep(Duration::from_millis(5)).map_err(io::Error::other)?;
                continue;
            };
            near.set_nodelay(true)?;
            let (near_too, far_too) = (near.try_clone()?, far.try_clone()?);
            std::thread::spawn(move || relay(&near_too, &far_too));
            std::thread::spawn(move || {
                let _ = relay(&far, &near);
                near.shutdown(Shutdown::Both)
            });
            break;
        }
        Ok(client)
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Waits until it has ended or `is_ready` holds.
    fn wait(&mut self, cancel: &Cancel, is_ready: impl Fn() -> bool) -> Result<()> {
        let start = Instant::now();
        while self.is_running() && !is_ready() && start.elapsed() < 2 * STEP {
            cancel.sleep(Duration::from_millis(10))?;
        }
        Ok(())
    }

    fn said(&self) -> String {
        last_words(&std::fs::read(&self.errors).unwrap_or_default())
    }

    fn kill(&mut self) {
        if self.is_running() {
            process::kill_tree(rustix::process::Pid::from_child(&self.child));
        }
        let _ = self.child.wait();
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Not `io::copy`, which may splice, and then holds a socket's lock against the other direction.
fn relay(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}

fn write_private(path: &Path, text: &str, mode: u32) -> Result<()> {
    let file = File::options().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes())).context(|| format!("cannot write {}", path.display()))
}

pub(super) fn log_in(
    hop: &Hop,
    through: Option<Arc<Connection>>,
    keys: &HostKeys,
    ctx: &TaskContext,
) -> Result<Legacy> {
    let program = fs::find_program("ssh")
        .ok_or_else(|| Error::usage("`legacy: true` needs the `ssh` program").help("install OpenSSH's client"))?;
    let dir = tempfile::Builder::new()
        .prefix("boardrig-ssh-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()
        .context(|| "cannot make a temporary folder")?;
    let at = |name: &str| dir.path().join(name);
    let expected = keys.expected(hop)?;
    let algorithms =
        host_keys::algorithms(expected.as_ref()).swap_remove(0).replace("rsa-sha2-256", "rsa-sha2-256,ssh-rsa");
    let ssh = |options: &[&str]| {
        let mut ssh = Command::new(&program);
        ssh.args(["-F", "/dev/null", "-N", "-l", &hop.user]).arg(format!("-oHostKeyAlgorithms={algorithms}"));
        ssh.arg(format!("-oUserKnownHostsFile=\"{}\"", at("known").display()));
        ssh.args(OPTIONS.iter().chain(options).map(|option| format!("-o{option}")));
        ssh
    };
    let start = |ssh| {
        let wire = Wire::open(hop, through.clone(), ctx)?;
        Client::start(ssh, wire, dir.path(), &ctx.cancel).context(|| "cannot run ssh")
    };

    // A first connection only fetches the key, so that no password goes to a server that has not been checked.
    let mut scout = start(ssh(&["StrictHostKeyChecking=no", "PreferredAuthentications=none", "BatchMode=yes"]))?;
    let recorded = || HostKey::try_from(std::fs::read_to_string(at("known")).unwrap_or_default());
    scout.wait(&ctx.cancel, || recorded().is_ok())?;
    let Ok(HostKey::Public { blob, .. }) = recorded() else {
        return Err(Error::lab(format!("{} finished no SSH handshake{}", hop.address(), scout.said())));
    };
    drop(scout);
    keys.verify(hop, expected.as_ref(), &blob, ctx)?;

    let mut master = ssh(&["StrictHostKeyChecking=yes", "ControlMaster=yes"]);
    master.arg("-S").arg(at("control"));
    let reveal = |secret: &Option<Secret>| secret.as_ref().map(|secret| secret.reveal(&ctx.log)).transpose();
    write_private(&at("askpass"), ASKPASS, 0o700)?;
    master.env("SSH_ASKPASS", at("askpass")).env("SSH_ASKPASS_REQUIRE", "force");
    master.env("PASSPHRASE", reveal(&hop.stated.passphrase)?.unwrap_or_default());
    match reveal(&hop.stated.password)?.or(hop.stated.known_password.clone()) {
        Some(password) => master.env("PASSWORD", password),
        None => master.arg("-oPreferredAuthentications=publickey"),
    };
    master.env("SSH_AUTH_SOCK", hop.agent.clone().unwrap_or_default());
    if let Some(key) = reveal(&hop.stated.key)? {
        write_private(&at("key"), &super::auth::tidy(&key), 0o600)?;
        master.arg("-oIdentitiesOnly=yes").arg("-i").arg(at("key"));
    } else if hop.stated.password.is_some() {
        master.arg("-oPubkeyAuthentication=no");
    } else {
        let present = hop.identities.iter().filter(|path| path.exists()).map(PathBuf::as_path);
        // Naming one keeps ssh from looking for others.
        for path in present.chain([Path::new("none")]) {
            master.arg(format!("-oIdentityFile=\"{}\"", path.display()));
        }
    }
    let mut master = start(master)?;
    master.wait(&ctx.cancel, || at("control").exists())?;
    let _ = std::fs::remove_file(at("key"));
    if !at("control").exists() {
        let (said, message) = (master.said(), format!("cannot log in to {} as {}", hop.address(), hop.user));
        return Err(if said.contains("Permission denied") {
            Error::usage(format!("{message}: it was refused"))
                .help("state `user:` and `key:` or `password:` under `ssh:`")
        } else {
            Error::lab(format!("{message}{said}"))
        });
    }
    Ok(Legacy { master: Mutex::new(master), dir, channels: Children::default() })
}

impl Legacy {
    fn channel(&self, terminal: &str, command: &str) -> Result<Channel> {
        let mut ssh = Command::new("ssh");
        // Without its master, ssh would make a connection of its own; this proxy stops that.
        ssh.args(["-F", "/dev/null", "-oProxyCommand=false", "-oLogLevel=QUIET", "-e", "none", terminal, "-S"]);
        ssh.arg(self.dir.path().join("control")).args(["board", command]);
        self.channels.start(ssh)
    }
}

impl Shell for Legacy {
    fn open(&self, command: &str, _: &TaskContext) -> Result<Channel> {
        self.channel("-T", command)
    }

    fn open_terminal(&self, command: &str, size: Window, _: &TaskContext) -> Result<Channel> {
        self.channel("-tt", &format!("stty rows {} cols {}; {command}", size.rows, size.columns))
    }

    fn failure(&self) -> Option<Error> {
        (!locked(&self.master).is_running()).then(|| Error::lab("the connection closed"))
    }

    fn close(&self) {
        locked(&self.master).kill();
    }
}

//! SSH through OpenSSH's `ssh` program, for `legacy` servers that know only SHA-1, such as dropbear before 2020.79.
//!
//! libssh2 is built without those algorithms. So there is one `ssh` master process, and one more process for each
//! channel. The way to the server and the check of its key are still ours.

use super::auth::reveal;
use super::key_file::{KeyFile, public_in};
use super::{Hop, HostKeys, Jump, STEP_TIMEOUT, Stream, host_keys, login_shell, too_many_tries};
use crate::terminal;
use crate::transport::channel::{Channel, last_line};
use crate::transport::{Connection, local::Children};
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, fs, locked, process};
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

const OPTIONS: [&str; 8] = [
    "KexAlgorithms=+diffie-hellman-group14-sha1,diffie-hellman-group-exchange-sha1,diffie-hellman-group1-sha1",
    "PubkeyAcceptedKeyTypes=^ssh-rsa,ssh-rsa-cert-v01@openssh.com",
    "Ciphers=+aes128-cbc",
    "HostKeyAlias=board",
    "GlobalKnownHostsFile=/dev/null",
    "CheckHostIP=no",
    "NumberOfPasswordPrompts=1",
    "LogLevel=ERROR",
];

const ASKPASS: &str =
    "#!/bin/sh\ncase $1 in *assphrase*) printf '%s\\n' \"$PASSPHRASE\" ;; *) printf '%s\\n' \"$PASSWORD\" ;; esac\n";

/// A logged-in connection through an `ssh` master process.
pub struct OpenSshClient {
    master: Mutex<SshProcess>,
    dir: tempfile::TempDir,
    channels: Children,
}

/// An `ssh` process whose connection runs over our stream.
struct SshProcess {
    child: Child,
    errors: PathBuf,
    _stream: Stream,
}

impl SshProcess {
    fn start(mut ssh: Command, stream: Stream, dir: &Path, cancel: &Cancel) -> io::Result<SshProcess> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let errors = dir.join("errors");
        ssh.args(["-p", &listener.local_addr()?.port().to_string(), "127.0.0.1"]);
        ssh.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&errors)?).process_group(0);
        let far = File::from(stream.socket.try_clone()?);
        let mut client = SshProcess { child: ssh.spawn()?, errors, _stream: stream };
        let start = Instant::now();
        while client.is_running() && start.elapsed() < STEP_TIMEOUT {
            let Ok((near, _)) = listener.accept() else {
                cancel.sleep(Duration::from_millis(5)).map_err(io::Error::other)?;
                continue;
            };
            near.set_nodelay(true)?;
            let near_too = near.try_clone()?;
            let far_too = far.try_clone()?;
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
        while self.is_running() && !is_ready() && start.elapsed() < 2 * STEP_TIMEOUT {
            cancel.sleep(Duration::from_millis(10))?;
        }
        Ok(())
    }

    fn said(&self) -> String {
        last_line(&std::fs::read(&self.errors).unwrap_or_default())
    }

    fn kill(&mut self) {
        if self.is_running() {
            process::kill_tree(rustix::process::Pid::from_child(&self.child));
        }
        let _ = self.child.wait();
    }
}

impl Drop for SshProcess {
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

/// Checks the server's key, and then starts the master process.
pub fn log_in(hop: &Hop, jump: &Jump, keys: &HostKeys, ctx: &TaskContext) -> Result<OpenSshClient> {
    let program = fs::find_program("ssh")
        .ok_or_else(|| Error::usage("`legacy: true` needs the `ssh` program").help("install OpenSSH's client"))?;
    let private = Permissions::from_mode(0o700);
    let dir = tempfile::Builder::new().prefix("boardrig-ssh-").permissions(private).tempdir();
    let dir = dir.context(|| "cannot make a temporary folder")?;
    let known_hosts = dir.path().join("known");
    let control = dir.path().join("control");
    let askpass = dir.path().join("askpass");
    let key_file = dir.path().join("key");
    let algorithms = host_keys::algorithms(keys.expected(hop)?.as_ref());
    let algorithms = algorithms[0].replace("rsa-sha2-256", "rsa-sha2-256,ssh-rsa");
    let ssh = |options: &[&str]| {
        let mut ssh = Command::new(&program);
        ssh.args(["-F", "/dev/null", "-N", "-l", &hop.user]).arg(format!("-oHostKeyAlgorithms={algorithms}"));
        ssh.arg(format!("-oUserKnownHostsFile=\"{}\"", known_hosts.display()));
        ssh.args(OPTIONS.iter().chain(options).map(|option| format!("-o{option}")));
        ssh
    };

    // A first connection only fetches the key, so that no password goes to a server that has not been checked.
    let fetch = ssh(&["StrictHostKeyChecking=no", "PreferredAuthentications=none", "BatchMode=yes"]);
    let mut key_fetcher = SshProcess::start(fetch, Stream::open(hop, jump, ctx)?, dir.path(), &ctx.cancel)
        .context(|| "cannot run ssh")?;
    key_fetcher.wait(&ctx.cancel, || public_in(&known_hosts).is_some())?;
    let Some(blob) = public_in(&known_hosts) else {
        return Err(Error::lab(format!("{} finished no SSH handshake{}", hop.address(), key_fetcher.said())));
    };
    drop(key_fetcher);
    keys.verify(hop, &blob, ctx)?;

    let mut master = ssh(&["StrictHostKeyChecking=yes", "ControlMaster=yes"]);
    master.arg("-S").arg(&control);
    write_private(&askpass, ASKPASS, 0o700)?;
    master.env("SSH_ASKPASS", &askpass).env("SSH_ASKPASS_REQUIRE", "force");
    master.env("PASSPHRASE", reveal(&hop.stated.passphrase, ctx)?.unwrap_or_default());
    match reveal(&hop.stated.password, ctx)?.or(hop.stated.known_password.clone()) {
        Some(password) => master.env("PASSWORD", password),
        None => master.arg("-oPreferredAuthentications=publickey"),
    };
    master.env("SSH_AUTH_SOCK", hop.agent.clone().unwrap_or_default());
    for path in &hop.certificates {
        master.arg(format!("-oCertificateFile=\"{}\"", path.display()));
    }
    if hop.identities_only {
        master.arg("-oIdentitiesOnly=yes");
    }
    if let Some(key) = KeyFile::stated(&hop.stated, ctx)? {
        write_private(&key_file, &key.text, 0o600)?;
        master.arg("-oIdentitiesOnly=yes").arg("-i").arg(&key_file);
        if let Some(certificate) = &key.certificate {
            // By this name ssh pairs it with a key whose public half it cannot read.
            let path = dir.path().join("key-cert.pub");
            write_private(&path, &certificate.line(), 0o600)?;
            master.arg(format!("-oCertificateFile=\"{}\"", path.display()));
        }
    } else if hop.stated.password.is_some() {
        master.arg("-oPubkeyAuthentication=no");
    } else {
        let present = hop.identities.iter().filter(|path| path.exists()).map(PathBuf::as_path);
        // Naming one keeps ssh from looking for others.
        for path in present.chain([Path::new("none")]) {
            master.arg(format!("-oIdentityFile=\"{}\"", path.display()));
        }
    }
    let stream = Stream::open(hop, jump, ctx)?;
    let mut master = SshProcess::start(master, stream, dir.path(), &ctx.cancel).context(|| "cannot run ssh")?;
    master.wait(&ctx.cancel, || control.exists())?;
    let _ = std::fs::remove_file(&key_file);
    if !control.exists() {
        return Err(login_failure(hop, &std::fs::read(&master.errors).unwrap_or_default()));
    }
    Ok(OpenSshClient { master: Mutex::new(master), dir, channels: Children::default() })
}

/// `ssh` exits with 255 whatever went wrong, so only its own words tell a refusal from a broken connection.
fn login_failure(hop: &Hop, stderr: &[u8]) -> Error {
    let message = format!("cannot log in to {} as {}", hop.address(), hop.user);
    let ssh_said = String::from_utf8_lossy(stderr);
    if ssh_said.contains("Too many authentication failures") {
        return too_many_tries(hop, "");
    }
    if !ssh_said.contains("Permission denied") {
        return Error::lab(format!("{message}{}", last_line(stderr)));
    }
    Error::usage(format!("{message}: it was refused")).help("state `user:` and `key:` or `password:` under `ssh:`")
}

impl OpenSshClient {
    fn channel(&self, terminal: &str, command: &str) -> Result<Channel> {
        let mut ssh = Command::new("ssh");
        // Without its master, ssh would make a connection of its own; this proxy stops that.
        ssh.args(["-F", "/dev/null", "-oProxyCommand=false", "-oLogLevel=QUIET", "-e", "none", terminal, "-S"]);
        self.channels.start(ssh.arg(self.dir.path().join("control")).args(["board", command]))
    }
}

impl Connection for OpenSshClient {
    fn open(&self, command: &str, _: &TaskContext) -> Result<Channel> {
        self.channel("-T", command)
    }

    fn interact(&self, tag: &str, ctx: &TaskContext) -> Result<()> {
        let size = terminal::size();
        let channel =
            self.channel("-tt", &format!("stty rows {} cols {}; {}", size.ws_row, size.ws_col, login_shell(tag)))?;
        terminal::relay(channel, None, &ctx.cancel, || ())
    }

    fn failure(&self) -> Option<Error> {
        (!locked(&self.master).is_running()).then(|| Error::lab("the connection closed"))
    }

    fn close(&self) {
        locked(&self.master).kill();
    }
}

//! Stand-ins for boards: real OpenSSH and dropbear on loopback, a BusyBox-only container, and a cable that can be cut.
//!
//! Use it with `#[path = "../support/servers.rs"] mod servers;`. The loopback servers need root: each runs in a mount
//! namespace of its own, with its own accounts, and otherwise sees this machine's files and processes.
#![allow(dead_code, reason = "each test program uses a part of this")]

use crate::support::{need_engine, need_root, sh, wait_until};
use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The password of `lab`, the account that is not root. It may use sudo.
pub const PASSWORD: &str = "tr0ub4dor 'x";

/// A folder that every account can enter, with a key pair `key` and `key.pub`.
fn folder_with_key() -> tempfile::TempDir {
    let dir = tempfile::Builder::new().prefix("boardrig-server-").tempdir().unwrap();
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
    sh(dir.path(), "ssh-keygen -q -t ed25519 -N '' -f key");
    dir
}

/// A port that stays ours while nothing listens on it: it is below those that the kernel hands out, and other tests see
/// the socket that stands for it.
pub struct Port {
    pub number: u16,
    _reservation: UnixListener,
}

impl Port {
    pub fn reserve() -> Port {
        let attempt = || {
            let number = fastrand::u16(21_000..32_000);
            let name = SocketAddr::from_abstract_name(format!("boardrig-test-port-{number}")).unwrap();
            let _reservation = UnixListener::bind_addr(&name).ok()?;
            TcpListener::bind(("127.0.0.1", number)).ok().map(|_| Port { number, _reservation })
        };
        std::iter::repeat_with(attempt).flatten().next().unwrap()
    }
}

fn greets(port: u16) -> bool {
    let mut greeting = [0; 4];
    TcpStream::connect(("127.0.0.1", port)).is_ok_and(|mut stream| {
        stream.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        stream.read_exact(&mut greeting).is_ok()
    })
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Daemon {
    #[default]
    OpenSsh,
    Dropbear,
}

pub const BOTH: [Daemon; 2] = [Daemon::OpenSsh, Daemon::Dropbear];

#[derive(Clone, Default)]
pub struct Options {
    pub daemon: Daemon,
    /// Lines for `sshd_config`, which win over the defaults; or arguments for dropbear.
    pub config: String,
    /// Runs as root in the server's folder and namespace before each start, for example to mount something.
    pub boot: String,
    /// What every login runs first.
    pub login: String,
    /// Gives the board process ids of its own, which its root may set.
    pub own_process_ids: bool,
}

/// An SSH server with the accounts `root` and `lab`, which both take `key()`.
pub struct Server {
    pub dir: tempfile::TempDir,
    pub port: u16,
    pub options: Options,
    /// The daemon, and its mount namespace, which is held open so that no other gets its number.
    running: Option<(Child, PathBuf, fs::File)>,
    _port: Port,
}

impl Server {
    pub fn openssh() -> Server {
        Server::of(Daemon::OpenSsh)
    }

    pub fn dropbear() -> Server {
        Server::of(Daemon::Dropbear)
    }

    pub fn of(daemon: Daemon) -> Server {
        Server::with(Options { daemon, ..Options::default() })
    }

    pub fn with(options: Options) -> Server {
        need_root();
        let (dir, port) = (folder_with_key(), Port::reserve());
        let path = dir.path().display();
        let shell = if options.login.is_empty() { "/bin/sh".to_owned() } else { format!("{path}/login") };
        let write = |name: &str, text: String| fs::write(dir.path().join(name), text).unwrap();
        write("login", format!("#!/bin/sh\n{}\nexec /bin/sh \"$@\"\n", options.login));
        write("shells", format!("{shell}\n"));
        write("password", PASSWORD.to_owned());
        write("sudoers", "Defaults !fqdn\nroot ALL=(ALL) ALL\nlab ALL=(ALL) ALL\n".to_owned());
        write(
            "passwd",
            format!(
                "root:x:0:0::{path}/root:{shell}\nlab:x:4242:65534::{path}/lab:{shell}\n\
                 sshd:x:4243:65534::/run/sshd:/bin/false\n"
            ),
        );
        sh(
            dir.path(),
            r#"printf 'root:*:19000::::::\nlab:%s:19000::::::\n' "$(openssl passwd -5 -in password)" >shadow
            for user in root lab; do mkdir -p $user/.ssh; cp key.pub $user/.ssh/authorized_keys; done
            chmod -R go-w .; chmod 755 login; chmod 440 sudoers; chown -R 4242 lab"#,
        );
        let mut server = Server { dir, port: port.number, options, running: None, _port: port };
        server.make_host_key();
        server.start();
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The private key that logs in.
    pub fn key(&self) -> PathBuf {
        self.path("key")
    }

    /// The work folder that `board` gives a board.
    pub fn workdir(&self, name: &str) -> PathBuf {
        self.path(&format!("work-{name}"))
    }

    /// A board's recipe, ending in a newline, so that more keys can follow. Each name is a separate board.
    pub fn board(&self, name: &str) -> String {
        self.board_at(name, self.port)
    }

    /// The same, reached through another port, such as a `Cable`'s.
    pub fn board_at(&self, name: &str, port: u16) -> String {
        recipe(name, port, &self.key(), &self.workdir(name))
    }

    fn make_host_key(&self) {
        let make = match self.options.daemon {
            Daemon::OpenSsh => "ssh-keygen -q -t ed25519 -N '' -f host",
            Daemon::Dropbear => "dropbearkey -t ed25519 -f host | grep ^ssh- >host.pub",
        };
        sh(self.dir.path(), &format!("rm -f host host.pub; {make}"));
    }

    /// Restarts with another host key, as a board does that was flashed.
    pub fn change_host_key(&mut self) {
        self.stop();
        self.make_host_key();
        self.start();
    }

    pub fn start(&mut self) {
        assert!(self.running.is_none(), "the server runs already");
        let (path, port, config) = (self.dir.path().display(), self.port, &self.options.config);
        let daemon = match self.options.daemon {
            Daemon::OpenSsh => {
                let defaults = format!(
                    "ListenAddress 127.0.0.1:{port}\nHostKey {path}/host\nPidFile none\nUsePAM no\nStrictModes no\n\
                     PermitRootLogin yes\nPrintMotd no\n"
                );
                fs::write(self.path("sshd_config"), format!("{config}\n{defaults}")).unwrap();
                format!("/usr/sbin/sshd -D -e -f {path}/sshd_config")
            }
            Daemon::Dropbear => {
                format!("/usr/sbin/dropbear -F -E -m -r {path}/host -P {path}/pid -p 127.0.0.1:{port} {config}")
            }
        };
        let script = format!(
            "mkdir -p /run/sshd\nfor file in passwd shadow shells sudoers; do [ ! -e /etc/$file ] || mount --bind $file /etc/$file; done\n\
             {}\nexec {daemon}",
            self.options.boot
        );
        let log = fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut command = Command::new("unshare");
        if self.options.own_process_ids {
            command.args(["--pid", "--fork", "--mount-proc"]);
        }
        command.args(["--mount", "sh", "-euc", &script]).current_dir(self.dir.path());
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        wait_until("the SSH server answers", || {
            assert!(child.try_wait().unwrap().is_none(), "the SSH server ended: {}", self.log());
            greets(port)
        });
        let link = format!("/proc/{}/ns/mnt", child.id());
        let namespace = fs::read_link(&link).unwrap();
        assert_ne!(namespace, fs::read_link("/proc/self/ns/mnt").unwrap());
        self.running = Some((child, namespace, fs::File::open(link).unwrap()));
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// Every live process that this server started, itself included, with its command line.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let Some((_, namespace, _)) = &self.running else { return Vec::new() };
        let ours = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            fs::read_link(entry.path().join("ns/mnt")).ok().filter(|its| its == namespace)?;
            let line = fs::read(entry.path().join("cmdline")).ok()?;
            Some((pid, String::from_utf8_lossy(&line).replace('\0', " ").trim().to_owned()))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
    }

    /// Whether a process with exactly this command line runs on the board.
    pub fn runs(&self, line: &str) -> bool {
        self.processes().iter().any(|(_, its)| its == line)
    }

    fn signal(&self, signal: rustix::process::Signal) {
        for pid in self.processes().into_iter().filter_map(|(pid, _)| rustix::process::Pid::from_raw(pid)) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Hangs the board. Twice, for what was forked meanwhile.
    pub fn freeze(&self) {
        (0..2).for_each(|_| self.signal(rustix::process::Signal::STOP));
    }

    pub fn thaw(&self) {
        self.signal(rustix::process::Signal::CONT);
    }

    /// Sends the signal that the server gets when one of its commands ends.
    pub fn signal_end_of_command(&self) {
        self.signal(rustix::process::Signal::CHILD);
    }

    /// Cuts the power: nothing on the board gets to clean up. `start` brings it back on the same port.
    pub fn stop(&mut self) {
        self.freeze();
        while !self.processes().is_empty() {
            self.signal(rustix::process::Signal::KILL);
        }
        if let Some((mut child, ..)) = self.running.take() {
            let _ = child.wait();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        remove_claims(self.port);
    }
}

/// A board that lost its power leaves its claim in /tmp, which here is the real one.
fn remove_claims(port: u16) {
    let ours =
        |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(&format!(".boardrig-lease-{port}."));
    fs::read_dir("/tmp").unwrap().flatten().filter(ours).for_each(|entry| drop(fs::remove_file(entry.path())));
}

fn recipe(name: &str, port: u16, key: &Path, workdir: &Path) -> String {
    let (key, workdir) = (key.display(), workdir.display());
    format!(
        "kind: board\nname: {name}\nssh: {{host: 127.0.0.1, port: {port}, user: root, key: {{file: {key}}}}}\nworkdir: {workdir}\n"
    )
}

/// A board that has BusyBox and dropbear and nothing else: no SFTP, scp, bash or Python.
pub struct BusyBox {
    pub dir: tempfile::TempDir,
    pub port: u16,
    image: String,
    container: String,
    _port: Port,
}

impl BusyBox {
    /// `options` go to `docker run`, such as `--tmpfs /small:size=1m,exec`.
    pub fn start(options: &str) -> BusyBox {
        need_engine();
        let (dir, port) = (folder_with_key(), Port::reserve());
        let image = sh(
            dir.path(),
            r#"mkdir -p fs/bin fs/etc fs/root/.ssh fs/tmp fs/var/tmp; chmod 1777 fs/tmp fs/var/tmp
            for program in "$(command -v busybox)" /usr/sbin/dropbear; do
                cp "$program" fs/bin
                for library in $(ldd "$program" | grep -o '/[^ ]*'); do cp -L --parents "$library" fs; done
            done
            for applet in $(busybox --list); do [ -e "fs/bin/$applet" ] || ln -s busybox "fs/bin/$applet"; done
            echo root:x:0:0::/root:/bin/sh >fs/etc/passwd
            cp key.pub fs/root/.ssh/authorized_keys
            dropbearkey -t ed25519 -f fs/etc/host >/dev/null
            tar -C fs -c . | docker import -"#,
        );
        let mut board = BusyBox { dir, port: port.number, image, container: String::new(), _port: port };
        let run = format!(
            "docker run -d -p 127.0.0.1:{}:22 {options} {} /bin/dropbear -F -E -r /etc/host -P /pid",
            board.port, board.image
        );
        board.container = sh(board.dir.path(), &run);
        wait_until("the container's dropbear answers", || greets(board.port));
        board
    }

    /// A board's recipe, ending in a newline.
    pub fn board(&self, name: &str, workdir: &str) -> String {
        recipe(name, self.port, &self.dir.path().join("key"), Path::new(workdir))
    }

    /// Runs a script in the container, without SSH.
    #[track_caller]
    pub fn inside(&self, script: &str) -> String {
        fs::write(self.dir.path().join("script"), script).unwrap();
        sh(self.dir.path(), &format!("docker exec -i {} /bin/sh -eu <script", self.container))
    }
}

impl Drop for BusyBox {
    fn drop(&mut self) {
        for arguments in [["rm", "-f", &self.container], ["rmi", "-f", &self.image]] {
            let _ = Command::new("docker").args(arguments).output();
        }
    }
}

/// A TCP relay in front of a server.
pub struct Cable {
    pub port: u16,
    state: Arc<CableState>,
}

#[derive(Default)]
struct CableState {
    frozen: AtomicBool,
    gone: AtomicBool,
    delay: Duration,
    sent: AtomicU64,
    connections: AtomicU64,
    sockets: Mutex<Vec<TcpStream>>,
}

impl Cable {
    pub fn to(port: u16) -> Cable {
        Cable::with_delay(port, Duration::ZERO)
    }

    /// Holds back whatever it reads for that long, in both directions.
    pub fn with_delay(port: u16, delay: Duration) -> Cable {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(CableState { delay, ..CableState::default() });
        let cable = Cable { port: listener.local_addr().unwrap().port(), state };
        let state = cable.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.gone.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                state.connections.fetch_add(1, SeqCst);
                for (from, to, counted) in [(&client, &server, true), (&server, &client, false)] {
                    from.set_nodelay(true).unwrap();
                    state.sockets.lock().unwrap().push(from.try_clone().unwrap());
                    let (from, to, state) = (from.try_clone().unwrap(), to.try_clone().unwrap(), state.clone());
                    std::thread::spawn(move || state.relay(from, to, counted));
                }
            }
        });
        cable
    }

    /// Stops forwarding without closing anything, as a pulled cable or a power cut does.
    pub fn freeze(&self) {
        self.state.frozen.store(true, SeqCst);
    }

    pub fn thaw(&self) {
        self.state.frozen.store(false, SeqCst);
    }

    /// Closes the connections that there are. New ones work.
    pub fn cut(&self) {
        self.state.sockets.lock().unwrap().drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    /// The bytes that went towards the server so far.
    pub fn sent(&self) -> u64 {
        self.state.sent.load(SeqCst)
    }

    pub fn connections(&self) -> u64 {
        self.state.connections.load(SeqCst)
    }
}

impl CableState {
    fn relay(&self, mut from: TcpStream, mut to: TcpStream, counted: bool) {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            std::thread::sleep(self.delay);
            while self.frozen.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(20));
            }
            self.sent.fetch_add(if counted { count as u64 } else { 0 }, SeqCst);
            if count == 0 || to.write_all(&buffer[..count]).is_err() {
                let _ = to.shutdown(Shutdown::Both);
                return;
            }
        }
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.state.gone.store(true, SeqCst);
        self.thaw();
        self.cut();
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

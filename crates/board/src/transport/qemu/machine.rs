//! One QEMU process. It boots a copy of its image, made as a card is flashed, and ends with the run.

use crate::Access;
use crate::access::REFUSAL_GRACE;
use crate::transport::channel::last_line;
use crate::transport::{Connection, Transport};
use base64::prelude::{BASE64_STANDARD, Engine};
use boardrig_core::{Cancel, Class, Context, Error, Result, TaskContext, fs, process, text};
use boardrig_image::flash::{self, Target};
use boardrig_image::kernel::DeviceTree;
use boardrig_image::{Built, Reader};
use boardrig_recipe::{At, HostKey, Qemu, Secret, Ssh, Text};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Software emulation on a busy machine is slow.
const BOOT_TIMEOUT: Duration = Duration::from_secs(300);
/// The least that an SSH server gets to send its first byte.
const MIN_GREETING_TIMEOUT: Duration = Duration::from_secs(2);
const DEFAULT_MEMORY: u64 = 512 << 20;
const CONSOLE_LINES: usize = 20;
/// Ends QEMU when its stdin closes, which it also does if boardrig is killed.
const DIE_WITH_PARENT: &str = r#"exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&-"#;
const PREPARING: &str = "cannot prepare the emulator's files";

/// A running QEMU, which is killed when this is dropped.
pub struct Machine {
    child: Child,
    /// The way in, through a port that is forwarded to the guest's SSH server.
    pub ssh: Ssh,
    console: PathBuf,
    dir: tempfile::TempDir,
    /// Tells other runs that the folder is in use. If boardrig is killed, the next run removes it.
    _lock: File,
}

impl Machine {
    /// Starts QEMU, without waiting for the guest.
    pub fn start(qemu: &At<Qemu>, image: &Built, access: &Access, ctx: &TaskContext) -> Result<Machine> {
        let program = format!("qemu-system-{}", qemu.arch.value);
        let program = fs::find_program(&program)
            .ok_or_else(|| qemu.arch.error(format!("{program} is not installed")).help("install QEMU"))?;
        let scratch = access.state_dir.join("tmp");
        let turn = fs::lock(&access.state_dir.join("locks/tmp"), "another run to start", ctx)?;
        fs::create_dir(&scratch)?;
        let dir = tempfile::tempdir_in(&scratch).context(|| PREPARING)?;
        let lock = File::open(dir.path()).and_then(|file| file.lock().map(|()| file)).context(|| PREPARING)?;
        drop(turn);

        let free_address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
        let port = free_address.context(|| PREPARING)?.port();
        let mut ssh = Ssh {
            host: Ipv4Addr::LOCALHOST.to_string(),
            port: port.try_into().ok(),
            user: Some(qemu.user.as_ref().map_or("root", |user| user.as_str()).to_owned()),
            key: qemu.key.clone(),
            password: qemu.password.clone(),
            host_key: Some(HostKey::Any),
            config: Some(Text { value: "/dev/null".to_owned(), span: qemu.span.clone() }),
            ..Ssh::default()
        };
        // With `-no-reboot`, a panic then ends QEMU instead of using up the time limit.
        let mut append = format!("panic=-1 {}", qemu.append.as_ref().map_or("", |append| append.as_str()));
        if ssh.key.is_none() && ssh.password.is_none() {
            let key = std::path::absolute(dir.path().join("key")).context(|| PREPARING)?;
            append += &format!(" systemd.set_credential_binary=ssh.authorized_keys.root:{}", make_key(&key, ctx)?);
            ssh.key = Some(Secret::File(Text { value: key.display().to_string(), span: qemu.span.clone() }));
        }
        insert_card(image, &dir.path().join("card"), ctx)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", DIE_WITH_PARENT, "sh"]).arg(program).args(hardware(qemu, port)).current_dir(dir.path());
        match &qemu.bios {
            Some(bios) => command.arg("-bios").arg(std::path::absolute(bios.existing_path()?).context(|| PREPARING)?),
            None => command.args(boot_files(qemu, image, dir.path(), &ctx.cancel)?).args(["-append", &append]),
        };
        let console = access.console_log();
        let output = fs::with_parents(&console, || File::create(&console)).context(|| PREPARING)?;
        let errors = File::create(dir.path().join("errors")).context(|| PREPARING)?;
        command.args(&qemu.args).stdin(Stdio::piped()).stdout(output).stderr(errors).process_group(0);
        Ok(Machine { child: command.spawn().context(|| "cannot start QEMU")?, ssh, console, dir, _lock: lock })
    }

    /// Waits for the first login. A failure quotes the console.
    pub fn await_login(&mut self, access: &Access, ctx: &TaskContext) -> Result<Box<dyn Connection>> {
        let timeout = access.boot_timeout(BOOT_TIMEOUT);
        let start = Instant::now();
        let mut refused_since = None;
        loop {
            match self.child.try_wait() {
                Ok(Some(status)) if status.success() => return Err(self.guest_failure("the guest stopped")),
                Ok(Some(status)) => {
                    let what = format!("QEMU {}", process::describe(status));
                    return Err(self.failure(&what, "it said", &self.dir.path().join("errors")));
                }
                _ => {}
            }
            // A guest that is slow to boot is slow to greet too, and each call that is given up costs it a process.
            if self.greets((start.elapsed() / 8).max(MIN_GREETING_TIMEOUT), &ctx.cancel) {
                let error = match self.ssh.connect(access, ctx) {
                    Ok(connection) => return Ok(connection),
                    Err(error) => error,
                };
                let grace = REFUSAL_GRACE.min(timeout);
                if error.class == Class::Usage && refused_since.get_or_insert_with(Instant::now).elapsed() > grace {
                    let help = "set `first_boot: true` in the image, or give the board a `key` that the image has";
                    return Err(error.help(help));
                }
            }
            if start.elapsed() > timeout && refused_since.is_none() {
                return Err(self.guest_failure(&format!("there was no SSH login within {}", text::duration(timeout))));
            } else if start.elapsed() > timeout + REFUSAL_GRACE * 2 {
                return Err(self.guest_failure("the SSH server went away"));
            }
            ctx.cancel.sleep(Duration::from_millis(200))?;
        }
    }

    /// The forwarded port accepts connections long before the guest does.
    fn greets(&self, timeout: Duration, cancel: &Cancel) -> bool {
        let start = Instant::now();
        let port = self.ssh.port.map_or(0, u16::from);
        let Ok(mut stream) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else { return false };
        while start.elapsed() < timeout && cancel.check().is_ok() {
            match stream.set_read_timeout(Some(Cancel::POLL)).and_then(|()| stream.read(&mut [0])) {
                Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                read => return matches!(read, Ok(1)),
            }
        }
        false
    }

    fn guest_failure(&self, what: &str) -> Error {
        self.failure(what, "the console's last lines", &self.console)
    }

    /// A failed boot, with the end of `file` quoted under `title`.
    fn failure(&self, what: &str, title: &str, file: &Path) -> Error {
        let said = text::plain(&std::fs::read(file).unwrap_or_default());
        let mut lines: Vec<&str> = said.lines().filter(|line| !line.trim().is_empty()).collect();
        // The registers and the stack that follow a panic would push its cause out of sight.
        lines.truncate(lines.iter().position(|line| line.contains("Kernel panic")).map_or(usize::MAX, |at| at + 1));
        let last: String =
            lines[lines.len().saturating_sub(CONSOLE_LINES)..].iter().map(|line| format!("\n  {line}")).collect();
        if last.is_empty() {
            return Error::lab(format!("the boot failed: {what}, and the console stayed silent"))
                .help("check `serial`, `dtb`, and `console=` in `append`");
        }
        Error::lab(format!("the boot failed: {what}{}\n{title}:{last}", last_line(last.as_bytes())))
            .help(format!("the whole console is in {}", self.console.display()))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Returns the public key in Base64.
fn make_key(path: &Path, ctx: &TaskContext) -> Result<String> {
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", "boardrig", "-f"]).arg(path);
    process::capture(keygen, Some(Duration::from_secs(60)), ctx)?;
    Ok(BASE64_STANDARD.encode(std::fs::read(path.with_extension("pub")).context(|| "cannot read the new key")?))
}

fn insert_card(image: &Built, card: &Path, ctx: &TaskContext) -> Result<()> {
    let source = image.source(ctx)?;
    // QEMU's SD cards come only in such sizes.
    let size = source.size.next_power_of_two();
    File::create(card).and_then(|file| file.set_len(size)).context(|| "cannot make the emulator's card")?;
    flash::write(&source, &Target::open(card, &source, false, true)?, ctx)
}

/// Everything but the boot files. The guest can reach no network; only its SSH port is forwarded, to loopback.
fn hardware(qemu: &Qemu, port: u16) -> Vec<String> {
    let memory = format!("{}M", qemu.memory.map_or(DEFAULT_MEMORY, |size| size.0) >> 20);
    let drive = format!("{},format=raw,cache=unsafe,file=card", qemu.drive.as_deref().unwrap_or("if=sd"));
    let nic = format!("user,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22");
    let mut options =
        vec![["-M", &qemu.machine], ["-m", &memory], ["-drive", &drive], ["-display", "none"], ["-monitor", "none"]];
    options.extend(qemu.cpu.iter().map(|cpu| ["-cpu", cpu]));
    // The recipe numbers the NIC and the serial port to use. Those before them are connected to nothing.
    options.extend((1..qemu.nic.map_or(1, u8::from)).map(|_| ["-nic", "user,restrict=on"]).chain([["-nic", &nic]]));
    options.extend((1..qemu.serial.map_or(1, u8::from)).map(|_| ["-serial", "null"]).chain([["-serial", "stdio"]]));
    options.concat().into_iter().chain(["-no-reboot"]).map(str::to_owned).collect()
}

/// Takes the boot files out of the image, and returns the arguments that name them.
fn boot_files(qemu: &Qemu, image: &Built, dir: &Path, cancel: &Cancel) -> Result<Vec<String>> {
    let reader = Reader::open(&image.file, cancel)?;
    let mut arguments = Vec::new();
    for (option, written) in [("kernel", &qemu.kernel), ("initrd", &qemu.initrd), ("dtb", &qemu.dtb)] {
        let Some(written) = written else { continue };
        let (partition, path) = Qemu::place(written);
        let action = format!("`{option}` in image {}", image.identity.name);
        let mut bytes = reader.file(partition, path).map_err(|error| error.during(&action).at(&written.span))?;
        if option == "dtb" {
            // These machines have no source of entropy, and an SSH server waits for some.
            let mut tree = DeviceTree::parse(&bytes).map_err(|error| error.during(&action).at(&written.span))?;
            let mut seed = vec![0; 64];
            let filled = File::open("/dev/urandom").and_then(|mut random| random.read_exact(&mut seed));
            filled.context(|| "cannot read /dev/urandom")?;
            tree.set_chosen("rng-seed", seed);
            bytes = tree.to_bytes();
        }
        std::fs::write(dir.join(option), bytes).context(|| "cannot write a boot file")?;
        arguments.extend([format!("-{option}"), option.to_owned()]);
    }
    Ok(arguments)
}

//! An emulated board. It boots a copy of its image, made as a card is flashed, and ends with the run.

use super::ssh::{self, Connection, HostKeys};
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
pub const BOOT_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a guest whose SSH server is up may go on refusing the login.
const REFUSAL: Duration = Duration::from_secs(30);
/// The least that an SSH server gets to send its first byte.
const GREETING: Duration = Duration::from_secs(2);
const MEMORY: u64 = 512 << 20;
const CONSOLE_LINES: usize = 20;
/// Ends QEMU when its stdin closes, which it also does if boardrig is killed.
const TETHER: &str = r#"exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&-"#;

#[derive(Debug)]
pub struct Machine {
    child: Child,
    ssh: Ssh,
    console: PathBuf,
    dir: tempfile::TempDir,
    /// Tells other runs that the folder is in use. If boardrig is killed, the next run removes it.
    _held: File,
}

impl Machine {
    pub fn start(
        qemu: &At<Qemu>,
        image: &Built,
        state_dir: &Path,
        console: PathBuf,
        ctx: &TaskContext,
    ) -> Result<Machine> {
        let program = format!("qemu-system-{}", qemu.arch.value);
        let program = fs::find_program(&program)
            .ok_or_else(|| qemu.arch.error(format!("{program} is not installed")).help("install QEMU"))?;
        let (scratch, making) = (state_dir.join("tmp"), || "cannot prepare the emulator's files");
        let turn = fs::lock(&state_dir.join("locks/tmp"), "another run to start", ctx)?;
        let dir = fs::create_dir(&scratch).and_then(|()| tempfile::tempdir_in(&scratch).context(making))?;
        let held = File::open(dir.path()).and_then(|held| held.lock().map(|()| held)).context(making)?;
        drop(turn);

        let text = |value: &Path| Text { value: value.display().to_string(), span: qemu.span.clone() };
        let port =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|free| free.local_addr()).context(making)?.port();
        let mut ssh = Ssh {
            host: Ipv4Addr::LOCALHOST.to_string(),
            port: port.try_into().ok(),
            user: Some(qemu.user.as_ref().map_or("root", |user| user.as_str()).to_owned()),
            key: qemu.key.clone(),
            password: qemu.password.clone(),
            host_key: Some(HostKey::Any),
            config: Some(text(Path::new("/dev/null"))),
            ..Ssh::default()
        };
        // With `-no-reboot`, a panic then ends QEMU instead of using up the time limit.
        let mut append = format!("panic=-1 {}", qemu.append.as_ref().map_or("", |append| append.as_str()));
        if ssh.key.is_none() && ssh.password.is_none() {
            let key = std::path::absolute(dir.path().join("key")).context(making)?;
            append += &format!(" systemd.set_credential_binary=ssh.authorized_keys.root:{}", make_key(&key, ctx)?);
            ssh.key = Some(Secret::File(text(&key)));
        }
        insert_card(image, &dir.path().join("card"), ctx)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", TETHER, "sh"]).arg(program).args(hardware(qemu, port)).current_dir(dir.path());
        match &qemu.bios {
            Some(bios) => command.arg("-bios").arg(std::path::absolute(bios.existing_path()?).context(making)?),
            None => command.args(boot_files(qemu, image, dir.path(), &ctx.cancel)?).args(["-append", &append]),
        };
        let output = fs::with_parents(&console, || File::create(&console)).context(making)?;
        let errors = File::create(dir.path().join("errors")).context(making)?;
        command.args(&qemu.args).stdin(Stdio::piped()).stdout(output).stderr(errors).process_group(0);
        Ok(Machine { child: command.spawn().context(|| "cannot start QEMU")?, ssh, console, dir, _held: held })
    }

    pub fn connect(&self, keys: &HostKeys, ctx: &TaskContext) -> Result<Connection> {
        ssh::connect(&self.ssh, keys, ctx)
    }

    /// Waits for the first login. A failure quotes the console.
    pub fn await_login(&mut self, keys: &HostKeys, limit: Duration, ctx: &TaskContext) -> Result<Connection> {
        let (start, mut refused_since) = (Instant::now(), None);
        loop {
            if let Ok(Some(status)) = self.child.try_wait() {
                let ending = if status.success() {
                    "the guest stopped".to_owned()
                } else {
                    format!("QEMU {}", process::describe(status))
                };
                return Err(self.failure(&ending, !status.success()));
            }
            // A guest that is slow to boot is slow to greet too, and each call that is given up costs it a process.
            let patience = (start.elapsed() / 8).max(GREETING);
            match self.greets(patience, &ctx.cancel).then(|| self.connect(keys, ctx)) {
                Some(Ok(connection)) => return Ok(connection),
                Some(Err(error))
                    if error.class == Class::Usage
                        && refused_since.get_or_insert_with(Instant::now).elapsed() > REFUSAL.min(limit) =>
                {
                    return Err(
                        error.help("set `first_boot: true` in the image, or give the board a `key` that the image has")
                    );
                }
                _ if start.elapsed() > limit && refused_since.is_none() => {
                    return Err(
                        self.failure(&format!("there was no SSH login within {}", text::duration(limit)), false)
                    );
                }
                _ if start.elapsed() > limit + REFUSAL * 2 => {
                    return Err(self.failure("the SSH server went away", false));
                }
                _ => ctx.cancel.sleep(Duration::from_millis(200))?,
            }
        }
    }

    /// The forwarded port accepts connections long before the guest does.
    fn greets(&self, patience: Duration, cancel: &Cancel) -> bool {
        let (start, port) = (Instant::now(), self.ssh.port.map_or(0, u16::from));
        let Ok(mut stream) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else { return false };
        while start.elapsed() < patience && cancel.check().is_ok() {
            match stream.set_read_timeout(Some(Cancel::POLL)).and_then(|()| stream.read(&mut [0])) {
                Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                read => return matches!(read, Ok(1)),
            }
        }
        false
    }

    fn failure(&self, what: &str, is_qemus: bool) -> Error {
        let (title, file) = if is_qemus {
            ("it said", self.dir.path().join("errors"))
        } else {
            ("the console's last lines", self.console.clone())
        };
        let said = text::plain(&std::fs::read(file).unwrap_or_default());
        let mut lines: Vec<&str> = said.lines().filter(|line| !line.trim().is_empty()).collect();
        // The registers and the stack that follow a panic would push its cause out of sight.
        lines.truncate(lines.iter().position(|line| line.contains("Kernel panic")).map_or(usize::MAX, |at| at + 1));
        let last: String =
            lines[lines.len().saturating_sub(CONSOLE_LINES)..].iter().map(|line| format!("\n  {line}")).collect();
        match last.is_empty() {
            true => Error::lab(format!("the boot failed: {what}, and the console stayed silent"))
                .help("check `serial`, `dtb`, and `console=` in `append`"),
            false => Error::lab(format!(
                "the boot failed: {what}{}\n{title}:{last}",
                super::shell::last_words(last.as_bytes())
            ))
            .help(format!("the whole console is in {}", self.console.display())),
        }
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
    File::create(card)
        .and_then(|file| file.set_len(source.size.next_power_of_two()))
        .context(|| "cannot make the emulator's card")?;
    flash::write(&source, &Target::open(card, &source, false, true)?, ctx)
}

/// Everything but the boot files. The guest can reach no network; only its SSH port is forwarded, to loopback.
fn hardware(qemu: &Qemu, port: u16) -> Vec<String> {
    let memory = format!("{}M", qemu.memory.map_or(MEMORY, |size| size.0) >> 20);
    let drive = format!("{},format=raw,cache=unsafe,file=card", qemu.drive.as_deref().unwrap_or("if=sd"));
    let nic = format!("user,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22");
    let earlier = |number: Option<std::num::NonZeroU8>| 1..number.map_or(1, u8::from);
    let mut options =
        vec![["-M", &qemu.machine], ["-m", &memory], ["-drive", &drive], ["-display", "none"], ["-monitor", "none"]];
    options.extend(qemu.cpu.iter().map(|cpu| ["-cpu", cpu]));
    options.extend(earlier(qemu.nic).map(|_| ["-nic", "user,restrict=on"]).chain([["-nic", &nic]]));
    options.extend(earlier(qemu.serial).map(|_| ["-serial", "null"]).chain([["-serial", "stdio"]]));
    options.concat().into_iter().chain(["-no-reboot"]).map(str::to_owned).collect()
}

/// Takes the boot files out of the image, and returns the arguments that name them.
fn boot_files(qemu: &Qemu, image: &Built, dir: &Path, cancel: &Cancel) -> Result<Vec<String>> {
    let (reader, mut arguments) = (Reader::open(&image.file, cancel)?, Vec::new());
    for (option, written) in [("kernel", &qemu.kernel), ("initrd", &qemu.initrd), ("dtb", &qemu.dtb)] {
        let Some(written) = written else { continue };
        let (partition, path) = Qemu::place(written);
        let blame =
            |error: Error| error.during(format!("`{option}` in image {}", image.identity.name)).at(&written.span);
        let mut bytes = reader.file(partition, path).map_err(blame)?;
        if option == "dtb" {
            // These machines have no source of entropy, and an SSH server waits for some.
            let mut tree = DeviceTree::parse(&bytes).map_err(blame)?;
            let mut seed = vec![0; 64];
            File::open("/dev/urandom")
                .and_then(|mut random| random.read_exact(&mut seed))
                .context(|| "cannot read /dev/urandom")?;
            tree.set_chosen("rng-seed", seed);
            bytes = tree.to_bytes();
        }
        std::fs::write(dir.join(option), bytes).context(|| "cannot write a boot file")?;
        arguments.extend([format!("-{option}"), option.to_owned()]);
    }
    Ok(arguments)
}

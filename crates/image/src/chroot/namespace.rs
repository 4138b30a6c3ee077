//! The helper's namespaces and mounts. Nothing here is seen by the rest of the machine.
//!
//! Commands get no network, no `/sys`, a `/proc` that they cannot write to, and a `/dev` without disks. So a package
//! that would load a module, set a sysctl or install a boot loader cannot do it to this machine.

use super::GIVEN;
use super::protocol::{Emulator, IDS, Setup};
use boardrig_core::{Context, Error, Result, fs};
use rustix::process::{Pid, WaitOptions, waitpid};
use std::ffi::CString;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

/// The folders below the working folder: the root as commands see it, and what is mounted into it.
pub const VIEW: &str = "view";
pub const GIVEN_FILES: &str = "given";
const PROC: &str = "proc";
const BINFMT: &str = "binfmt";

/// Runs `work` in a copy of this process, which must have only one thread.
pub fn fork(work: impl FnOnce() -> Result<()>) -> Result<Pid> {
    // SAFETY: the helper starts no thread.
    match unsafe { libc::fork() } {
        0 => std::process::exit(exit_code(work()).into()),
        child => Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error).context(|| "cannot fork"),
    }
}

/// Prints an error as the helper's last words.
pub fn exit_code(outcome: Result<()>) -> u8 {
    if let Err(error) = &outcome {
        let _ = writeln!(io::stderr(), "{error}");
    }
    outcome.is_err().into()
}

/// Waits for a child, and says whether it succeeded.
pub fn succeeded(child: Pid) -> bool {
    waitpid(Some(child), WaitOptions::empty())
        .is_ok_and(|ended| ended.is_some_and(|(_, how)| how.exit_status() == Some(0)))
}

/// Becomes the root of new namespaces, and says whether the ids could be mapped. The next child is their process 1.
pub fn enter(hostname: &str) -> Result<bool> {
    let this = std::process::id();
    let (mut entered, announce) = io::pipe().context(|| "cannot make a pipe")?;
    let mut announce = Some(announce);
    // Only a process that stays outside may map more than one id.
    let mapper = fork(|| {
        announce = None;
        if entered.read_exact(&mut [0]).is_ok() { map_ids(this) } else { Ok(()) }
    })?;
    unshare(libc::CLONE_NEWUSER).context(|| "this machine allows no user namespace")?;
    announce.expect("only the child drops it").write_all(&[0]).context(|| "cannot write to a pipe")?;
    if !succeeded(mapper) {
        return Ok(false);
    }
    let others = libc::CLONE_NEWNS | libc::CLONE_NEWNET | libc::CLONE_NEWPID | libc::CLONE_NEWUTS | libc::CLONE_NEWIPC;
    unshare(others).context(|| "this machine's user namespaces have no rights")?;
    // SAFETY: with a count of 0 the list is not read.
    unsafe { libc::setgroups(0, std::ptr::null()) };
    rustix::system::sethostname(hostname.as_bytes()).context(|| "cannot set the host name")?;
    start_loopback().context(|| "cannot start the loopback interface")?;
    mount("", "/", "", libc::MS_REC | libc::MS_PRIVATE, "").map(|()| true)
}

/// It leads nowhere, but Postfix and databases are not set up without it.
fn start_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this call reads one `ifreq`.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn unshare(kinds: libc::c_int) -> io::Result<()> {
    // SAFETY: `unshare` takes no pointer.
    if unsafe { libc::unshare(kinds) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Root keeps its ids. Anyone else becomes id 0, and lends the others from `/etc/subuid` and `/etc/subgid`.
fn map_ids(process: u32) -> Result<()> {
    let uid = rustix::process::geteuid().as_raw();
    for (kind, own) in [("uid", uid), ("gid", rustix::process::getegid().as_raw())] {
        if uid == 0 {
            let map = std::fs::write(format!("/proc/{process}/{kind}_map"), format!("0 0 {IDS}"));
            map.context(|| format!("cannot map {IDS} {kind}s"))?;
            continue;
        }
        let first = first_subordinate_id(&format!("/etc/sub{kind}"), uid)?;
        let program = format!("new{kind}map");
        let arguments = [process, 0, own, 1, 1, first, IDS - 1].map(|number| number.to_string());
        let done = Command::new(&program).args(arguments).output().context(|| format!("cannot run {program}"))?;
        if !done.status.success() {
            return Err(Error::lab(String::from_utf8_lossy(&done.stderr).trim()));
        }
    }
    Ok(())
}

fn first_subordinate_id(file: &str, uid: u32) -> Result<u32> {
    let login = Command::new("id").arg("-un").output().context(|| "cannot run id")?.stdout;
    let names = [String::from_utf8_lossy(&login).trim().to_owned(), uid.to_string()];
    for line in std::fs::read_to_string(file).unwrap_or_default().lines() {
        if let [name, first, count] = line.trim().split(':').collect::<Vec<_>>()[..]
            && names.iter().any(|own| own == name)
            && count.parse().is_ok_and(|count: u32| count >= IDS - 1)
            && let Ok(first) = first.parse()
        {
            return Ok(first);
        }
    }
    Err(Error::lab(format!("{file} gives {} no range of {IDS} ids", names[0])))
}

/// Moves into the working folder, and mounts what does not depend on the root's files. Only process 1 can.
pub fn prepare(setup: &Setup) -> Result<()> {
    // These mounts end with this process, and leave plain folders to be removed.
    unshare(libc::CLONE_NEWNS).context(|| "cannot make a mount namespace")?;
    // Memory is faster, and keeps secrets off the disk.
    let machine = rustix::system::sysinfo();
    let memory = machine.totalram as u64 * u64::from(machine.mem_unit);
    if setup.bytes < memory / 8 {
        mount("tmpfs", &setup.folder, "tmpfs", 0, "mode=700,size=75%,nr_inodes=0")?;
    }
    std::env::set_current_dir(&setup.folder).context(|| format!("cannot enter {}", setup.folder.display()))?;
    // A default ACL of the project would pass to every file.
    let _ = rustix::fs::removexattr(".", "system.posix_acl_default");
    for folder in [VIEW, GIVEN_FILES, PROC, BINFMT] {
        fs::create_dir(Path::new(folder))?;
    }
    mount("proc", PROC, "proc", libc::MS_RDONLY | libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC, "")?;
    // Before Linux 6.7 a namespace has no handlers of its own, and uses the machine's.
    if !setup.emulators.is_empty() && mount("binfmt_misc", BINFMT, "binfmt_misc", 0, "").is_ok() {
        setup.emulators.iter().enumerate().try_for_each(|(number, emulator)| register(number, emulator))?;
    }
    Ok(())
}

fn register(number: usize, emulator: &Emulator) -> Result<()> {
    // The ABI does not count, and neither does the bit that tells a plain program from a position-independent one.
    let mut mask = vec![0xFF; emulator.header.len()];
    mask[7..16].fill(0);
    mask[16] = 0xFE;
    let [magic, mask] =
        [&emulator.header, &mask].map(|bytes| String::from_iter(bytes.iter().map(|byte| format!("\\x{byte:02x}"))));
    // F opens the emulator now, outside the root. P keeps a program's name, which BusyBox goes by.
    let handler = format!("|qemu-{number}|M||{magic}|{mask}|{}|OPF", emulator.program.display());
    let registered = std::fs::write(Path::new(BINFMT).join("register"), handler);
    registered.context(|| format!("cannot register {}", emulator.program.display()))
}

/// Puts the filesystems, which are in the folders `0`, `1` and so on, together in `VIEW`.
pub fn assemble(setup: &Setup) -> Result<()> {
    mount("0", VIEW, "", libc::MS_BIND, "")?;
    for (number, point) in (1..).zip(&setup.partitions) {
        let point = format!("{VIEW}{point}");
        fs::create_dir(Path::new(&point))?;
        mount(&number.to_string(), point, "", libc::MS_BIND, "")?;
    }
    mount(PROC, format!("{VIEW}{}", setup.proc), "", libc::MS_BIND, "")?;
    let dev = Path::new(VIEW).join(setup.dev.trim_start_matches('/'));
    mount("tmpfs", &dev, "tmpfs", 0, "mode=755")?;
    for device in ["null", "zero", "full", "random", "urandom"] {
        std::fs::write(dev.join(device), "").context(|| "cannot fill /dev")?;
        mount(&format!("/dev/{device}"), dev.join(device), "", libc::MS_BIND, "")?;
    }
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        std::os::unix::fs::symlink(format!("/proc/self/fd{target}"), dev.join(name)).context(|| "cannot fill /dev")?;
    }
    let given = dev.join(GIVEN.trim_start_matches("/dev/"));
    for folder in [&given, &dev.join("shm"), &dev.join("pts")] {
        fs::create_dir(folder)?;
    }
    fs::set_mode(&dev.join("shm"), 0o1777)?;
    mount("devpts", dev.join("pts"), "devpts", 0, "newinstance,ptmxmode=666")?;
    std::os::unix::fs::symlink("pts/ptmx", dev.join("ptmx")).context(|| "cannot fill /dev")?;
    mount(GIVEN_FILES, given, "", libc::MS_BIND, "")
}

fn mount(source: &str, target: impl AsRef<Path>, kind: &str, flags: libc::c_ulong, options: &str) -> Result<()> {
    let action = format!("cannot mount {source} on {}", target.as_ref().display());
    let texts = [source.as_bytes(), target.as_ref().as_os_str().as_bytes(), kind.as_bytes(), options.as_bytes()];
    let texts = texts.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>().context(|| &action)?;
    // SAFETY: each text ends in a NUL, and outlives the call.
    let status = unsafe {
        libc::mount(texts[0].as_ptr(), texts[1].as_ptr(), texts[2].as_ptr(), flags, texts[3].as_ptr().cast())
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()).context(|| &action) }
}

//! Linux namespaces for a script on this machine: a host name of its own, and paths that it cannot write to.
//!
//! Root makes them directly. Anyone else first enters a user namespace, under their own ids. Nothing outside the
//! script's processes changes.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::ptr::null;

/// What a script is to see differently from the rest of the machine.
#[derive(Default)]
pub struct Namespaces {
    pub hostname: Option<&'static str>,
    pub read_only: Vec<PathBuf>,
}

impl Namespaces {
    /// Has the command start in them, and says whether this machine allows that. If not, the command is unchanged.
    pub fn try_apply(&self, command: &mut Command) -> bool {
        // A refusal may come half-way, in a process that is then of no use.
        let mut trial = Command::new("/bin/sh");
        trial.args(["-c", ":"]).stdin(Stdio::null());
        self.apply(&mut trial).is_ok()
            && trial.status().is_ok_and(|status| status.success())
            && self.apply(command).is_ok()
    }

    fn apply(&self, command: &mut Command) -> io::Result<()> {
        let hostname = self.hostname;
        let user_map = format!("{0} {0} 1", rustix::process::geteuid().as_raw());
        let group_map = format!("{0} {0} 1", rustix::process::getegid().as_raw());
        let mut mounts = Vec::new();
        for path in &self.read_only {
            // A user namespace may not drop these from a mount. `statvfs` gives them with the values that `mount` takes.
            let locked = libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
            let flags = rustix::fs::statvfs(path)?.f_flag.bits() as libc::c_ulong & locked;
            mounts.push((CString::new(path.as_os_str().as_bytes())?, flags));
        }
        let enter = move || {
            let kinds = libc::CLONE_NEWUTS | libc::CLONE_NEWNS;
            // SAFETY: `unshare` takes no pointer.
            if unsafe { libc::unshare(kinds) } != 0 {
                // SAFETY: as above.
                check(unsafe { libc::unshare(kinds | libc::CLONE_NEWUSER) })?;
                write(c"/proc/self/setgroups", "deny")?;
                write(c"/proc/self/uid_map", &user_map)?;
                write(c"/proc/self/gid_map", &group_map)?;
            }
            if let Some(hostname) = hostname {
                rustix::system::sethostname(hostname.as_bytes())?;
            }
            mount(c"/", libc::MS_REC | libc::MS_SLAVE)?;
            for (path, flags) in &mounts {
                mount(path, libc::MS_BIND | libc::MS_REC)?;
                mount(path, libc::MS_BIND | libc::MS_REMOUNT | libc::MS_RDONLY | flags)?;
            }
            Ok(())
        };
        // SAFETY: `enter` only makes system calls, on data that was prepared before the fork.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn write(path: &CStr, content: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, rustix::fs::OFlags::WRONLY, rustix::fs::Mode::empty())?;
    rustix::io::write(file, content.as_bytes())?;
    Ok(())
}

/// Mounts a path on itself, or changes the mount that is there.
fn mount(path: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    // SAFETY: the path ends in a NUL, and the type and the data may be null for these flags.
    check(unsafe { libc::mount(path.as_ptr(), path.as_ptr(), null(), flags, null()) })
}

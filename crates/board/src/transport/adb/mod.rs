//! A device behind the Android Debug Bridge, as a transport. Each channel is one `adb shell`, or two on a `legacy` device.
//!
//! Little that `adb` exits with can be believed: `connect` gives 0 for a closed port, and `shell` gives 0 when the device
//! dies. So a command's end is read from its output, as on every transport, and a device's state from `devices`.

mod devices;
mod legacy;

use super::local::Children;
use super::{Channel, Connection, Transport};
use crate::Access;
use boardrig_core::{Class, Context, Error, Result, TaskContext, fs, process};
use boardrig_recipe::{Adb, ShortOr};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

/// For a call that asks the adb server, or has it connect.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Sends SIGHUP to the jobs that a shell has left on its terminal. adbd would wait for them.
const HANG_UP: &str = r#"trap '' HUP; for fd in /proc/[0-9]*/fd/[012]; do pid=${fd#/proc/}; \
    [ ! "$fd" -ef /proc/$$/fd/0 ] || kill -HUP "${pid%%/*}"; done 2>/dev/null"#;

/// A board's `adb:`.
pub struct Bridge {
    /// The recipe's, or else that of the only device, from when there was one. So a board stays the same device.
    serial: OnceLock<String>,
}

/// A device that was ready.
struct Device {
    serial: String,
    is_root: bool,
    /// Whether its adbd keeps stdout and stderr apart, and passes on the end of input. That came with Android 7.
    has_shell_v2: bool,
    shells: Children,
}

impl Bridge {
    pub(super) fn new(adb: &Adb) -> Bridge {
        Bridge { serial: adb.serial.as_ref().map_or_else(OnceLock::new, |serial| serial.value.clone().into()) }
    }
}

impl Transport for Bridge {
    fn address(&self) -> String {
        format!("adb:{}", self.serial.get().map_or("", String::as_str))
    }

    fn connect(&self, access: &Access, ctx: &TaskContext) -> Result<Box<dyn Connection>> {
        let serial = match self.serial.get() {
            Some(serial) => serial,
            None => {
                let only = devices::only(ctx)?;
                self.serial.get_or_init(|| only)
            }
        };
        devices::make_ready(serial, ctx)?;
        let has_shell_v2 = ask(&["-s", serial, "features"], ctx)?.lines().any(|feature| feature.trim() == "shell_v2");
        let wants_root = !matches!(access.board.sudo, None | Some(ShortOr::Short(false)));
        let is_root = wants_root && is_root_without_sudo(serial, ctx)?;
        Ok(Box::new(Device { serial: serial.clone(), is_root, has_shell_v2, shells: Children::default() }))
    }
}

/// Whether adbd runs as root. If it does not, the device must have `sudo`. `adb root` is left to the user, since it
/// restarts adbd under whoever holds the board.
fn is_root_without_sudo(serial: &str, ctx: &TaskContext) -> Result<bool> {
    let question =
        r#"if [ "$(id -u)" = 0 ]; then echo root; elif type sudo >/dev/null 2>&1; then echo sudo; else echo user; fi"#;
    match ask(&["-s", serial, "shell", question], ctx)?.lines().last() {
        Some("root") => Ok(true),
        Some("sudo") => Ok(false),
        Some("user") => Err(Error::usage(format!("`sudo` is set, but {serial} has no sudo, and its adbd is not root"))
            .help(format!("run `adb -s {serial} root`, which lasts until the device restarts; or remove `sudo`"))),
        _ => Err(Error::lab(format!("{serial} does not tell which account its shell has"))),
    }
}

/// Runs `adb`, and returns its stdout.
fn ask(arguments: &[&str], ctx: &TaskContext) -> Result<String> {
    if fs::find_program("adb").is_none() {
        return Err(Error::usage("`adb` is not installed on this machine")
            .help("install the package `adb`, or put Android's platform-tools on PATH"));
    }
    let mut command = Command::new("adb");
    command.args(arguments);
    // A log of its own, from which a failure quotes adb's last line.
    let quiet = TaskContext::quiet(&ctx.cancel);
    let answer = process::capture(command, Some(TIMEOUT), &quiet);
    answer.map_err(|error| match error.class {
        Class::Cancelled => error,
        _ => Error::lab(error.message).during(format!("`adb {}`", arguments[..arguments.len().min(3)].join(" "))),
    })
}

impl Device {
    fn shell(&self) -> Command {
        let mut command = Command::new("adb");
        command.args(["-s", &self.serial, "shell"]);
        command
    }
}

impl Connection for Device {
    fn open(&self, line: &str, ctx: &TaskContext) -> Result<Channel> {
        // Android's adbd has a umask of 0.
        let line = format!("umask 022; {line}");
        if !self.has_shell_v2 {
            return legacy::open(self, &line, ctx);
        }
        self.shells.start(self.shell().args(["-T", &line]))
    }

    fn interact(&self, tag: &str, ctx: &TaskContext) -> Result<()> {
        let line = format!("trap : INT; BOARDRIG_JOB={tag} \"${{SHELL:-sh}}\" -l; {HANG_UP}");
        if !self.has_shell_v2 {
            return legacy::interact(self, &line, ctx);
        }
        self.shell().args(["-t", &line]).status().map(drop).context(|| "cannot start adb")
    }

    fn is_root(&self) -> bool {
        self.is_root
    }

    fn server_name(&self) -> Option<&'static str> {
        Some("adb")
    }

    fn diagnose(&self) -> Option<Error> {
        devices::check(&self.serial, &TaskContext::default()).err()
    }

    fn close(&self) {
        self.shells.kill_all();
    }
}

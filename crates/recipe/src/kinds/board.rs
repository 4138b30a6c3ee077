//! `kind: board`: one board of the farm, with its power switch and its serial console.
//!
//! It is reached in exactly one way: it is this machine, or it has the settings in `ssh`, `adb`, `qemu` or `labgrid`.

use super::{Adb, Flasher, Labgrid, Qemu, Ssh, exactly_one, is_http_url};
use crate::units::{Duration, Size};
use crate::{At, Secret, ShortOr, Text};
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// One board of the farm, and the way to it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Board {
    /// Its board type.
    #[serde(rename = "type")]
    pub board_type: Option<Text>,
    /// Words that benchmarks choose boards by.
    pub labels: Vec<String>,
    /// `{}` makes this machine the board. Each such board counts as a separate one.
    pub local: Option<Local>,
    /// Reaches the board over SSH.
    pub ssh: Option<Ssh>,
    /// Reaches the board through adb.
    pub adb: Option<Adb>,
    /// Emulates the board with QEMU.
    pub qemu: Option<At<Qemu>>,
    /// How an image gets onto its card.
    pub flash: Option<At<Flasher>>,
    /// Gets the board from a labgrid coordinator.
    pub labgrid: Option<At<Labgrid>>,
    /// Runs everything on the board as root, apart from an interactive shell: `true`, or `{password: SECRET}`.
    pub sudo: Option<ShortOr<bool, Sudo>>,
    /// A folder on the board for the lease, the inputs and scratch files. It may start with `~/`, must allow programs
    /// to run, and must not be shared between devices over NFS. By default it is the first usable one that is not in
    /// RAM of `/var/tmp/boardrig`, `/data/local/tmp/boardrig`, `~/.boardrig-work` and `/tmp/boardrig`.
    pub workdir: Option<Text>,
    /// The most that inputs may take up on the board, such as `2GiB`. Those unused for longest are removed first.
    /// Without it, older inputs are removed past 4 GiB, or 64 MiB in RAM, and none is refused.
    pub cache_size: Option<Size>,
    /// Has inputs go with the lease, in place of staying in the board's cache.
    #[serde(skip)]
    pub keeps_no_inputs: bool,
    /// How to switch its power.
    pub power: Option<At<PowerSwitch>>,
    /// Its serial console. A run appends up to 32 MiB of its output to `.boardrig/logs/console/NAME.log`.
    pub console: Option<At<Console>>,
    /// How long a lost board gets to come back. By default `2m` after a power cycle, and `30s` without a power switch.
    pub boot_timeout: Option<Duration>,
}

/// This machine as a board.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Local {}

/// For a `sudo` that asks for a password.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sudo {
    /// The password for `sudo`, as `{env: NAME}` or `{file: PATH}`.
    pub password: Secret,
}

/// A switch for a board's power.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PowerSwitch {
    /// Switches with shell commands on this machine. They run in the recipe's folder, with `BOARD` set to the board's
    /// name, for at most 60 s.
    pub command: Option<PowerCommands>,
    /// Switches with HTTP requests. They use no proxy, and need a 2xx answer within 15 s.
    pub http: Option<PowerRequests>,
    /// How long a cycle leaves the power off. By default `3s`.
    pub off_for: Option<Duration>,
}

/// Shell commands for the machine that runs boardrig.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PowerCommands {
    /// The command that turns the power on.
    pub on: Text,
    /// The command that turns the power off.
    pub off: Text,
}

/// The HTTP requests that switch a board's power.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PowerRequests {
    /// The URL or the request that turns the power on.
    pub on: ShortOr<Text, PowerRequest>,
    /// The URL or the request that turns the power off.
    pub off: ShortOr<Text, PowerRequest>,
    /// Headers for both requests. A value may be a secret, as `{env: NAME}` or `{file: PATH}`.
    #[serde(default)]
    pub headers: BTreeMap<String, ShortOr<String, Secret>>,
}

/// One HTTP request.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PowerRequest {
    /// An `http://` or `https://` address.
    pub url: Text,
    /// `POST` with a body and `GET` without, unless stated.
    pub method: Option<Text>,
    /// The request's body.
    pub body: Option<String>,
}

/// A board's serial console.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Console {
    /// A serial device of this machine, such as `/dev/ttyUSB0`.
    pub device: Option<Text>,
    /// The device's speed. By default 115200. The format is always 8N1.
    pub baud: Option<u32>,
    /// `HOST:PORT` of a raw serial server, such as ser2net.
    pub tcp: Option<Text>,
}

impl Board {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        let transports = [
            ("local", self.local.is_some()),
            ("ssh", self.ssh.is_some()),
            ("adb", self.adb.is_some()),
            ("qemu", self.qemu.is_some()),
            ("labgrid", self.labgrid.is_some()),
        ];
        exactly_one(name, &name.span, &transports, errors);
        if let Some(qemu) = &self.qemu {
            qemu.check(errors);
            if self.flash.is_some() || self.power.is_some() || self.console.is_some() {
                errors.push(qemu.error("an emulated board has no `flash`, `power` or `console`").help("remove them"));
            }
        }
        if let Some(adb) = &self.adb {
            adb.check(errors);
        }
        if let Some(flasher) = &self.flash {
            flasher.check(errors);
        }
        if let Some(labgrid) = &self.labgrid {
            labgrid.check(errors);
        }
        if let Some(Err(message)) = self.ssh.as_ref().map(Ssh::check) {
            errors.push(name.error(message));
        }
        if let Some(power) = &self.power {
            let drivers = [("command", power.command.is_some()), ("http", power.http.is_some())];
            exactly_one("power", &power.span, &drivers, errors);
            for request in power.http.iter().flat_map(|http| [&http.on, &http.off]) {
                let (ShortOr::Short(url) | ShortOr::Long(PowerRequest { url, .. })) = request;
                if !is_http_url(url) {
                    errors.push(url.error("this is not an HTTP address").help("start it with `http://` or `https://`"));
                }
            }
        }
        if let Some(console) = &self.console {
            let drivers = [("device", console.device.is_some()), ("tcp", console.tcp.is_some())];
            exactly_one("console", &console.span, &drivers, errors);
            if let Some(tcp) = &console.tcp
                && !matches!(Ssh::split_address(tcp), Ok((None, _, Some(_))))
            {
                errors.push(tcp.error("a console's `tcp` is `HOST:PORT`"));
            }
        }
        if let Some(workdir) = &self.workdir {
            let placed =
                workdir.starts_with('/') || workdir.starts_with("~/") || self.local.is_some() && workdir.is_path();
            if !placed || workdir.trim_matches('/').is_empty() || workdir.contains('\n') {
                let error = workdir.error(format!("`{}` cannot be a board's work folder", workdir.value));
                errors.push(error.help("name a folder that is boardrig's alone, such as /var/tmp/boardrig"));
            }
        }
    }
}

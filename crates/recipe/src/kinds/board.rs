//! `kind: board` and `kind: board-type`.

use super::{Flasher, Labgrid, ParserChoice, Qemu, exactly_one};
use crate::units::{Duration, Percent, Size};
use crate::{At, Node, Secret, ShortOr, Text, VersionRange};
use boardrig_core::{Error, text};
use indexmap::IndexMap;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::num::NonZeroU16;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct BoardType {
    /// As `uname -m` prints it.
    pub arch: Option<Text>,
    /// `glibc`, `musl` or `uclibc`, perhaps with versions: `glibc >=2.31`.
    pub libc: Option<Text>,
    pub backends: Vec<Text>,
    /// Values for templates, as `board.params`.
    pub params: BTreeMap<String, Node>,
    /// What one board costs, in any one currency.
    pub price: Option<f64>,
    /// Paths that must exist, such as the NPU's device node.
    pub devices: Vec<Text>,
    /// The share of all CPUs that other programs may keep busy.
    pub max_idle_load: Option<Percent>,
    /// Whether its power mode keeps clocks below the hardware's, so that only a limit that falls is throttling.
    pub capped_clocks: bool,
    /// Read beside those that are discovered. `{}` turns telemetry off.
    pub sensors: Option<IndexMap<String, At<Sensor>>>,
    pub sample_every: Option<At<Duration>>,
    /// Values to write before measuring, by path. A path may hold `*`.
    pub settings: IndexMap<String, Text>,
    /// Commands whose output is recorded with each result.
    pub probes: IndexMap<String, Text>,
    /// The image that its boards must run.
    pub image: Option<Text>,
    /// Kernel modules to load for each lease.
    pub modules: Vec<Text>,
    /// Scripts for the start and the end of a lease.
    pub setup: Option<Text>,
    pub teardown: Option<Text>,
    /// Where sensors are discovered, in place of `/sys`.
    pub sysfs: Option<Text>,
    /// A file whose content changes with every boot.
    pub boot_id: Option<Text>,
    /// A command in place of `dmesg`.
    pub kernel_log: Option<Text>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Sensor {
    pub file: Option<Text>,
    pub run: Option<Text>,
    /// For one bare number. Without `unit` or `parse`, the text is lines such as `temp_c=41.5`.
    pub unit: Option<SensorUnit>,
    pub parse: Option<ParserChoice>,
    /// Read on the machine that runs boardrig, as a bench meter is.
    pub host: bool,
    /// A reading under this, in the sensor's `unit`, means that the board throttles.
    pub throttled_below: Option<f64>,
}

/// What a sensor's bare number means.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct SensorUnit {
    /// The telemetry metric that it gives.
    pub metric: MetricName,
    /// How many of the sensor's units make one of the metric's.
    pub per_unit: f64,
}

/// An alias, because serde would try to borrow a plain `&str` from the input.
type MetricName = &'static str;

/// Spellings, the metric, and `per_unit`.
const SENSOR_UNITS: &[(&[&str], &str, f64)] = &[
    (&["millicelsius"], "temp_c", 1e3),
    (&["celsius", "C", "°C"], "temp_c", 1.0),
    (&["Hz", "hertz"], "clock_mhz", 1e6),
    (&["kHz", "kilohertz"], "clock_mhz", 1e3),
    (&["MHz", "megahertz"], "clock_mhz", 1.0),
    (&["uW", "µW", "microwatt", "microwatts"], "power_w", 1e6),
    (&["mW", "milliwatt", "milliwatts"], "power_w", 1e3),
    (&["W", "watt", "watts"], "power_w", 1.0),
    (&["percent", "%"], "load_pct", 1.0),
    (&["MiB"], "memory_mib", 1.0),
    (&["throttled"], "throttled_now", 1.0),
    (&["undervoltage"], "undervoltage_now", 1.0),
    (&["throttled-count"], "throttled_count", 1.0),
    (&["undervoltage-count"], "undervoltage_count", 1.0),
    (&["number"], "value", 1.0),
];

impl TryFrom<String> for SensorUnit {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        let found = SENSOR_UNITS.iter().find(|(names, ..)| names.iter().any(|name| name.eq_ignore_ascii_case(&word)));
        found.map(|&(_, metric, per_unit)| SensorUnit { metric, per_unit }).ok_or_else(|| {
            let names = SENSOR_UNITS.iter().map(|(names, ..)| names[0]);
            format!("`{word}` is not a sensor's unit; {}", text::suggest(&word, names))
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Board {
    #[serde(rename = "type")]
    pub board_type: Option<Text>,
    pub labels: Vec<String>,
    pub local: Option<Local>,
    pub ssh: Option<Ssh>,
    pub qemu: Option<At<Qemu>>,
    pub flash: Option<At<Flasher>>,
    pub labgrid: Option<At<Labgrid>>,
    /// Runs everything on the board as root.
    pub sudo: Option<ShortOr<bool, Sudo>>,
    /// A folder on the board for the lease, the inputs and scratch files.
    pub workdir: Option<Text>,
    /// The most that inputs may take up there.
    pub cache_size: Option<Size>,
    pub power: Option<At<PowerSwitch>>,
    pub console: Option<At<Console>>,
    /// How long a lost board gets to come back.
    pub boot_timeout: Option<Duration>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Local {}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ssh {
    /// An address, or a name in `~/.ssh/config`.
    #[serde(default)]
    pub host: String,
    pub port: Option<NonZeroU16>,
    pub user: Option<String>,
    pub key: Option<Secret>,
    pub passphrase: Option<Secret>,
    pub password: Option<Secret>,
    /// One that labgrid gave, which is tried after the keys.
    #[serde(skip)]
    pub known_password: Option<String>,
    pub host_key: Option<HostKey>,
    /// `[USER@]HOST[:PORT]`, or a map like this one.
    pub jump: Option<ShortOr<String, Box<Ssh>>>,
    /// A file in place of `~/.ssh/config`.
    pub config: Option<Text>,
    /// Allows the SHA-1 algorithms of dropbear before 2020.79.
    #[serde(default)]
    pub legacy: bool,
}

impl Ssh {
    fn check(&self) -> Result<(), String> {
        if self.host.is_empty() {
            return Err("`ssh` needs a `host`".to_owned());
        }
        Ssh::split_address(&self.host).and_then(|_| self.check_jump())
    }

    pub(super) fn check_jump(&self) -> Result<(), String> {
        match &self.jump {
            Some(ShortOr::Long(jump)) if jump.legacy => Err("a jump host cannot be `legacy`".to_owned()),
            Some(ShortOr::Long(jump)) => jump.check(),
            Some(ShortOr::Short(chain)) => chain.split(',').try_for_each(|jump| Ssh::split_address(jump).map(drop)),
            None => Ok(()),
        }
    }

    /// Takes `[USER@]HOST[:PORT]` apart. An IPv6 address needs brackets only before a port.
    pub fn split_address(address: &str) -> Result<(Option<String>, String, Option<u16>), String> {
        let wrong = || format!("`{address}` is not a host; write `[USER@]HOST[:PORT]`");
        let rest = address.trim().trim_start_matches("ssh://").trim_end_matches('/');
        let (user, rest) = rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user.to_owned()), rest));
        let (host, port) = match rest.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse::<NonZeroU16>().map_err(|_| wrong())?.get())),
            None => (rest, None),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let plain = |word: &str| {
            !word.is_empty()
                && !word.starts_with('-')
                && word.chars().all(|c| c.is_alphanumeric() || "-_.:%+@".contains(c))
        };
        if !plain(host) || user.as_deref().is_some_and(|user| !plain(user) || user.contains(':')) {
            return Err(wrong());
        }
        Ok((user, host.to_owned(), port))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum HostKey {
    /// For an image that makes new keys at every boot.
    Any,
    /// `SHA256:…`.
    Fingerprint(String),
    Public {
        algorithm: String,
        blob: Vec<u8>,
    },
}

impl TryFrom<String> for HostKey {
    type Error = &'static str;

    /// Takes a line of a `.pub` file, of `known_hosts` or of `ssh-keygen -l`.
    fn try_from(line: String) -> Result<Self, Self::Error> {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let words: Vec<&str> = line.split_whitespace().collect();
        let public = words.windows(2).find_map(|pair| {
            let blob = BASE64_STANDARD.decode(pair[1]).ok()?;
            let named = blob.get(4..)?.starts_with(pair[0].as_bytes());
            named.then(|| HostKey::Public { algorithm: pair[0].to_owned(), blob })
        });
        let fingerprint = words.iter().find(|word| word.starts_with("SHA256:"));
        public
            .or(fingerprint.map(|word| HostKey::Fingerprint(word.trim_end_matches('=').to_owned())))
            .or((words == ["any"]).then_some(HostKey::Any))
            .ok_or("this is not a host key; write `ssh-ed25519 AAAA…`, `SHA256:…` or `any`")
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sudo {
    pub password: Secret,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct PowerSwitch {
    pub command: Option<PowerCommands>,
    pub http: Option<PowerRequests>,
    /// How long a cycle leaves the power off.
    pub off_for: Option<Duration>,
}

/// Shell commands for the machine that runs boardrig.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PowerCommands {
    pub on: Text,
    pub off: Text,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PowerRequests {
    pub on: ShortOr<Text, PowerRequest>,
    pub off: ShortOr<Text, PowerRequest>,
    #[serde(default)]
    pub headers: BTreeMap<String, ShortOr<String, Secret>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PowerRequest {
    pub url: Text,
    /// `POST` with a body and `GET` without, unless stated.
    pub method: Option<Text>,
    pub body: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Console {
    pub device: Option<Text>,
    pub baud: Option<u32>,
    /// `HOST:PORT` of a raw serial server.
    pub tcp: Option<Text>,
}

impl BoardType {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        for (key, sensor) in self.sensors.iter().flatten() {
            let owner = Text { value: key.clone(), span: sensor.span.clone() };
            exactly_one(&owner, &[("file", sensor.file.is_some()), ("run", sensor.run.is_some())], errors);
            if sensor.unit.is_some() && sensor.parse.is_some() {
                errors.push(sensor.error("a sensor has `unit` or `parse`, not both").help("keep one"));
            } else if sensor.unit.is_none() && sensor.throttled_below.is_some() {
                errors.push(sensor.error("`throttled_below` needs a `unit`").help("add one, such as `unit: kHz`"));
            }
            if let Some(ShortOr::Long(parser)) = &sensor.parse {
                parser.check(name, errors);
            }
        }
        for (path, value) in self.settings.iter().filter(|(path, _)| !path.starts_with('/')) {
            errors.push(value.error(format!("`{path}` is not an absolute path")).help("a setting is a file to write"));
        }
        errors.extend(self.libc.iter().filter_map(|libc| VersionRange::after_name(libc).err()));
        if let Some(every) = self.sample_every.as_ref().filter(|every| every.0.as_millis() < 10) {
            errors.push(every.error("`sample_every` must be at least 10ms"));
        }
    }
}

impl Board {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        exactly_one(
            name,
            &[
                ("local", self.local.is_some()),
                ("ssh", self.ssh.is_some()),
                ("qemu", self.qemu.is_some()),
                ("labgrid", self.labgrid.is_some()),
            ],
            errors,
        );
        if let Some(qemu) = &self.qemu {
            Qemu::check(qemu, errors);
            if self.flash.is_some() || self.power.is_some() || self.console.is_some() {
                errors.push(qemu.error("an emulated board has no `flash`, `power` or `console`").help("remove them"));
            }
        }
        self.flash.iter().for_each(|flasher| Flasher::check(flasher, errors));
        self.labgrid.iter().for_each(|labgrid| Labgrid::check(labgrid, errors));
        errors.extend(self.ssh.iter().filter_map(|ssh| ssh.check().err()).map(|message| name.error(message)));
        let part = |key: &str, span: &boardrig_core::Span| Text { value: key.to_owned(), span: span.clone() };
        if let Some(power) = &self.power {
            let drivers = [("command", power.command.is_some()), ("http", power.http.is_some())];
            exactly_one(&part("power", &power.span), &drivers, errors);
            for request in power.http.iter().flat_map(|http| [&http.on, &http.off]) {
                let (ShortOr::Short(url) | ShortOr::Long(PowerRequest { url, .. })) = request;
                if !url::Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) {
                    errors.push(url.error("this is not an HTTP address").help("start it with `http://` or `https://`"));
                }
            }
        }
        if let Some(console) = &self.console {
            let drivers = [("device", console.device.is_some()), ("tcp", console.tcp.is_some())];
            exactly_one(&part("console", &console.span), &drivers, errors);
            if let Some(tcp) =
                console.tcp.as_ref().filter(|tcp| !matches!(Ssh::split_address(tcp), Ok((None, _, Some(_)))))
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

//! `kind: board-type`: what a kind of board must have, and how to prepare and watch it while it is measured.

use super::{ParserChoice, check_parse, exactly_one};
use crate::units::{Duration, Percent};
use crate::{At, Node, ShortOr, Text, VersionRange};
use boardrig_core::{Error, text};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// What all boards of one kind have in common.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct BoardType {
    /// The architecture that its boards must have, as `uname -m` prints it.
    pub arch: Option<Text>,
    /// `glibc`, `musl` or `uclibc`, perhaps with versions: `glibc >=2.31`.
    pub libc: Option<Text>,
    /// The backends that run models on it.
    pub backends: Vec<Text>,
    /// Values for templates, as `board.params`.
    pub params: BTreeMap<String, Node>,
    /// What one board costs, in any one currency.
    pub price: Option<f64>,
    /// Entries of the device tree's root `compatible`, by any of which `boards probe` knows a board of this type.
    pub compatible: Vec<String>,
    /// Paths that must exist, such as the NPU's device node. A path may hold `*`.
    pub devices: Vec<Text>,
    /// The share of all CPUs that other programs may keep busy. `100%` allows any load. By default they may use the
    /// CPUs that the benchmark leaves free, up to three quarters of the board, and a tenth of those that it needs.
    pub max_idle_load: Option<Percent>,
    /// Whether its power mode keeps clocks below the hardware's, so that only a limit that falls is throttling. A
    /// Jetson's power modes need this.
    pub capped_clocks: bool,
    /// Says that it never lowers a clock, so that `boards check` asks for no sensor of throttling.
    pub fixed_clocks: bool,
    /// The names of discovered sensors that are not to be read, such as the thermal zone of a part without power.
    pub ignored_sensors: Vec<String>,
    /// Sensors to read beside those that are discovered. One with the same file or name replaces the discovered one.
    /// `{}` turns all sensors off.
    pub sensors: Option<IndexMap<String, At<Sensor>>>,
    /// How often sensors are read. By default, files every 500 ms and commands every second.
    pub sample_every: Option<At<Duration>>,
    /// Values to write before measuring, by path. A path may hold `*`. Each value is read back, stored with the result
    /// as the fact `setting.PATH`, and restored when the lease ends.
    pub settings: IndexMap<String, Setting>,
    /// Commands whose output is recorded with each result. A `needs` is checked against the first dotted number in the
    /// output.
    pub probes: IndexMap<String, Text>,
    /// The image that its boards must run.
    pub image: Option<Text>,
    /// Kernel modules to load for each lease.
    pub modules: Vec<Text>,
    /// A script for the start of a lease. Its templates see `board.name`, `board.arch` and `board.params`.
    pub setup: Option<Text>,
    /// A script for the end of a lease. If boardrig is killed or cut off, the board runs it by itself, without secrets.
    pub teardown: Option<Text>,
    /// Where sensors are discovered, in place of `/sys`.
    pub sysfs: Option<Text>,
    /// A file whose content changes with every boot. By default `/proc/sys/kernel/random/boot_id`.
    pub boot_id: Option<Text>,
    /// A command in place of `dmesg`.
    pub kernel_log: Option<Text>,
}

/// What to write to a file before measuring: a value, or a map for a file that not every board has.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "ShortOr<Text, SettingKeys>")]
pub struct Setting(SettingKeys);

/// A setting's long form.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SettingKeys {
    /// The text to write.
    pub value: Text,
    /// The path to write on a board that lacks the setting's own.
    pub fallback: Option<Text>,
    /// Whether a board that lacks the file is measured all the same. The setting is then stored as `not applied`. A
    /// file that exists must take the value.
    #[serde(default)]
    pub optional: bool,
}

impl From<ShortOr<Text, SettingKeys>> for Setting {
    fn from(written: ShortOr<Text, SettingKeys>) -> Self {
        Setting(written.into_long(|value| SettingKeys { value, fallback: None, optional: false }))
    }
}

impl std::ops::Deref for Setting {
    type Target = SettingKeys;

    fn deref(&self) -> &SettingKeys {
        &self.0
    }
}

/// A file or a command that gives readings.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Sensor {
    /// The file to read, in place of `run`. The path may hold `*`.
    pub file: Option<Text>,
    /// A command that prints the reading, in place of `file`. It must end by itself.
    pub run: Option<Text>,
    /// The unit of one bare number: `millicelsius`, `C`, `Hz`, `kHz`, `MHz`, `uW`, `mW`, `W`, `percent`, `MiB` or
    /// `number`. `throttled` and `undervoltage` are for a number that is not 0 while the condition holds, and
    /// `throttled-count` and `undervoltage-count` for a counter. Without `unit` or `parse`, the text is lines like
    /// `temp_c=41.5`.
    pub unit: Option<SensorUnit>,
    /// A parser for the text, or its name, in place of `unit`. A metric's name gives its meaning: it ends in `_c`,
    /// `_mhz`, `_w`, `_pct` or `_mib`, or is `throttled_` or `undervoltage_` followed by `now`, `count` or
    /// `since_boot`. A counter makes a result invalid only when it rises.
    pub parse: Option<ParserChoice>,
    /// Reads it on the machine that runs boardrig, from the recipe's folder, as for a bench power meter.
    pub host: bool,
    /// A reading under this, in the sensor's `unit`, means that the board throttles.
    pub throttled_below: Option<f64>,
}

/// What a sensor's bare number means.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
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
        let unit = found.map(|&(_, metric, per_unit)| SensorUnit { metric, per_unit });
        let names = SENSOR_UNITS.iter().map(|(names, ..)| names[0]);
        unit.ok_or_else(|| format!("`{word}` is not a sensor's unit; {}", text::suggest(&word, names)))
    }
}

impl BoardType {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        for (key, sensor) in self.sensors.iter().flatten() {
            exactly_one(key, &sensor.span, &[("file", sensor.file.is_some()), ("run", sensor.run.is_some())], errors);
            if sensor.unit.is_some() && sensor.parse.is_some() {
                errors.push(sensor.error("a sensor has `unit` or `parse`, not both").help("keep one"));
            } else if sensor.unit.is_none() && sensor.throttled_below.is_some() {
                errors.push(sensor.error("`throttled_below` needs a `unit`").help("add one, such as `unit: kHz`"));
            }
            check_parse(&sensor.parse, name, errors);
        }
        for (path, setting) in &self.settings {
            check_setting_path(path, &setting.value, errors);
            if let Some(fallback) = &setting.fallback {
                check_setting_path(fallback, fallback, errors);
            }
        }
        errors.extend(self.libc.iter().filter_map(|libc| VersionRange::after_name(libc).err()));
        if let Some(every) = self.sample_every.as_ref().filter(|every| every.0.as_millis() < 10) {
            errors.push(every.error("`sample_every` must be at least 10ms"));
        }
    }
}

fn check_setting_path(path: &str, place: &Text, errors: &mut Vec<Error>) {
    if !path.starts_with('/') {
        errors.push(place.error(format!("`{path}` is not an absolute path")).help("a setting is a file to write"));
    }
}

//! A board's `adb:`, which reaches it through the Android Debug Bridge.

use crate::Text;
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::Deserialize;

/// A device that `adb` reaches, over USB or the network.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Adb {
    /// Its serial as `adb devices` lists it, or `HOST:PORT`, for which boardrig runs `adb connect`. Without one, it is
    /// the only device that adb has. `ANDROID_SERIAL` is not read.
    pub serial: Option<Text>,
}

impl Adb {
    /// The serial in a command line's `adb:SERIAL`, which is empty for the only device. `None` for any other address.
    pub fn serial_in(address: &str) -> Option<&str> {
        address.strip_prefix("adb:")
    }

    pub(super) fn check(&self, errors: &mut Vec<Error>) {
        if let Some(serial) = &self.serial
            && (serial.is_empty() || serial.starts_with('-') || serial.contains(char::is_control))
        {
            let error = serial.error(format!("`{}` cannot be a device's serial", serial.escape_debug()));
            errors.push(error.help("copy it from `adb devices`, or write `adb: {}` for the only device"));
        }
    }
}

//! The devices that the adb server knows, and what stands between one of them and a shell.

use super::ask;
use boardrig_core::{Error, Result, TaskContext, process, text};
use std::time::{Duration, Instant};

/// How long a device may be in the middle of its handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// The state of a device that can run a shell.
const READY: &str = "device";
/// The states of a device that is in its handshake, or has gone without a word.
const UNSETTLED: [&str; 3] = ["offline", "connecting", "authorizing"];

/// A line of `adb devices`.
#[derive(Debug)]
struct Listed {
    serial: String,
    state: String,
}

/// As the first call, this may start the adb server. Others will use that too, so it has to outlive this process.
fn list(ctx: &TaskContext) -> Result<Vec<Listed>> {
    Ok(parse(&process::without_adopting(|| ask(&["devices"], ctx))?))
}

fn parse(output: &str) -> Vec<Listed> {
    let rows = output.lines().filter_map(|line| line.split_once('\t'));
    rows.map(|(serial, state)| Listed { serial: serial.to_owned(), state: state.trim().to_owned() }).collect()
}

fn serials(devices: &[Listed]) -> String {
    text::list(devices.iter().map(|device| &device.serial))
}

/// The serial of the one device that there is, whatever its state.
pub fn only(ctx: &TaskContext) -> Result<String> {
    match &list(ctx)?[..] {
        [] => Err(Error::lab("adb has no device")
            .help("connect one over USB, or give its address as `adb: {serial: HOST:PORT}`")),
        [device] => Ok(device.serial.clone()),
        several => Err(Error::usage(format!("adb has several devices: {}", serials(several)))
            .help("name one, as `adb: {serial: SERIAL}` or `adb:SERIAL`")),
    }
}

/// Has the server connect to a device on the network, if need be, and fails unless the device can then run a shell.
pub fn make_ready(serial: &str, ctx: &TaskContext) -> Result<()> {
    let mut devices = list_when_settled(serial, ctx)?;
    if is_on_network(serial) && state_of(serial, &devices).is_none_or(|state| UNSETTLED.contains(&state)) {
        if state_of(serial, &devices).is_some() {
            // The server takes a connection from before a restart for a live one, until it has been told to drop it.
            let _ = ask(&["disconnect", serial], ctx);
        }
        let said = ask(&["connect", serial], ctx)?;
        devices = list_when_settled(serial, ctx)?;
        if state_of(serial, &devices).is_none() {
            return Err(Error::lab(format!("adb: {}", text::plain(said.as_bytes()).trim()))
                .help("check the address, and that adbd listens there; over USB, `adb tcpip PORT` makes it"));
        }
    }
    judge(serial, &devices)
}

/// Fails unless the device can run a shell now.
pub fn check(serial: &str, ctx: &TaskContext) -> Result<()> {
    judge(serial, &list(ctx)?)
}

fn list_when_settled(serial: &str, ctx: &TaskContext) -> Result<Vec<Listed>> {
    let start = Instant::now();
    loop {
        let devices = list(ctx)?;
        let is_unsettled = state_of(serial, &devices).is_some_and(|state| UNSETTLED.contains(&state));
        if !is_unsettled || start.elapsed() > HANDSHAKE_TIMEOUT {
            return Ok(devices);
        }
        ctx.cancel.sleep(Duration::from_millis(200))?;
    }
}

fn is_on_network(serial: &str) -> bool {
    serial.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

fn state_of<'a>(serial: &str, devices: &'a [Listed]) -> Option<&'a str> {
    devices.iter().find(|device| device.serial == serial).map(|device| device.state.as_str())
}

/// What a restart of the device may mend is the lab's error, and the rest is the set-up's.
fn judge(serial: &str, devices: &[Listed]) -> Result<()> {
    if devices.iter().filter(|device| device.serial == serial).count() > 1 {
        return Err(Error::usage(format!("several of adb's devices have the serial {serial}"))
            .help("give each board a serial of its own, or reach them over the network as HOST:PORT"));
    }
    Err(match state_of(serial, devices) {
        Some(READY) => return Ok(()),
        None if devices.is_empty() => Error::lab(format!("adb has no device {serial}, nor any other"))
            .help("check its power and its cable; a device on the network is written HOST:PORT"),
        None => Error::lab(format!("adb has no device {serial}, only {}", serials(devices)))
            .help("check its power, its cable and its `serial`; a device on the network is written HOST:PORT"),
        Some("unauthorized") => Error::usage(format!("device {serial} has not authorized this machine"))
            .help("allow debugging on the device's screen, or name a key that it knows in ADB_VENDOR_KEYS"),
        Some(state) if state.starts_with("no permissions") => {
            Error::usage(format!("this account may not use the USB device {serial}"))
                .help("install Android's udev rules, and add the account to the group `plugdev`")
        }
        Some(state) => Error::lab(format!("adb lists device {serial} as {state}"))
            .help("wait until it has booted, or check its power and its cable; `adb reconnect` may bring it back"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use boardrig_core::Class;

    /// The states that only devices on USB have.
    #[test]
    fn a_device_on_usb_that_cannot_run_a_shell_says_why() {
        let devices = parse(
            "List of devices attached\nR5CT1\tdevice\nR5CT2\trecovery\n0123456789ABCDEF\tdevice\n0123456789ABCDEF\tdevice\n\
             R5CT3\tno permissions (missing udev rules? user is in the plugdev group); see [a page]\n\n",
        );
        assert!(judge("R5CT1", &devices).is_ok() && !is_on_network("R5CT1"));
        for (serial, class, message) in [
            ("R5CT2", Class::Lab, "as recovery"),
            ("R5CT3", Class::Usage, "may not use the USB device"),
            ("0123456789ABCDEF", Class::Usage, "several of adb's devices"),
        ] {
            let error = judge(serial, &devices).unwrap_err();
            assert!(error.class == class && error.message.contains(message), "{error:?}");
        }
    }
}

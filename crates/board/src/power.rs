//! A board's power switch: commands on this machine, HTTP requests, or the one that its labgrid place exports.
//!
//! A switch in the recipe wins over labgrid's. `flashing` runs its commands in the same way as the ones here.

use crate::Access;
use boardrig_core::{Class, Context, Error, Result, TaskContext, http, process, wait};
use boardrig_recipe::{Jobs, PowerRequests, Shell, ShortOr, Text, guard};
use std::time::Duration;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const HTTP_TIMEOUT: Duration = Duration::from_secs(15);
const DEFAULT_OFF_FOR: Duration = Duration::from_secs(3);

impl Access {
    /// Whether the board can be switched. labgrid's switch counts only while its place is ours.
    pub fn has_power(&self) -> bool {
        let place = self.transport.place().and_then(|place| place.acquired());
        self.board.power.is_some() || place.is_some_and(|place| place.resources.has_power)
    }

    /// Switches the board on or off.
    pub fn switch_power(&self, on: bool, ctx: &TaskContext) -> Result<()> {
        self.occupy(Some(Duration::ZERO), ctx)?;
        let stated = self.board.power.as_ref();
        let switched = if let Some(commands) = stated.and_then(|power| power.command.as_ref()) {
            let script = if on { &commands.on } else { &commands.off };
            self.lab_command(script).and_then(|command| {
                process::require(command, Some(COMMAND_TIMEOUT), ctx).map_err(|error| blame_lab(error).at(&script.span))
            })
        } else if let Some(requests) = stated.and_then(|power| power.http.as_ref()) {
            switch_by_http(requests, on, ctx)
        } else if let Some(place) = self.transport.place().and_then(|place| place.acquired())
            && place.resources.has_power
        {
            place.switch_power(on, ctx)
        } else {
            let error = Error::usage(format!("board {} has no power switch", self.name));
            return Err(error.help("give it `power:` in its recipe"));
        };
        switched.map_err(|error| error.during(format!("cannot switch {} {}", self.name, if on { "on" } else { "off" })))
    }

    /// Switches off and on. Once begun it finishes even after Ctrl-C, so that no board is left off.
    pub fn power_cycle(&self, ctx: &TaskContext) -> Result<()> {
        ctx.cancel.check()?;
        let uncancellable = ctx.uncancellable();
        self.switch_power(false, &uncancellable)?;
        let off_for = self.board.power.as_ref().and_then(|power| power.off_for);
        let _ = ctx.cancel.sleep(off_for.map_or(DEFAULT_OFF_FOR, |time| time.0));
        self.switch_power(true, &uncancellable)?;
        ctx.cancel.check()
    }

    /// A user's command for the lab's equipment. It runs beside its recipe with the caller's environment, since such
    /// tools need their own settings and credentials.
    pub(crate) fn lab_command(&self, script: &Text) -> Result<std::process::Command> {
        let guarded = guard(script, Shell::Sh, Jobs::MayStay).map_err(|error| error.at(&script.span))?;
        let mut command = std::process::Command::new("/bin/sh");
        command.args(["-euc", "--", &guarded]).env("BOARD", &self.name);
        if let Some(place) = self.transport.place().and_then(|place| place.acquired()) {
            place.share_with(&mut command);
        }
        if !script.span.file.catalog {
            command.current_dir(&script.span.file.dir);
        }
        Ok(command)
    }
}

/// Whatever goes wrong with the equipment is the lab's fault.
pub fn blame_lab(error: Error) -> Error {
    if error.class == Class::Failed { Error { class: Class::Lab, help: None, ..error } } else { error }
}

fn switch_by_http(requests: &PowerRequests, on: bool, ctx: &TaskContext) -> Result<()> {
    let (url, method, body) = match if on { &requests.on } else { &requests.off } {
        ShortOr::Short(url) => (url, None, None),
        ShortOr::Long(request) => (&request.url, request.method.as_ref(), request.body.clone()),
    };
    let method = match method {
        Some(method) => method.to_uppercase().parse().map_err(|_| method.error("this is not an HTTP method"))?,
        None if body.is_some() => reqwest::Method::POST,
        None => reqwest::Method::GET,
    };
    // A switch is in the lab, not behind the proxy; and a redirect is its login page, not success.
    let client = http::client().no_proxy().timeout(HTTP_TIMEOUT).build().context(|| "cannot set up HTTP")?;
    let mut request = client.request(method, url.as_str());
    for (name, value) in &requests.headers {
        request = match value {
            ShortOr::Short(value) => request.header(name, value),
            ShortOr::Long(secret) => request.header(name, secret.reveal(&ctx.log)?),
        };
    }
    if let Some(body) = body {
        request = request.body(body);
    }
    let sent = wait(async { request.send().await }, &ctx.cancel)?;
    // Without the address, which may hold a password.
    let sent = sent.map_err(reqwest::Error::without_url).context(|| "the switch did not answer");
    let reply = sent.map_err(|error| blame_lab(error).at(&url.span))?;
    if !reply.status().is_success() {
        return Err(Error::lab(format!("the switch answered {}", reply.status())).at(&url.span));
    }
    Ok(())
}

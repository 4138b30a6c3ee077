//! A board's power switch: commands on this machine, or HTTP requests.

use super::Access;
use super::shell::interruptible;
use boardrig_core::{Class, Context, Error, Result, TaskContext, process};
use boardrig_recipe::{Jobs, PowerCommands, PowerRequests, Shell, ShortOr, Text, guard};
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(60);
const HTTP_DEADLINE: Duration = Duration::from_secs(15);

pub trait Power: Send + Sync {
    fn switch(&self, on: bool, ctx: &TaskContext) -> Result<()>;
}

/// A user's command for the lab's equipment. It runs beside its recipe with the caller's environment, since such tools
/// need their own settings and credentials.
pub(super) fn lab_command(script: &Text, board: &Access) -> Result<std::process::Command> {
    let guarded = guard(script, Shell::Sh, Jobs::MayStay).map_err(|error| error.at(&script.span))?;
    let mut command = std::process::Command::new("/bin/sh");
    command.args(["-euc", "--", &guarded]).env("BOARD", &board.name);
    board.lend_place(&mut command);
    if !script.span.file.catalog {
        command.current_dir(&script.span.file.dir);
    }
    Ok(command)
}

/// Whatever goes wrong with the equipment is the lab's fault.
pub(super) fn blame_lab(error: Error) -> Error {
    if error.class == Class::Failed { Error { class: Class::Lab, help: None, ..error } } else { error }
}

pub(super) struct ByCommand {
    pub board: Access,
    pub commands: PowerCommands,
}

impl Power for ByCommand {
    fn switch(&self, on: bool, ctx: &TaskContext) -> Result<()> {
        let script = if on { &self.commands.on } else { &self.commands.off };
        let done = process::require(lab_command(script, &self.board)?, Some(DEADLINE), ctx);
        done.map_err(|error| blame_lab(error).at(&script.span))
    }
}

impl Power for PowerRequests {
    fn switch(&self, on: bool, ctx: &TaskContext) -> Result<()> {
        let (url, method, body) = match if on { &self.on } else { &self.off } {
            ShortOr::Short(url) => (url, None, None),
            ShortOr::Long(request) => (&request.url, request.method.as_ref(), request.body.clone()),
        };
        let method = match method {
            Some(method) => method.to_uppercase().parse().map_err(|_| method.error("this is not an HTTP method"))?,
            None if body.is_some() => reqwest::Method::POST,
            None => reqwest::Method::GET,
        };
        // A switch is in the lab, not behind the proxy; and a redirect is its login page, not success.
        let client = reqwest::blocking::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let client = client.timeout(HTTP_DEADLINE).build().context(|| "cannot set up HTTP")?;
        let mut request = client.request(method, url.as_str());
        for (name, value) in &self.headers {
            request = match value {
                ShortOr::Short(value) => request.header(name, value),
                ShortOr::Long(secret) => request.header(name, secret.reveal(&ctx.log)?),
            };
        }
        if let Some(body) = body {
            request = request.body(body);
        }
        // Without the address, which may hold a password.
        let send = || request.send().map_err(reqwest::Error::without_url).context(|| "the switch did not answer");
        let reply = interruptible(&ctx.cancel, send).map_err(|error| blame_lab(error).at(&url.span))?;
        if !reply.status().is_success() {
            return Err(Error::lab(format!("the switch answered {}", reply.status())).at(&url.span));
        }
        Ok(())
    }
}

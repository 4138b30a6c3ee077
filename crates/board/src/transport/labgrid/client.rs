//! Runs `labgrid-client`, labgrid's stable interface, and reads what it prints.

use crate::session::holder::{host_name, user_name};
use boardrig_core::{Class, Error, Result, TaskContext, fs, process};
use boardrig_recipe::Labgrid;
use regex::Regex;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

/// For one call of the client.
pub const TIMEOUT: Duration = Duration::from_secs(90);
/// labgrid's own default.
const DEFAULT_COORDINATOR: &str = "127.0.0.1:20408";

/// `labgrid-client`, set up to act as one user at one coordinator.
#[derive(Clone)]
pub struct Client {
    pub program: PathBuf,
    pub coordinator: String,
    pub host: String,
    /// Unique, so that what it holds can be told from what the same person holds by hand or in another run.
    pub user: String,
}

/// A place as the coordinator lists it.
pub struct ListedPlace {
    pub name: String,
    pub tags: BTreeMap<String, String>,
    /// Who has acquired it, as `HOST/USER`, or that it is reserved. `None` if it is free.
    pub holder: Option<String>,
}

/// What boardrig uses of an acquired place.
#[derive(Clone)]
pub struct Resources {
    pub address: String,
    pub port: Option<std::num::NonZeroU16>,
    pub user: Option<String>,
    pub password: Option<String>,
    /// The exporter, if the board can be reached only from there.
    pub proxy: Option<String>,
    pub has_power: bool,
}

impl Client {
    /// Finds the program, and makes up a new user.
    pub fn new(stated: &Labgrid) -> Result<Client> {
        let program = stated.client.as_ref().map(|path| path.existing_path()).transpose()?;
        let program = program.or_else(|| fs::find_program("labgrid-client")).ok_or_else(|| {
            Error::lab("labgrid-client is not installed").help("run `pip install labgrid`, or name it with `client:`")
        })?;
        let coordinator = stated.coordinator.clone().or(variable("LG_COORDINATOR"));
        let host = one_word(variable("LG_HOSTNAME").unwrap_or_else(host_name));
        let person = one_word(variable("LG_USERNAME").unwrap_or_else(user_name));
        let user = format!("{person}.boardrig-{:012x}", fastrand::u64(..1 << 48));
        Ok(Client { program, coordinator: coordinator.unwrap_or(DEFAULT_COORDINATOR.to_owned()), host, user })
    }

    /// Makes a command, and any `labgrid-client` that it runs, act as this user.
    pub fn impersonate(&self, command: &mut Command) {
        for name in ["LG_ENV", "LG_PLACE", "LG_STATE", "LG_INITIAL_STATE", "LG_TOKEN"] {
            command.env_remove(name);
        }
        command.env("LG_COORDINATOR", &self.coordinator).env("LG_HOSTNAME", &self.host).env("LG_USERNAME", &self.user);
        command.env("PYTHONUNBUFFERED", "1");
    }

    /// The client with these arguments, not yet started.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        self.impersonate(command.args(arguments));
        command
    }

    /// Runs the client, and returns its stdout. A failure is the lab's.
    pub fn call(&self, arguments: &[&str], ctx: &TaskContext) -> Result<String> {
        let quiet = TaskContext::quiet(&ctx.cancel);
        process::capture(self.command(arguments), Some(TIMEOUT), &quiet).map_err(|error| {
            if error.class == Class::Cancelled {
                return error;
            }
            let said = quiet.log.tail(5);
            let error_line = said.iter().rev().find_map(|line| Some(line.split_once("error: ")?.1));
            let cause = error_line.or(said.last().map(String::as_str));
            Error::lab(format!("labgrid at {}: {}", self.coordinator, cause.unwrap_or(&error.message)))
        })
    }

    /// All of the coordinator's places.
    pub fn places(&self, ctx: &TaskContext) -> Result<Vec<ListedPlace>> {
        let listing = format!("\n{}", self.call(&["-v", "places"], ctx)?);
        Ok(listing.split("\nPlace '").filter_map(listed_place).collect())
    }
}

/// An environment variable, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// labgrid splits names at `/` and prints them in columns.
fn one_word(name: String) -> String {
    name.replace(|c: char| c == '/' || c.is_whitespace(), "-")
}

/// The value of a line `key: value`, at any depth.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": "))
}

fn listed_place(block: &str) -> Option<ListedPlace> {
    let tags = field(block, "tags").unwrap_or_default().split(", ").filter_map(|tag| tag.split_once('='));
    let acquired = field(block, "acquired").filter(|user| *user != "None");
    let reserved = field(block, "reservation").map(|_| "a reservation");
    Some(ListedPlace {
        name: block.lines().next()?.strip_suffix("':")?.to_owned(),
        tags: tags.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
        holder: acquired.or(reserved).map(str::to_owned),
    })
}

/// Reads the output of `show`, which has each resource as a Python dictionary.
pub fn resources(shown: &str) -> Option<Resources> {
    let blocks = shown.split("\nAcquired resource '").skip(1);
    let service = blocks.clone().find(|block| python_value(block, "cls").as_deref() == Some("NetworkService"))?;
    let needs_proxy = python_value(service, "proxy_required").as_deref() == Some("True");
    let mut classes = blocks.filter_map(|block| python_value(block, "cls"));
    Some(Resources {
        address: python_value(service, "address")?,
        port: python_value(service, "port").and_then(|port| port.parse().ok()),
        user: python_value(service, "username"),
        password: python_value(service, "password"),
        proxy: if needs_proxy { python_value(service, "proxy") } else { None },
        has_power: classes.any(|cls| cls.ends_with("PowerPort") || cls == "PDUDaemonPort" || cls == "NetworkSysfsGPIO"),
    })
}

/// A string, a number or `True`. A long string is printed in pieces.
fn python_value(text: &str, key: &str) -> Option<String> {
    const PIECE: &str = r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*""#;
    let found = Regex::new(&format!(r"'{key}': (?:(\d+|True)|((?:(?:{PIECE})\s*)+))")).ok()?.captures(text)?;
    let Some(pieces) = found.get(2) else { return Some(found[1].to_owned()) };
    let piece = Regex::new(PIECE).ok()?;
    let escape = Regex::new(r"\\(.)").ok()?;
    let inner = piece.find_iter(pieces.as_str()).map(|piece| &piece.as_str()[1..piece.len() - 1]);
    Some(inner.map(|piece| escape.replace_all(piece, "$1")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_strings_are_read_in_either_quotes_and_in_pieces() {
        let text = "{'a': \"it's\", 'b': 'x\\\\y \\' '\n   'z', 'c': None, 'd': 22}";
        let values = ["a", "b", "c", "d"].map(|key| python_value(text, key));
        assert_eq!(values.each_ref().map(Option::as_deref), [Some("it's"), Some("x\\y ' z"), None, Some("22")]);
    }
}

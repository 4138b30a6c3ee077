//! Runs `labgrid-client`, labgrid's stable interface, and reads what it prints.

use crate::lease::{host_name, user_name};
use boardrig_core::{Class, Error, Result, TaskContext, fs, process};
use boardrig_recipe::Labgrid;
use regex::Regex;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub const DEADLINE: Duration = Duration::from_secs(90);
/// labgrid's own default.
const COORDINATOR: &str = "127.0.0.1:20408";

#[derive(Clone, Debug)]
pub struct Client {
    pub program: PathBuf,
    pub coordinator: String,
    pub host: String,
    /// Unique, so that what it holds can be told from what the same person holds by hand or in another run.
    pub user: String,
}

/// A place as the coordinator lists it.
#[derive(Debug, Default, PartialEq)]
pub struct Listed {
    pub name: String,
    pub tags: BTreeMap<String, String>,
    /// `HOST/USER`.
    pub acquired: Option<String>,
    pub is_reserved: bool,
}

/// What boardrig uses of an acquired place.
#[derive(Clone, Debug, PartialEq)]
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
    pub fn new(stated: &Labgrid) -> Result<Client> {
        let program = match &stated.client {
            Some(path) => path.existing_path()?,
            None => fs::find_program("labgrid-client").ok_or_else(|| {
                Error::lab("labgrid-client is not installed")
                    .help("run `pip install labgrid`, or name it with `client:`")
            })?,
        };
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        // labgrid splits at `/` and prints in columns.
        let word = |text: String| text.replace(|c: char| c == '/' || c.is_whitespace(), "-");
        Ok(Client {
            program,
            coordinator: stated.coordinator.clone().or(variable("LG_COORDINATOR")).unwrap_or(COORDINATOR.to_owned()),
            host: word(variable("LG_HOSTNAME").unwrap_or_else(host_name)),
            user: format!(
                "{}.boardrig-{:012x}",
                word(variable("LG_USERNAME").unwrap_or_else(user_name)),
                fastrand::u64(..1 << 48)
            ),
        })
    }

    /// Makes a command, and any `labgrid-client` that it runs, act as this user.
    pub fn impersonate(&self, command: &mut Command) {
        for name in ["LG_ENV", "LG_PLACE", "LG_STATE", "LG_INITIAL_STATE", "LG_TOKEN"] {
            command.env_remove(name);
        }
        command.env("LG_COORDINATOR", &self.coordinator).env("LG_HOSTNAME", &self.host).env("LG_USERNAME", &self.user);
        command.env("PYTHONUNBUFFERED", "1");
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        self.impersonate(command.args(arguments));
        command
    }

    pub fn call(&self, arguments: &[&str], ctx: &TaskContext) -> Result<String> {
        let quiet = TaskContext::quiet(&ctx.cancel);
        process::capture(self.command(arguments), Some(DEADLINE), &quiet).map_err(|error| {
            if error.class == Class::Cancelled {
                return error;
            }
            let said = quiet.log.tail(5);
            let cause = said
                .iter()
                .rev()
                .find_map(|line| Some(line.split_once("error: ")?.1))
                .or(said.last().map(String::as_str));
            Error::lab(format!("labgrid at {}: {}", self.coordinator, cause.unwrap_or(&error.message)))
        })
    }

    pub fn places(&self, ctx: &TaskContext) -> Result<Vec<Listed>> {
        self.call(&["-v", "places"], ctx).map(|text| places(&text))
    }
}

/// The value of a line `key: value`, at any depth.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": "))
}

fn places(text: &str) -> Vec<Listed> {
    let text = format!("\n{text}");
    let listed = |block: &str| {
        let tags =
            field(block, "tags").into_iter().flat_map(|tags| tags.split(", ")).filter_map(|tag| tag.split_once('='));
        Some(Listed {
            name: block.lines().next()?.strip_suffix("':")?.to_owned(),
            tags: tags.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
            acquired: field(block, "acquired").filter(|user| *user != "None").map(str::to_owned),
            is_reserved: field(block, "reservation").is_some(),
        })
    };
    text.split("\nPlace '").filter_map(listed).collect()
}

/// Reads the output of `show`, which has each resource as a Python dictionary.
pub fn resources(shown: &str) -> Option<Resources> {
    let blocks: Vec<&str> = shown.split("\nAcquired resource '").skip(1).collect();
    let class = |block: &str| python_value(block, "cls").unwrap_or_default();
    let service = blocks.iter().find(|block| class(block) == "NetworkService")?;
    let value = |key| python_value(service, key);
    Some(Resources {
        address: value("address")?,
        port: value("port").and_then(|port| port.parse().ok()),
        user: value("username"),
        password: value("password"),
        proxy: value("proxy").filter(|_| value("proxy_required").as_deref() == Some("True")),
        has_power: blocks.iter().map(|block| class(block)).any(|class| {
            class.ends_with("PowerPort") || ["PDUDaemonPort", "NetworkSysfsGPIO"].contains(&class.as_str())
        }),
    })
}

/// A string, a number or `True`. A long string is printed in pieces.
fn python_value(text: &str, key: &str) -> Option<String> {
    const PIECE: &str = r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*""#;
    let found = Regex::new(&format!(r"'{key}': (?:(\d+|True)|((?:(?:{PIECE})\s*)+))")).ok()?.captures(text)?;
    let Some(pieces) = found.get(2) else { return Some(found[1].to_owned()) };
    let (piece, escape) = (Regex::new(PIECE).ok()?, Regex::new(r"\\(.)").ok()?);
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

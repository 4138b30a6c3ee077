//! What `boards check --json` prints.
#![allow(dead_code, reason = "each test program uses a part of this")]

use crate::support::Outcome;
use serde_json::Value;

pub struct Checks(pub Vec<Value>);

impl Checks {
    /// Also expects what holds for every document: whatever is not ok has a remedy, and decides the exit code.
    #[track_caller]
    pub fn of(outcome: &Outcome) -> Checks {
        let document = outcome.json();
        let checks = document["checks"].as_array().unwrap_or_else(|| panic!("{document:#}")).clone();
        for check in &checks {
            assert_eq!(check["ok"], check["status"] == "ok" || check["status"] == "warning", "{check:#}");
            assert_eq!(check["help"].is_null(), check["status"] == "ok", "{check:#}");
        }
        let exit = if checks.iter().all(|check| check["ok"] == true) { 0 } else { 4 };
        assert!(document["exit"] == exit && outcome.code == Some(exit), "{document:#}");
        Checks(checks)
    }

    /// Expects the check whose name has this start and end, as `setting *governor`, with this status and text.
    #[track_caller]
    pub fn expect(&self, name: &str, status: &str, text: &str) -> &Checks {
        let is_named = |other: &str| match name.split_once('*') {
            Some((start, end)) => other.starts_with(start) && other.ends_with(end),
            None => other == name,
        };
        let check = self.0.iter().find(|check| is_named(check["name"].as_str().unwrap()));
        let check = check.unwrap_or_else(|| panic!("there is no check `{name}`: {:#?}", self.0));
        assert!(check["status"] == status && check.to_string().contains(text), "not {status} `{text}`: {check:#}");
        self
    }

    pub fn names(&self, status: &str) -> Vec<&str> {
        self.0.iter().filter(|check| check["status"] == status).map(|check| check["name"].as_str().unwrap()).collect()
    }
}

//! The option `nodes`: a precision or a device for single nodes, said in one way for every backend.
//!
//! The entries are checked against the backend's `tuning` while planning. Their patterns become names once the model's
//! file has been read, and a backend's scripts get the result as `network`.

use crate::description::Description;
use crate::file::{Node as GraphNode, is_quantised};
use boardrig_core::{Error, Result, text};
use boardrig_recipe::{Node, Scope, Text, Tuning};
use serde::Serialize;
use std::collections::{BTreeMap, HashSet};

/// The device of an operator that is not on the accelerator.
const CPU: &str = "CPU";
/// The precision of a node that is not raised.
const INT8: &str = "int8";
const PRECISION: &str = "precision";
const DEVICE: &str = "on";
/// Stands for the last of a backend's `node_precisions`.
const HIGHEST: &str = "high";
/// Stands for any backend's accelerator.
const ACCELERATOR: &str = "NPU";

type Settings = BTreeMap<String, String>;

/// The entries of `nodes`, in the order written. Where several match a node, the later one wins, key by key.
#[derive(Clone, Default)]
pub struct Overrides(Vec<(Text, Settings)>);

/// What templates see as `network`.
#[derive(Default, Serialize)]
pub struct Network<'a> {
    nodes: Vec<NetworkNode<'a>>,
    overrides: BTreeMap<&'a str, Settings>,
}

#[derive(Serialize)]
struct NetworkNode<'a> {
    name: &'a str,
    op: &'a str,
    inputs: &'a [String],
    outputs: &'a [String],
}

impl Overrides {
    /// Reads the option for a conversion to `precision`. In a float one, no node is low enough to be raised.
    pub fn read(nodes: &Node, backend: &str, tuning: &Tuning, precision: &str, scope: &Scope) -> Result<Overrides> {
        let mut overrides = Vec::new();
        for (pattern, stated) in entries(nodes, "`nodes` is a map", "{conv7: {precision: fp32}}")? {
            let mut settings = Settings::new();
            for (key, value) in entries(stated, "a node's settings are a map", "{precision: fp32}")? {
                let key = scalar(key)?;
                let value = scope.text(&scalar(value)?)?;
                settings.insert(key.value.clone(), setting(&key, &value, backend, tuning)?);
            }
            if settings.is_empty() {
                let error = Error::usage("this node has no setting").at(&pattern.span);
                return Err(error.help("give it one, like `{precision: high}`, or remove it"));
            }
            if !is_quantised(precision) {
                settings.remove(PRECISION);
            }
            overrides.push((scalar(pattern)?, settings));
        }
        Ok(Overrides(overrides))
    }

    /// The model's nodes, and the settings of each that has any.
    pub fn network<'a>(&self, model: &'a Description) -> Network<'a> {
        let mut network = Network::default();
        // A node's own name may hold a star.
        let names = HashSet::<&str>::from_iter(model.file.nodes.iter().map(|node| node.name.as_str()));
        let is_meant = |key: &str, name: &str| if names.contains(key) { key == name } else { matches(key, name) };
        for GraphNode { name, operator, inputs, outputs, .. } in &model.file.nodes {
            network.nodes.push(NetworkNode { name, op: operator, inputs, outputs });
            for (_, settings) in self.0.iter().filter(|(key, _)| is_meant(key, name)) {
                network.overrides.entry(name).or_default().extend(settings.clone());
            }
        }
        network.overrides.retain(|_, settings| !settings.is_empty());
        network
    }
}

/// Whether a node's name fits a pattern, in which `*` stands for any text.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, after_start)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = after_start.rsplit_once('*').unwrap_or(("", after_start));
    let Some(between) = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)) else { return false };
    middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

fn entries<'n>(map: &'n Node, rule: &str, example: &str) -> Result<&'n [(Node, Node)]> {
    if map.is_null() {
        return Ok(&[]);
    }
    map.entries().ok_or_else(|| Error::usage(rule).at(&map.span).help(format!("write it like `{example}`")))
}

fn scalar(node: &Node) -> Result<Text> {
    let value = node.text().ok_or_else(|| Error::usage("expected one word").at(&node.span))?;
    Ok(Text { value: value.to_owned(), span: node.span.clone() })
}

/// The value as the backend spells it.
fn setting(key: &Text, value: &Text, backend: &str, tuning: &Tuning) -> Result<String> {
    let choices = match (key.as_str(), &tuning.accelerator) {
        (PRECISION, _) => {
            let raised = tuning.node_precisions.iter().map(|precision| precision.as_str());
            Choices { known: [INT8].into_iter().chain(raised).collect(), last_alias: HIGHEST }
        }
        (DEVICE, Some(accelerator)) => Choices { known: vec![CPU, accelerator], last_alias: ACCELERATOR },
        (own, _) if tuning.node_keys.iter().any(|known| known == own) => return Ok(value.value.clone()),
        (other, accelerator) => {
            let mut keys = if accelerator.is_some() { vec![PRECISION, DEVICE] } else { vec![PRECISION] };
            keys.extend(tuning.node_keys.iter().map(String::as_str));
            let error = key.error(format!("backend {backend} has no `{other}` for a node"));
            return Err(error.help(text::suggest(other, keys)));
        }
    };
    choices.find(value).map(str::to_owned).ok_or_else(|| {
        let error = value.error(format!("backend {backend} has no `{}: {}` for a node", key.value, value.value));
        error.help(format!("it has {}; `{}` suits every backend", text::list(&choices.known), choices.last_alias))
    })
}

/// What a backend takes for one key, and the word that stands for the last of that with any backend.
struct Choices<'a> {
    known: Vec<&'a str>,
    last_alias: &'static str,
}

impl Choices<'_> {
    fn find(&self, written: &str) -> Option<&str> {
        if written.eq_ignore_ascii_case(self.last_alias) {
            return self.known.last().copied();
        }
        self.known.iter().copied().find(|known| known.eq_ignore_ascii_case(written))
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn only_a_star_is_special_in_a_pattern() {
        for pattern in ["/a/b[0]/Conv", "*", "/a/*", "*/Conv", "/a*[0]*v", "**", "/a/b[0]/Conv*"] {
            assert!(matches(pattern, "/a/b[0]/Conv"), "{pattern}");
        }
        for pattern in ["", "/a", "/a/b0/Conv", "*/conv", "/a/b[0]/Conv*v", "*Conv*a*", "/a/?[0]/Conv"] {
            assert!(!matches(pattern, "/a/b[0]/Conv"), "{pattern}");
        }
    }
}

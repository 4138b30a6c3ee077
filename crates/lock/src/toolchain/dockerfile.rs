//! Finds the images that a Dockerfile takes from outside, so that the build can be given the pinned ones.

use boardrig_core::{Context, Error, Result};
use boardrig_recipe::{Container, Text, is_image_name};
use regex::{Captures, Regex};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::LazyLock;

/// A Dockerfile that the classic builder can build from pinned images alone.
pub struct Dockerfile {
    instructions: Vec<Instruction>,
}

struct Instruction {
    line: String,
    /// The outside image that it names, and where in the line that stands.
    image: Option<(String, Range<usize>)>,
}

impl Dockerfile {
    /// Fails for an instruction that needs BuildKit, or that takes something unpinned.
    pub fn read(path: &Text, recipe: &Container) -> Result<Dockerfile> {
        let text = std::fs::read_to_string(path.existing_path()?).context(|| format!("cannot read {}", path.value))?;
        Dockerfile::parse(&text, &recipe.args, recipe.network).map_err(|error| error.during(&path.value).at(&path.span))
    }

    fn parse(text: &str, given: &BTreeMap<String, String>, network: bool) -> Result<Dockerfile> {
        static IMAGE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i)^(?:FROM\s+(?:--\S+\s+)*(\S+)(?:\s+AS\s+(\S+))?|COPY\s+(?:--\S+\s+)*--from=(\S+))")
                .expect("valid")
        });
        static BUILDKIT: LazyLock<Regex> = LazyLock::new(|| {
            let flag = r"(?:--\S+\s+)*--(?:mount|network|security|chmod|link|parents|exclude)\b";
            let here = r"\d*<<-?\W?[a-z_]";
            Regex::new(&format!(r"(?i)^(?:RUN|COPY|ADD)\s+(?:{flag}|(?:.*\s)?{here})")).expect("valid")
        });
        let mut args = BTreeMap::new();
        let mut stages = BTreeSet::from(["scratch".to_owned()]);
        let mut instructions = Vec::new();
        let mut in_stage = false;
        for line in join_lines(text) {
            let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((&line, ""));
            if word.eq_ignore_ascii_case("ARG") && !in_stage {
                for (name, default) in rest.split_whitespace().map(|arg| arg.split_once('=').unwrap_or((arg, ""))) {
                    args.insert(name.to_owned(), given.get(name).cloned().unwrap_or_else(|| expand(default, &args)));
                }
            } else if word.eq_ignore_ascii_case("ADD") && rest.contains("://") && !network {
                let error = Error::failed(format!("`{line}` downloads a file that nothing pins"));
                return Err(error.help("make it a source and list it under the container's `inputs`"));
            } else if BUILDKIT.is_match(&line) {
                let error = Error::failed(format!("`{line}` needs BuildKit, and boardrig uses the classic builder"));
                return Err(error.help("rewrite it, or build the image yourself and name it as `image` or `archive`"));
            }
            let mut image = None;
            if let Some(found) = IMAGE.captures(&line)
                && let Some(written) = found.get(1).or(found.get(3))
            {
                let name = expand(written.as_str(), &args);
                let is_stage = stages.contains(&name.to_lowercase()) || name.parse::<u32>().is_ok();
                if !is_stage && !is_image_name(&name) {
                    let error = Error::failed(format!("`{line}` names the image `{name}`, which cannot be pinned"));
                    return Err(error.help("give each of its `ARG`s a value, there or under the container's `args`"));
                }
                image = if is_stage { None } else { Some((name, written.range())) };
                stages.extend(found.get(2).map(|stage| stage.as_str().to_lowercase()));
                in_stage = true;
            }
            instructions.push(Instruction { line, image });
        }
        Ok(Dockerfile { instructions })
    }

    /// The images that it takes from outside.
    pub fn bases(&self) -> BTreeSet<String> {
        self.instructions.iter().filter_map(|instruction| Some(instruction.image.as_ref()?.0.clone())).collect()
    }

    /// The instructions, without comments, and with these ids in place of their images' names.
    pub fn text(&self, ids: &BTreeMap<String, String>) -> String {
        let lines = self.instructions.iter().map(|Instruction { line, image }| match image {
            Some((name, at)) => format!("{}{}{}\n", &line[..at.start], ids.get(name).unwrap_or(name), &line[at.end..]),
            None => format!("{line}\n"),
        });
        lines.collect()
    }
}

/// One instruction a line, as Docker reads them.
fn join_lines(text: &str) -> Vec<String> {
    let mut joined = Vec::new();
    let mut pending = String::new();
    let lines = text.trim_start_matches('\u{feff}').lines();
    for line in lines.filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#')) {
        match line.trim_end().strip_suffix('\\') {
            Some(start) => pending.push_str(start),
            None => joined.push((std::mem::take(&mut pending) + line).trim().to_owned()),
        }
    }
    joined.extend(Some(pending.trim().to_owned()).filter(|last| !last.is_empty()));
    joined
}

fn expand(word: &str, args: &BTreeMap<String, String>) -> String {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$(?:(\w+)|\{(\w+)(?::-([^}]*))?\})").expect("valid"));
    let expanded = VARIABLE.replace_all(word.trim_matches(['"', '\'']), |found: &Captures| {
        let stated = found.get(1).or(found.get(2)).and_then(|name| args.get(name.as_str()));
        let default = found.get(3).map_or("", |default| default.as_str());
        stated.filter(|value| !value.is_empty()).map_or(default, String::as_str).to_owned()
    });
    expanded.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_images_are_found_and_stages_are_not() {
        let text = "\u{feff}# FROM no:1\r\nARG V=1\r\nARG W\r\nfrom --platform=linux/amd64 \\\r\n # note\r\n a/b:${V} as Tools\r\n\
                    FROM tools\r\nCOPY --chown=1 --from=c:${W:-3} /x /y\r\nCOPY --from=0 /x /y\r\nFROM scratch\r\n";
        let dockerfile = Dockerfile::parse(text, &[("V".to_owned(), "2".to_owned())].into(), false).unwrap();
        assert_eq!(Vec::from_iter(dockerfile.bases()), ["a/b:2", "c:3"]);
        let pinned = dockerfile.text(&[("a/b:2".to_owned(), "ID".to_owned())].into());
        assert!(pinned.contains("from --platform=linux/amd64  ID as Tools\nFROM tools\n"), "{pinned}");
    }

    #[test]
    fn what_cannot_be_pinned_is_refused() {
        for text in ["ARG BASE\nFROM $BASE", "FROM scratch\nADD https://example.com/a /a"] {
            assert!(Dockerfile::parse(text, &BTreeMap::new(), false).is_err(), "{text}");
        }
    }
}

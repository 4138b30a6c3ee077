//! One item of a partition's `files`: something to add, edit or remove.

use crate::{At, Pattern, Text};
use boardrig_core::{Error, text};
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ImageEntry {
    /// A file, a folder, or with `unpack` a tar archive.
    pub from: Option<Text>,
    /// A file's content.
    pub text: Option<String>,
    /// A symbolic link's target.
    pub link: Option<Text>,
    /// Where to make a folder.
    pub folder: Option<Text>,
    /// A `.deb` file, or a folder of them.
    pub packages: Option<Text>,
    /// A path in the partition, which may hold wildcards.
    pub remove: Option<Text>,
    /// A text file in the partition, for `replace` and `append`.
    pub edit: Option<Text>,
    pub to: Option<Text>,
    pub unpack: bool,
    pub owner: Option<At<Owner>>,
    pub mode: Option<Mode>,
    pub replace: Vec<Replacement>,
    pub append: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replacement {
    pub regex: At<Pattern>,
    pub with: String,
}

/// `USER:GROUP`, each a number or a name in the image. A user alone brings their own group.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Owner {
    pub user: String,
    pub group: Option<String>,
}

/// Permission bits, written in octal.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Mode(pub u16);

pub(super) fn is_account(name: &str) -> bool {
    name.len() <= 32
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl TryFrom<String> for Owner {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (user, group) = text.split_once(':').map_or((text.as_str(), None), |(user, group)| (user, Some(group)));
        match group.into_iter().chain([user]).all(|part| is_account(part) || part.parse::<u32>().is_ok()) {
            true => Ok(Owner { user: user.to_owned(), group: group.map(str::to_owned) }),
            false => Err(format!("`{text}` is not an owner; write it like `1000:1000` or `pi:video`")),
        }
    }
}

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bits = u16::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|bits| *bits <= 0o7777);
        bits.map(Mode).ok_or_else(|| format!("`{text}` is not a mode; write it in octal, like `0644`"))
    }
}

impl ImageEntry {
    pub(super) fn check(entry: &At<Self>, errors: &mut Vec<Error>) {
        let actions: [(&str, bool, &[&str]); 7] = [
            ("from", entry.from.is_some(), &["to", "unpack", "owner", "mode"]),
            ("text", entry.text.is_some(), &["to", "owner", "mode"]),
            ("link", entry.link.is_some(), &["to", "owner"]),
            ("folder", entry.folder.is_some(), &["owner", "mode"]),
            ("packages", entry.packages.is_some(), &[]),
            ("remove", entry.remove.is_some(), &[]),
            ("edit", entry.edit.is_some(), &["replace", "append", "owner", "mode"]),
        ];
        let given: Vec<_> = actions.iter().filter(|(_, given, _)| *given).collect();
        let [(action, _, takes)] = given[..] else {
            let all = text::list(actions.map(|(action, ..)| format!("`{action}`")));
            return errors.push(entry.error("an entry does exactly one thing").help(format!("give it one of {all}")));
        };
        let options = [
            ("to", entry.to.is_some()),
            ("unpack", entry.unpack),
            ("owner", entry.owner.is_some()),
            ("mode", entry.mode.is_some()),
            ("replace", !entry.replace.is_empty()),
            ("append", !entry.append.is_empty()),
        ];
        for (option, _) in options.iter().filter(|(option, given)| *given && !takes.contains(option)) {
            errors.push(entry.error(format!("`{option}` does not go with `{action}`")).help("remove it"));
        }
        if takes.contains(&"to") && entry.to.is_none() {
            errors.push(entry.error(format!("`{action}` needs `to`")).help("add the path inside the partition"));
        }
        if entry.edit.is_some() && options.iter().all(|(_, given)| !given) {
            errors.push(entry.error("this edit changes nothing").help("add `replace`, `append`, `owner` or `mode`"));
        }
        for path in [&entry.to, &entry.folder, &entry.remove, &entry.edit].into_iter().flatten() {
            if !path.starts_with('/') || path.split('/').any(|part| part == "..") {
                let error = path.error(format!("`{}` is not a path inside the partition", path.value));
                errors.push(error.help("start it with `/`, and leave out `..`"));
            }
        }
        if let Some(link) = entry.link.as_ref().filter(|link| link.is_empty()) {
            errors.push(link.error("this link has no target").help("write the path that it points to"));
        }
    }
}

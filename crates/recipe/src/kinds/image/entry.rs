//! One item of a partition's `files`: something to add, edit or remove.
//!
//! All actions share one struct, so that `check` can say which key does not go with which.

use crate::{At, Pattern, Text};
use boardrig_core::{Error, text};
use schemars::JsonSchema;
use serde::Deserialize;

/// One change to a partition's files.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ImageEntry {
    /// Copies a file or a folder to `to`, owned by 0:0 and with mode 0644 or 0755. Links stay links, and names must be
    /// UTF-8. With `unpack`, it is a tar archive: plain, gzip, xz, zstd or bzip2.
    pub from: Option<Text>,
    /// Writes a file with this content at `to`. If it holds a secret, its mode is 0600 by default.
    pub text: Option<String>,
    /// Makes a symbolic link to this target at `to`.
    pub link: Option<Text>,
    /// Makes a folder at this path.
    pub folder: Option<Text>,
    /// Installs a `.deb` file, a folder of them, or a `debian` source. An edited configuration file stays, and an
    /// upgrade that would break an installed package or replace a held one is an error. dpkg's database must be on the
    /// same partition.
    pub packages: Option<Text>,
    /// Runs this shell script inside the partition, as its root user and without a network. Its environment has `PATH`,
    /// `HOME`, `SOURCE_DATE_EPOCH`, the C locale and the image's secrets. It can use ids up to 65535, capabilities and
    /// ACLs, but cannot make a device, or set SELinux labels or file flags.
    pub run: Option<Text>,
    /// Removes this path, which may hold wildcards. It is an error if nothing matches.
    pub remove: Option<Text>,
    /// Changes this text file with `replace` and `append`, and keeps its line endings.
    pub edit: Option<Text>,
    /// An absolute path in the partition, for `from`, `text` and `link`. A copied file goes into it if it is a folder
    /// or ends in `/`.
    pub to: Option<Text>,
    /// Unpacks the tar archive in `from`, with its owners, modes, times, hard links, devices, xattrs, ACLs and holes.
    /// Of `packages`, takes only the files and runs no scripts.
    pub unpack: bool,
    /// `USER:GROUP`, each a number or a name in the image.
    pub owner: Option<At<Owner>>,
    /// Permission bits in octal, such as `0644`.
    pub mode: Option<Mode>,
    /// Replacements to make in the file of `edit`. One that matches nothing is an error.
    pub replace: Vec<Replacement>,
    /// Lines to add to the file of `edit`.
    pub append: Vec<String>,
}

/// A search and replace in a text file.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replacement {
    /// What to replace. `^` and `$` match at each line.
    pub regex: At<Pattern>,
    /// What to put in its place.
    pub with: String,
}

/// `USER:GROUP`, each a number or a name in the image. A user alone brings their own group.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Owner {
    pub user: String,
    pub group: Option<String>,
}

/// Permission bits, written in octal.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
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
        if !group.into_iter().chain([user]).all(|part| is_account(part) || part.parse::<u32>().is_ok()) {
            return Err(format!("`{text}` is not an owner; write it like `1000:1000` or `pi:video`"));
        }
        Ok(Owner { user: user.to_owned(), group: group.map(str::to_owned) })
    }
}

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bits = u16::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|bits| *bits <= 0o7777);
        bits.map(Mode).ok_or_else(|| format!("`{text}` is not a mode; write it in octal, like `0644`"))
    }
}

impl At<ImageEntry> {
    pub(super) fn check(&self, errors: &mut Vec<Error>) {
        let actions: [(&str, bool, &[&str]); 8] = [
            ("from", self.from.is_some(), &["to", "unpack", "owner", "mode"]),
            ("text", self.text.is_some(), &["to", "owner", "mode"]),
            ("link", self.link.is_some(), &["to", "owner"]),
            ("folder", self.folder.is_some(), &["owner", "mode"]),
            ("packages", self.packages.is_some(), &["unpack"]),
            ("run", self.run.is_some(), &[]),
            ("remove", self.remove.is_some(), &[]),
            ("edit", self.edit.is_some(), &["replace", "append", "owner", "mode"]),
        ];
        let given: Vec<_> = actions.iter().filter(|(_, given, _)| *given).collect();
        let [(action, _, takes)] = given[..] else {
            let all = text::list(actions.map(|(action, ..)| format!("`{action}`")));
            return errors.push(self.error("an entry does exactly one thing").help(format!("give it one of {all}")));
        };
        let options = [
            ("to", self.to.is_some()),
            ("unpack", self.unpack),
            ("owner", self.owner.is_some()),
            ("mode", self.mode.is_some()),
            ("replace", !self.replace.is_empty()),
            ("append", !self.append.is_empty()),
        ];
        for (option, _) in options.iter().filter(|(option, given)| *given && !takes.contains(option)) {
            errors.push(self.error(format!("`{option}` does not go with `{action}`")).help("remove it"));
        }
        if takes.contains(&"to") && self.to.is_none() {
            errors.push(self.error(format!("`{action}` needs `to`")).help("add the path inside the partition"));
        }
        if self.edit.is_some() && options.iter().all(|(_, given)| !given) {
            errors.push(self.error("this edit changes nothing").help("add `replace`, `append`, `owner` or `mode`"));
        }
        for path in [&self.to, &self.folder, &self.remove, &self.edit].into_iter().flatten() {
            if !path.starts_with('/') || path.split('/').any(|part| part == "..") {
                errors.push(path.is_not("a path inside the partition").help("start it with `/`, and leave out `..`"));
            }
        }
        if let Some(link) = self.link.as_ref().filter(|link| link.is_empty()) {
            errors.push(link.error("this link has no target").help("write the path that it points to"));
        }
    }
}

//! Reads the configuration that a root's sshd starts with, so that keys go where it looks for them.

use super::writable::check_not_hidden;
use crate::accounts;
use crate::tree::{OwnerIds, Tree, join};
use boardrig_core::{Error, Result};
use std::path::Path;

const USUAL_FILE: &str = ".ssh/authorized_keys";
/// As in sshd.
const MAX_INCLUDE_DEPTH: usize = 16;

/// One line of the configuration.
struct Setting {
    /// In lower case.
    keyword: String,
    values: Vec<String>,
    /// The words of the `Match` line that it stands under.
    condition: Vec<String>,
}

/// The settings, in the order in which sshd reads them.
pub struct Config(Vec<Setting>);

impl Config {
    /// From the file that `/etc/default/ssh` names with `-f`, or else the usual one.
    pub fn read(tree: &Tree) -> Result<Config> {
        let defaults = String::from_utf8_lossy(&tree.bytes_or_empty("/etc/default/ssh")?).into_owned();
        let mut options = defaults.lines().filter_map(|line| line.trim().strip_prefix("SSHD_OPTS="));
        let options = options.next_back().unwrap_or_default().split([' ', '"', '\'']);
        let stated = options.skip_while(|word| *word != "-f").nth(1);
        let mut paths =
            stated.into_iter().chain(["/etc/ssh/sshd_config", "/etc/sshd_config", "/usr/local/etc/sshd_config"]);
        let mut config = Config(Vec::new());
        if let Some(path) = paths.find(|path| tree.content(path).is_some()) {
            config.add_file(tree, path, Vec::new(), 0)?;
        }
        Ok(config)
    }

    fn add_file(&mut self, tree: &Tree, path: &str, mut condition: Vec<String>, depth: usize) -> Result<()> {
        if depth > MAX_INCLUDE_DEPTH {
            return Err(Error::usage(format!("{path} includes itself")).help("correct its `Include` lines"));
        }
        for line in String::from_utf8_lossy(&tree.bytes_or_empty(path)?).lines() {
            let Some((keyword, rest)) = line.trim().split_once([' ', '\t', '=']) else { continue };
            let keyword = keyword.to_ascii_lowercase();
            let values = words(rest.trim_start_matches([' ', '\t', '=']));
            if keyword == "match" {
                condition = values;
            } else if keyword == "include" {
                for pattern in values {
                    for included in tree.matching(&from_folder("/etc/ssh", &pattern))? {
                        self.add_file(tree, &included, condition.clone(), depth + 1)?;
                    }
                }
            } else {
                self.0.push(Setting { keyword, values, condition: condition.clone() });
            }
        }
        Ok(())
    }

    /// Whether a `HostKey` line names this file.
    pub fn has_host_key(&self, path: &str) -> bool {
        let keys = self.0.iter().filter(|setting| setting.keyword == "hostkey");
        keys.flat_map(|setting| &setting.values).any(|value| from_folder("/etc/ssh", value) == path)
    }

    /// The files that a user's keys are read from. The first line counts, and one under `Match` before any other.
    fn authorized_keys_files(&self, user: &str, home: &str, uid: &str) -> Vec<String> {
        let mut lines = self.0.iter().filter(|setting| setting.keyword == "authorizedkeysfile");
        let matched = lines.clone().find(|setting| is_for(&setting.condition, user));
        let Some(setting) = matched.or(lines.find(|setting| setting.condition.is_empty())) else {
            return vec![join(home, USUAL_FILE)];
        };
        let mut paths = Vec::new();
        for value in setting.values.iter().filter(|value| !value.eq_ignore_ascii_case("none")) {
            let pieces = value.strip_prefix("~/").unwrap_or(value).split("%%");
            let filled = pieces.map(|piece| piece.replace("%u", user).replace("%U", uid).replace("%h", home));
            paths.push(from_folder(home, &Vec::from_iter(filled).join("%")));
        }
        paths
    }
}

/// The words up to a comment. Quotes keep one together.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for (index, piece) in text.split('"').enumerate() {
        if index % 2 == 1 {
            words.push(piece);
        } else {
            words.extend(piece.split_whitespace());
        }
    }
    words.into_iter().take_while(|word| !word.starts_with('#')).map(String::from).collect()
}

fn from_folder(folder: &str, path: &str) -> String {
    if path.starts_with('/') { path.to_owned() } else { join(folder, path) }
}

/// Whether a `Match` line takes in a user by name alone.
fn is_for(condition: &[String], user: &str) -> bool {
    let fits = |pattern: &str| globset::Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(user));
    match condition {
        [word] => word.eq_ignore_ascii_case("all"),
        [word, list] if word.eq_ignore_ascii_case("user") => {
            list.split(',').any(fits) && !list.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
        }
        _ => false,
    }
}

/// Whether the root has a program of this name.
pub fn has_program(tree: &Tree, name: &str) -> bool {
    let folders = ["/usr/sbin", "/usr/bin", "/sbin", "/bin", "/usr/local/sbin", "/usr/local/bin"];
    folders.iter().any(|folder| tree.entry(&format!("{folder}/{name}")).is_some())
}

/// Adds a user's keys to a file that the server reads and the board sees: the usual one, if that is among them.
pub fn authorize(tree: &mut Tree, user: &str, keys: &[String]) -> Result<()> {
    let (home, owner) = accounts::home_of(tree, user)?;
    let usual = join(&home, USUAL_FILE);
    let mut paths = vec![usual.clone()];
    if has_program(tree, "sshd") || !has_program(tree, "dropbear") {
        paths = Config::read(tree)?.authorized_keys_files(user, &home, &owner.uid.to_string());
    }
    paths.sort_by_key(|path| *path != usual);
    let Some(path) = paths.iter().find(|path| check_not_hidden(tree, path).is_ok()).or(paths.first()) else {
        let error = Error::usage(format!("sshd reads no keys for `{user}`: its `AuthorizedKeysFile` is `none`"));
        return Err(error.help("name a file there in the image's sshd_config"));
    };
    check_not_hidden(tree, path)?;
    if *path == usual {
        return accounts::authorize_keys(tree, &home, owner, keys);
    }
    append(tree, path, Path::new(path).starts_with(&home).then_some(owner), keys)
}

/// sshd reads the file as the user. So a new one is its `owner`'s, or else root's and open to all.
fn append(tree: &mut Tree, path: &str, owner: Option<OwnerIds>, keys: &[String]) -> Result<()> {
    let ancestors = Path::new(path).ancestors().filter_map(Path::to_str);
    let missing = Vec::from_iter(ancestors.filter(|path| tree.find(path).is_none()));
    let old = tree.text_or_empty(path)?;
    let lines: indexmap::IndexSet<&str> = old.lines().chain(keys.iter().map(String::as_str)).collect();
    tree.write(path, lines.iter().map(|line| format!("{line}\n")).collect::<String>(), 0o644)?;
    for made in missing {
        if let (Some(owner), Some(id)) = (owner, tree.find(made)) {
            tree.set_access(id, owner, if made == path { 0o600 } else { 0o700 });
        }
    }
    Ok(())
}

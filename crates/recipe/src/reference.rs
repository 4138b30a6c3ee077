//! Names of recipes, cells and tasks: `[KIND/]NAME[[axis=value,…]][:FILE]`.
//!
//! [`Reference::parse`] reads one and [`task_id`] writes one, so every task's id is also a valid target. Axis values are
//! percent-encoded only where they would be misread.

use super::Kind;
use boardrig_core::{Digest, Error, Result, text};
use percent_encoding::{percent_decode_str, percent_encode_byte};
use std::collections::BTreeMap;

/// The values that pick one cell of a matrix, sorted by axis.
pub type Axes = BTreeMap<String, String>;

/// A target or an input that names a recipe, some of its cells, and perhaps one output.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub kind: Option<Kind>,
    pub name: String,
    pub axes: Axes,
    pub file: Option<String>,
}

impl Reference {
    /// Checks only the syntax: the recipe need not exist.
    pub fn parse(written: &str) -> Result<Self> {
        let (head, mut rest) = written.split_at(written.find(['[', ':']).unwrap_or(written.len()));
        let (kind, name) = match head.split_once('/') {
            Some((kind, name)) => (Some(Kind::named(kind).ok_or_else(|| unknown_kind(written, kind, name))?), name),
            None => (None, head),
        };
        if !is_name(name) {
            return Err(malformed(written, "it does not start with a name"));
        }
        let mut axes = Axes::new();
        if let Some(inside) = rest.strip_prefix('[') {
            let (pairs, after) = inside.split_once(']').ok_or_else(|| malformed(written, "`[` is not closed"))?;
            for pair in pairs.split(',').filter(|pair| !pair.trim().is_empty()) {
                let (axis, value) =
                    pair.split_once('=').ok_or_else(|| malformed(written, &format!("`{pair}` has no `=`")))?;
                let value = percent_decode_str(value.trim()).decode_utf8_lossy().into_owned();
                if axes.insert(axis.trim().to_owned(), value).is_some() {
                    return Err(malformed(written, &format!("it sets `{}` twice", axis.trim())));
                }
            }
            rest = after;
        }
        let file = match rest.strip_prefix(':') {
            Some(file) => {
                Some(inner_path(file).ok_or_else(|| malformed(written, "`:` must be followed by one of its outputs"))?)
            }
            None if rest.is_empty() => None,
            None => return Err(malformed(written, "only `:FILE` can follow `]`")),
        };
        Ok(Reference { kind, name: name.to_owned(), axes, file })
    }
}

fn malformed(written: &str, why: &str) -> Error {
    Error::usage(format!("`{written}` is not a reference: {why}"))
        .help("write `[KIND/]NAME[[axis=value,…]][:FILE]`, or a path that starts with `./`")
}

fn unknown_kind(written: &str, kind: &str, name: &str) -> Error {
    let error = malformed(written, &format!("`{kind}` is not a kind"));
    match text::nearest(kind, Kind::ALL.iter().map(|kind| kind.name())) {
        Some(nearest) => error.help(format!("did you mean `{nearest}/{name}`, or the path `./{written}`?")),
        None => error.help(format!("if it is a path, write `./{written}`")),
    }
}

/// Recipe names become folder names and parts of references, so their alphabet is small.
pub fn is_name(name: &str) -> bool {
    name.len() <= 128
        && name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "._-+".contains(c))
}

/// A relative path that stays inside its folder, in its shortest spelling.
pub fn inner_path(path: &str) -> Option<String> {
    let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if path.starts_with('/') || parts.is_empty() || parts.contains(&"..") { None } else { Some(parts.join("/")) }
}

/// A task's id, which is also a valid target.
pub fn task_id(kind: Kind, name: &str, axes: &Axes) -> String {
    if axes.is_empty() {
        return [kind.name(), "/", name].concat();
    }
    format!("{}/{name}[{}]", kind.name(), encode_axes(axes, ""))
}

/// The name of a cell's folder.
pub fn cell_folder(axes: &Axes) -> String {
    file_name(encode_axes(axes, "/"))
}

/// Cuts a name to what a filesystem takes, keeping distinct names distinct.
pub fn file_name(name: String) -> String {
    if name.len() <= 200 {
        return name;
    }
    format!("{}~{}", &name[..name.floor_char_boundary(180)], Digest::of(&name).short())
}

/// `axis=value,…`, with `%XX` for what would be misread, and for the characters in `also`.
fn encode_axes(axes: &Axes, also: &str) -> String {
    let mut encoded = String::new();
    for (axis, value) in axes {
        let separator = if encoded.is_empty() { "" } else { "," };
        encoded.extend([separator, axis, "="]);
        for (at, c) in value.char_indices() {
            let end = at + c.len_utf8();
            let is_trimmed = c.is_whitespace() && (at == 0 || end == value.len());
            let next_two = value.as_bytes().get(end..end + 2);
            let is_like_escape = c == '%' && next_two.is_some_and(|next| next.iter().all(u8::is_ascii_hexdigit));
            if c.is_control() || c == ',' || c == ']' || also.contains(c) || is_like_escape || is_trimmed {
                encoded.extend(value[at..end].bytes().map(percent_encode_byte));
            } else {
                encoded.push(c);
            }
        }
    }
    encoded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_id_parses_back_to_its_cell() {
        let alphabet: Vec<char> = "a%41,[]=:/ \n'é".chars().collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut value = || (0..random.usize(..6)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let axes = Axes::from([("x".to_owned(), value()), ("y".to_owned(), value())]);
            let id = task_id(Kind::Step, "s", &axes);
            assert_eq!(Reference::parse(&id).unwrap().axes, axes, "{id}");
            assert!(!cell_folder(&axes).contains('/'));
        }
    }
}

//! Names of recipes, cells and tasks: `[KIND/]NAME[[axis=value,…]][:FILE]`.

use super::Kind;
use boardrig_core::{Digest, Error, Result, text};
use percent_encoding::percent_decode_str;
use std::collections::BTreeMap;

/// The values that pick one cell of a matrix, sorted by axis.
pub type Axes = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub kind: Option<Kind>,
    pub name: String,
    pub axes: Axes,
    pub file: Option<String>,
}

impl Reference {
    pub fn parse(written: &str) -> Result<Self> {
        let malformed = |why: &str| {
            Error::usage(format!("`{written}` is not a reference: {why}"))
                .help("write `[KIND/]NAME[[axis=value,…]][:FILE]`, or a path that starts with `./`")
        };
        let (head, mut rest) = written.split_at(written.find(['[', ':']).unwrap_or(written.len()));
        let (kind, name) = match head.split_once('/') {
            Some((kind, name)) => {
                let unknown = || {
                    let error = malformed(&format!("`{kind}` is not a kind"));
                    match text::nearest(kind, Kind::ALL.iter().map(|kind| kind.name())) {
                        Some(nearest) => {
                            error.help(format!("did you mean `{nearest}/{name}`, or the path `./{written}`?"))
                        }
                        None => error.help(format!("if it is a path, write `./{written}`")),
                    }
                };
                (Some(Kind::named(kind).ok_or_else(unknown)?), name)
            }
            None => (None, head),
        };
        if !is_name(name) {
            return Err(malformed("it does not start with a name"));
        }
        let mut axes = Axes::new();
        if let Some(inside) = rest.strip_prefix('[') {
            let (pairs, after) = inside.split_once(']').ok_or_else(|| malformed("`[` is not closed"))?;
            for pair in pairs.split(',').filter(|pair| !pair.trim().is_empty()) {
                let (axis, value) = pair.split_once('=').ok_or_else(|| malformed(&format!("`{pair}` has no `=`")))?;
                let value = percent_decode_str(value.trim()).decode_utf8_lossy().into_owned();
                if axes.insert(axis.trim().to_owned(), value).is_some() {
                    return Err(malformed(&format!("it sets `{}` twice", axis.trim())));
                }
            }
            rest = after;
        }
        let file = match rest.strip_prefix(':') {
            Some(file) => {
                Some(inner_path(file).ok_or_else(|| malformed("`:` must be followed by one of its outputs"))?)
            }
            None if rest.is_empty() => None,
            None => return Err(malformed("only `:FILE` can follow `]`")),
        };
        Ok(Reference { kind, name: name.to_owned(), axes, file })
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
    (!path.starts_with('/') && !parts.is_empty() && !parts.contains(&"..")).then(|| parts.join("/"))
}

/// A task's id, which is also a valid target.
pub fn task_id(kind: Kind, name: &str, axes: &Axes) -> String {
    match axes.is_empty() {
        true => format!("{}/{name}", kind.name()),
        false => format!("{}/{name}[{}]", kind.name(), spell(axes, "")),
    }
}

/// The name of a cell's folder.
pub fn cell_folder(axes: &Axes) -> String {
    file_name(spell(axes, "/"))
}

/// Cuts a name to what a filesystem takes, keeping distinct names distinct.
pub fn file_name(name: String) -> String {
    if name.len() <= 200 {
        return name;
    }
    format!("{}~{}", &name[..name.floor_char_boundary(180)], Digest::of(&name).short())
}

/// `axis=value,…`, with `%XX` for what would be misread, and for the characters in `also`.
fn spell(axes: &Axes, also: &str) -> String {
    let escape = |value: &str| -> String {
        let one = |(at, c): (usize, char)| {
            let hex_follows =
                || value.as_bytes().get(at + 1..at + 3).is_some_and(|next| next.iter().all(u8::is_ascii_hexdigit));
            let at_edge = at == 0 || at + c.len_utf8() == value.len();
            if c.is_control()
                || ",]".contains(c)
                || also.contains(c)
                || c == '%' && hex_follows()
                || c.is_whitespace() && at_edge
            {
                c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect()
            } else {
                c.to_string()
            }
        };
        value.char_indices().map(one).collect()
    };
    axes.iter().map(|(axis, value)| format!("{axis}={}", escape(value))).collect::<Vec<_>>().join(",")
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

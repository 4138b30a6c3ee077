//! Applies one item of a partition's `files` to its tree, unless it is one that runs a command.
//!
//! Entries apply in order, so a later one may replace, edit or remove what an earlier one added.

use super::content::Content;
use super::inputs::{Input, Inputs, read_checked};
use super::tree::{Id, Kind, Meta, Node, Origin, ROOT, Tree, join};
use super::{archive, secrets};
use boardrig_core::{Error, Result, text};
use boardrig_recipe::{ImageEntry, Text};
use boardrig_store::{Entry, Item};
use std::collections::BTreeMap;

/// Applies the entry with its `mode`, and returns the nodes to which its `owner` applies.
pub fn apply(entry: &ImageEntry, tree: &mut Tree, inputs: &mut Inputs) -> Result<Vec<Id>> {
    let ids = change(entry, tree, inputs)?;
    for id in &ids {
        let node = &mut tree.nodes[*id];
        // The mode of a folder's files would lock its folders.
        let takes_mode = matches!(node.kind, Kind::File(_)) || entry.from.is_none();
        if takes_mode && let Some(mode) = entry.mode {
            node.meta.mode = mode.0;
        }
        if entry.to.is_some() && !entry.unpack {
            tree.origins.insert(*id, Origin::Recipe);
        }
    }
    if entry.secret_names().next().is_some() {
        tree.secret.extend(&ids);
    }
    Ok(ids)
}

fn change(entry: &ImageEntry, tree: &mut Tree, inputs: &mut Inputs) -> Result<Vec<Id>> {
    let to = entry.to.as_ref().map_or("/", |to| to.as_str());
    let one = match entry {
        ImageEntry { from: Some(from), unpack: true, .. } => return unpack(from, to, tree, inputs),
        ImageEntry { from: Some(from), .. } => return copy(inputs.get(from)?, to, tree),
        ImageEntry { remove: Some(pattern), .. } => return remove(pattern, tree).map(|()| Vec::new()),
        ImageEntry { edit: Some(path), .. } => edit(path, entry, tree, inputs.request.secrets),
        ImageEntry { folder: Some(path), .. } => tree.folder(path),
        ImageEntry { link: Some(target), .. } => put_new(to, Node::link(target), tree),
        ImageEntry { text, .. } => {
            let text = text.as_deref().unwrap_or_default();
            let secret = secrets::fill(text, inputs.request.secrets).map(|filled| Node::file(filled, 0o600));
            put_new(to, secret.unwrap_or_else(|| Node::file(text, 0o644)), tree)
        }
    };
    Ok(vec![one?])
}

/// Refuses to replace a folder, so that a typo in `to` cannot drop one.
fn put_new(path: &str, node: Node, tree: &mut Tree) -> Result<Id> {
    if path.ends_with('/') || tree.entry(path).is_some_and(|id| tree.is_folder(id)) {
        let error = Error::failed(format!("{path} is a folder"));
        return Err(error.help("add a name to the path, or take the folder out with an earlier `remove` entry"));
    }
    tree.put(path, node)
}

fn unpack(from: &Text, to: &str, tree: &mut Tree, inputs: &mut Inputs) -> Result<Vec<Id>> {
    inputs.ctx.status(format!("unpacking {}", from.value));
    let members = read_checked(inputs.file(from)?, &inputs.ctx.cancel, |archive| archive::members(archive, inputs));
    let put = members.and_then(|members| members.into_iter().map(|member| member.put(tree, to)).collect());
    put.map_err(|error| error.during(format!("cannot unpack {}", from.value)))
}

/// Folders that exist already keep their owner and mode, since an input does not record those of its own.
fn copy(input: Input, to: &str, tree: &mut Tree) -> Result<Vec<Id>> {
    let first_new = tree.nodes.len();
    let mut ids = Vec::new();
    match input {
        Input::File(name, item) => {
            let into = to.ends_with('/') || tree.leads_to_folder(to);
            ids.push(put_new(&if into { join(to, name) } else { to.to_owned() }, node(item), tree)?);
        }
        Input::Folder(items) => {
            ids.push(tree.folder(to)?);
            for (path, item) in items {
                ids.push(tree.put(&join(to, path), node(item))?);
            }
        }
    }
    ids.retain(|id| *id >= first_new);
    Ok(ids)
}

fn node(item: &Item) -> Node {
    match (&item.entry, Content::of_item(item)) {
        (Entry::File { executable, .. }, Some(content)) => {
            Node { kind: Kind::File(content), meta: Meta::new(if *executable { 0o755 } else { 0o644 }) }
        }
        (Entry::Link { target }, _) => Node::link(target),
        _ => Node::folder(Meta::new(0o755)),
    }
}

/// Finding nothing is an error, since a typo would otherwise ship the file that was meant to go.
fn remove(pattern: &Text, tree: &mut Tree) -> Result<()> {
    let paths = if tree.entry(pattern).is_some() { vec![pattern.value.clone()] } else { tree.matching(pattern)? };
    if paths.is_empty() {
        return Err(missing(format!("there is no {} to remove", pattern.value), pattern, tree));
    }
    for path in paths {
        tree.remove(&path);
    }
    Ok(())
}

fn missing(message: String, path: &Text, tree: &Tree) -> Error {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    let beside = tree.children(tree.find(folder).unwrap_or(ROOT)).map(|(name, _)| name);
    let help = match text::nearest(name, beside).filter(|nearest| *nearest != name) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => "paths start at the partition's top, wherever the board mounts it".to_owned(),
    };
    Error::failed(message).at(&path.span).help(help)
}

fn edit(path: &Text, entry: &ImageEntry, tree: &mut Tree, secrets: &BTreeMap<String, String>) -> Result<Id> {
    let id = tree.find(path).ok_or_else(|| missing(format!("there is no {} to edit", path.value), path, tree))?;
    if entry.replace.is_empty() && entry.append.is_empty() {
        return Ok(id);
    }
    let original = tree.text(path)?.ok_or_else(|| Error::failed(format!("{} is not a file", path.value)))?;
    let ending = if original.contains("\r\n") { "\r\n" } else { "\n" };
    let (mark, body) = original.split_at(if original.starts_with('\u{feff}') { 3 } else { 0 });
    let mut lines: Vec<String> = body.lines().map(str::to_owned).collect();
    for replacement in &entry.replace {
        let regex = replacement.regex.regex()?;
        if !lines.iter().any(|line| regex.is_match(line)) {
            let error = Error::failed(format!("no line of {} matches `{}`", path.value, replacement.regex.text));
            return Err(error.at(&replacement.regex.span).help("correct the regex, or use `append`"));
        }
        // In a replacement, `$` would start the name of a group.
        let escaped = secrets.iter().map(|(name, value)| (name.clone(), value.replace('$', "$$"))).collect();
        let with = secrets::fill(&replacement.with, &escaped).unwrap_or(replacement.with.clone());
        lines = lines.iter().map(|line| regex.replace_all(line, &with).into_owned()).collect();
    }
    for line in entry.append.iter().map(|line| line.trim_end_matches('\n')) {
        lines.push(secrets::fill(line, secrets).unwrap_or(line.to_owned()));
    }
    let ends_line = body.ends_with('\n') || !entry.append.is_empty();
    let body = lines.join("\n") + if ends_line { "\n" } else { "" };
    tree.write(path, format!("{mark}{}", body.replace('\n', ending)), 0o644)
}

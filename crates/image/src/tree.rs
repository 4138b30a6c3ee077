//! A filesystem in memory: names and metadata, with file contents by reference.
//!
//! Owners, devices and xattrs live here and never on the host, which is why no step needs root. Links are followed as
//! the board would follow them, so `/lib/modules` lands in `/usr/lib/modules`, and no path can leave the tree.

use super::content::Content;
pub use super::meta::{Meta, OwnerIds};
use boardrig_core::{Error, Result};
use mkext4::SpecialKind;
use std::collections::{BTreeMap, HashMap, HashSet};

/// A node's index. Hard links are several names for one.
pub type Id = usize;
/// The top folder.
pub const ROOT: Id = 0;
const PATH_MAX: usize = 4095;

/// A name on a path, and its node.
type Step<'a> = (&'a str, Id);

/// A node's type, with its content.
#[derive(Clone)]
pub enum Kind {
    /// Names and nodes, by the name in the form that the filesystem compares.
    Folder(BTreeMap<String, (String, Id)>),
    File(Content),
    Link(String),
    Special(SpecialKind),
}

/// An inode: a file, folder, link or device, apart from its names.
#[derive(Clone)]
pub struct Node {
    pub kind: Kind,
    pub meta: Meta,
}

impl Node {
    /// An empty folder.
    pub fn folder(meta: Meta) -> Node {
        Node { kind: Kind::Folder(BTreeMap::new()), meta }
    }

    /// A symbolic link.
    pub fn link(target: &str) -> Node {
        Node { kind: Kind::Link(target.to_owned()), meta: Meta::new(0o777) }
    }

    /// A regular file whose bytes are kept in memory.
    pub fn file(bytes: impl AsRef<[u8]>, mode: u16) -> Node {
        Node { kind: Kind::File(Content::of_bytes(bytes)), meta: Meta::new(mode) }
    }
}

/// The nodes of one filesystem. One that has lost its last name stays in `nodes`, but no walk reaches it.
#[derive(Clone)]
pub struct Tree {
    pub nodes: Vec<Node>,
    /// Where nodes came from, unless from a base or an archive.
    pub origins: HashMap<Id, Origin>,
    /// The nodes that hold a secret, or may.
    pub secret: HashSet<Id>,
    ignores_case: bool,
    /// The first node of the recipe entry that is being added.
    layer: Id,
}

/// What made a node.
#[derive(Clone, Copy)]
pub enum Origin {
    /// An entry that copies or writes it.
    Recipe,
    /// A command in the root. `before` is what was at its path until commands changed that.
    Command { before: Option<Id> },
}

/// One name in the tree.
pub struct Visit<'a> {
    pub path: String,
    pub name: &'a str,
    pub parent: Id,
    pub id: Id,
}

impl Tree {
    /// A tree with only its top folder. FAT `ignores_case` in names.
    pub fn new(ignores_case: bool) -> Tree {
        let nodes = vec![Node::folder(Meta::new(0o755))];
        Tree { nodes, origins: HashMap::new(), secret: HashSet::new(), ignores_case, layer: 0 }
    }

    /// From here on, a name may replace an earlier one that differs from it only in case.
    pub fn start_layer(&mut self) {
        self.layer = self.nodes.len();
    }

    fn key(&self, name: &str) -> String {
        if self.ignores_case { name.to_lowercase() } else { name.to_owned() }
    }

    /// Whether the node itself is a folder, and not a link to one.
    pub fn is_folder(&self, id: Id) -> bool {
        matches!(self.nodes[id].kind, Kind::Folder(_))
    }

    /// Whether an entry copied or wrote the node, whatever commands did to it afterwards.
    pub fn is_from_recipe(&self, id: Id) -> bool {
        match self.origins.get(&id) {
            Some(Origin::Command { before }) => before.is_some_and(|before| self.is_from_recipe(before)),
            origin => origin.is_some(),
        }
    }

    /// Whether a command made or changed the node.
    pub fn is_from_command(&self, id: Id) -> bool {
        matches!(self.origins.get(&id), Some(Origin::Command { .. }))
    }

    /// Whether a command has changed anything.
    pub fn has_run_commands(&self) -> bool {
        self.origins.keys().any(|id| self.is_from_command(*id))
    }

    /// Whether a path leads to a folder, through every link.
    pub fn leads_to_folder(&self, path: &str) -> bool {
        self.find(path).is_some_and(|id| self.is_folder(id))
    }

    /// A folder's names and nodes, sorted. Any other node has none.
    pub fn children(&self, folder: Id) -> impl DoubleEndedIterator<Item = (&str, Id)> {
        let children = if let Kind::Folder(children) = &self.nodes[folder].kind { Some(children) } else { None };
        children.into_iter().flat_map(|children| children.values()).map(|(name, id)| (name.as_str(), *id))
    }

    /// What has this name in a folder.
    pub fn child(&self, folder: Id, name: &str) -> Option<Id> {
        let Kind::Folder(children) = &self.nodes[folder].kind else { return None };
        children.get(&self.key(name)).map(|(_, id)| *id)
    }

    /// The last node on a path that exists, and the names that are missing below it. Nothing, if links form a loop.
    fn descend(&self, path: &str) -> Option<(Id, Vec<String>)> {
        let (behind, missing) = self.trace(path)?;
        Some((behind.last().map_or(ROOT, |(_, id)| *id), missing))
    }

    /// The path without links to what a path leads to.
    pub fn real_path(&self, path: &str) -> Option<String> {
        let (behind, _) = self.trace(path).filter(|(_, missing)| missing.is_empty())?;
        Some(behind.iter().map(|(name, _)| format!("/{name}")).collect())
    }

    /// The names and nodes that a path leads through, and the names that are missing below them.
    fn trace<'a>(&'a self, path: &'a str) -> Option<(Vec<Step<'a>>, Vec<String>)> {
        let mut ahead: Vec<&str> = path.rsplit('/').collect();
        let mut behind: Vec<Step> = Vec::new();
        let mut missing = Vec::new();
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            let here = behind.last().map_or(ROOT, |(_, id)| *id);
            match (name, self.child(here, name)) {
                ("" | ".", _) => {}
                ("..", _) if missing.is_empty() => drop(behind.pop()),
                ("..", _) => drop(missing.pop()),
                (_, Some(id)) if missing.is_empty() => match &self.nodes[id].kind {
                    Kind::Link(_) if links == 40 => return None,
                    Kind::Link(target) => {
                        links += 1;
                        if target.starts_with('/') {
                            behind.clear();
                        }
                        ahead.extend(target.rsplit('/'));
                    }
                    _ => behind.push((name, id)),
                },
                _ => missing.push(name.to_owned()),
            }
        }
        Some((behind, missing))
    }

    /// What a path leads to, through every link.
    pub fn find(&self, path: &str) -> Option<Id> {
        self.descend(path).filter(|(_, missing)| missing.is_empty()).map(|(id, _)| id)
    }

    /// What is at a path, which may be a link.
    pub fn entry(&self, path: &str) -> Option<Id> {
        let (folder, name) = split(path);
        self.child(self.find(folder)?, name)
    }

    /// The content of the regular file that a path leads to.
    pub fn content(&self, path: &str) -> Option<&Content> {
        if let Kind::File(content) = &self.nodes[self.find(path)?].kind { Some(content) } else { None }
    }

    /// The bytes of the file that a path leads to, or none if there is no such file.
    pub fn bytes_or_empty(&self, path: &str) -> Result<Vec<u8>> {
        self.content(path).map_or(Ok(Vec::new()), Content::bytes)
    }

    /// Like `text`, where a missing file counts as an empty one.
    pub fn text_or_empty(&self, path: &str) -> Result<String> {
        Ok(self.text(path)?.unwrap_or_default())
    }

    /// The text of the regular file that a path leads to, if there is one.
    pub fn text(&self, path: &str) -> Result<Option<String>> {
        let Some(content) = self.content(path) else { return Ok(None) };
        String::from_utf8(content.bytes()?).map(Some).map_err(|_| Error::failed(format!("{path} is not UTF-8 text")))
    }

    /// The folder at a path, made with its parents if it is missing.
    pub fn folder(&mut self, path: &str) -> Result<Id> {
        let Some((mut id, missing)) = self.descend(path) else {
            return Err(Error::failed(format!("the links on the way to {path} form a loop")));
        };
        if !self.is_folder(id) {
            let error = Error::failed(format!("{path} cannot be a folder, because a file is in the way"));
            return Err(error.help("take the file out with an earlier `remove` entry"));
        }
        for name in missing {
            id = self.add(id, &name, Node::folder(Meta::new(0o755)))?;
        }
        Ok(id)
    }

    /// Puts a node at a path, in place of what was there. A folder joins an existing one, or the one that a link there
    /// leads to, and leaves its metadata alone.
    pub fn put(&mut self, path: &str, node: Node) -> Result<Id> {
        if matches!(node.kind, Kind::Folder(_)) && self.leads_to_folder(path) {
            return self.folder(path);
        }
        self.nodes.push(node);
        self.hard_link(path, self.nodes.len() - 1)
    }

    /// Gives a node the name `path`, and makes the folders on the way.
    pub fn hard_link(&mut self, path: &str, id: Id) -> Result<Id> {
        if path.len() > PATH_MAX {
            let start = &path[..path.floor_char_boundary(80)];
            return Err(Error::failed(format!("the path {start}… is longer than {PATH_MAX} bytes")));
        }
        if self.entry(path).is_some_and(|old| self.children(old).next().is_some()) {
            let error = Error::failed(format!("{path} is a folder with files in it, and would be replaced"));
            return Err(error.help("take the folder out with an earlier `remove` entry, if that is meant"));
        }
        let (folder, name) = split(path);
        let folder = self.folder(folder)?;
        self.attach(folder, name, id).map_err(|error| error.during(path))
    }

    /// Adds a new node to a folder.
    pub fn add(&mut self, folder: Id, name: &str, node: Node) -> Result<Id> {
        self.nodes.push(node);
        self.attach(folder, name, self.nodes.len() - 1)
    }

    /// Gives a node a name in a folder, in place of what had that name.
    pub fn attach(&mut self, folder: Id, name: &str, id: Id) -> Result<Id> {
        if matches!(name, "" | "." | "..") {
            return Err(Error::failed("only a folder can go here").help("end the path with the file's name"));
        }
        let key = self.key(name);
        let Kind::Folder(children) = &mut self.nodes[folder].kind else { unreachable!("callers pass a folder") };
        match children.insert(key, (name.to_owned(), id)) {
            Some((other, old)) if other != name && old >= self.layer => {
                Err(Error::failed(format!("FAT cannot tell `{name}` from `{other}`")).help("rename one of them"))
            }
            _ => Ok(id),
        }
    }

    /// Replaces a file's bytes and keeps its metadata, or makes the file with this mode.
    pub fn write(&mut self, path: &str, bytes: impl AsRef<[u8]>, mode: u16) -> Result<Id> {
        let (Some(id), Some(_)) = (self.find(path), self.content(path)) else {
            return self.put(path, Node::file(bytes, mode));
        };
        self.nodes[id].kind = Kind::File(Content::of_bytes(bytes));
        Ok(id)
    }

    /// Sets a node's owner and mode.
    pub fn set_access(&mut self, id: Id, owner: OwnerIds, mode: u16) {
        self.nodes[id].meta.owner = owner;
        self.nodes[id].meta.mode = mode;
    }

    /// Removes a name, with all below it. A link is not followed, and a missing name is no error.
    pub fn remove(&mut self, path: &str) {
        let (folder, name) = split(path);
        let key = self.key(name);
        if let Some(Kind::Folder(children)) = self.find(folder).map(|id| &mut self.nodes[id].kind) {
            children.remove(&key);
        }
    }

    /// The paths that match a pattern with shell wildcards.
    pub fn matching(&self, pattern: &str) -> Result<Vec<String>> {
        let mut paths = vec![String::new()];
        for part in pattern.split('/').filter(|part| !matches!(*part, "" | ".")) {
            let glob = globset::GlobBuilder::new(part).case_insensitive(self.ignores_case).build();
            let glob = glob.map_err(|cause| Error::failed(cause.to_string()))?.compile_matcher();
            for path in std::mem::take(&mut paths) {
                let names = self.find(&path).into_iter().flat_map(|id| self.children(id)).map(|(name, _)| name);
                paths.extend(names.filter(|name| glob.is_match(name)).map(|name| format!("{path}/{name}")));
            }
        }
        paths.retain(|path| !path.is_empty());
        Ok(paths)
    }

    /// Every name below a folder, sorted, with a folder ahead of its content. Links are not followed.
    pub fn walk(&self, top: Id) -> Vec<Visit<'_>> {
        let mut ahead = vec![Visit { path: String::new(), name: "", parent: top, id: top }];
        let mut visits = Vec::new();
        while let Some(visit) = ahead.pop() {
            for (name, id) in self.children(visit.id).rev() {
                ahead.push(Visit { path: format!("{}/{name}", visit.path), name, parent: visit.id, id });
            }
            visits.push(visit);
        }
        visits.split_off(1)
    }
}

fn split(path: &str) -> (&str, &str) {
    let path = path.trim_end_matches('/');
    path.rsplit_once('/').unwrap_or(("", path))
}

/// A path below a folder.
pub fn join(folder: &str, below: &str) -> String {
    format!("{}/{below}", folder.trim_end_matches('/'))
}

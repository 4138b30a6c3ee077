//! Finds a project's recipe files, applies `extends`, and gives each document its type.
//!
//! Loading goes on after an error, so that one pass reports them all. The project's documents are parsed and decoded
//! on all cores. One of the catalog's is read only when something names it.

use super::archived::{MovedPaths, moved_paths};
use super::decode::decode;
use super::{Body, Kind, Node, Project, Recipe, Settings, Text, catalog, is_name, settings, yaml};
use boardrig_core::{Context, Error, Result, SourceFile, parallel, text};
use std::collections::btree_map::{BTreeMap, Entry};
use std::path::{Path, PathBuf};

const MAX_FILE_SIZE: u64 = 16 << 20;
const MAX_EXTENDS: usize = 64;
/// The keys that every kind has.
pub(super) const COMMON_KEYS: [&str; 4] = ["kind", "name", "extends", "description"];

#[derive(Clone)]
pub(super) struct Document {
    kind: Kind,
    name: Text,
    node: Node,
}

pub(super) type Documents = BTreeMap<(Kind, String), Document>;

impl Project {
    /// The folder with `boardrig.yaml`: `start` or the nearest above it.
    pub fn find_root(start: &Path) -> Result<PathBuf> {
        let start = start.canonicalize().context(|| format!("cannot open {}", start.display()));
        let start = start.map_err(|error| error.with_class(boardrig_core::Class::Usage))?;
        let root = start.ancestors().find(|dir| dir.join(settings::FILE).symlink_metadata().is_ok());
        root.map(Path::to_owned).ok_or_else(|| {
            Error::usage(format!("there is no {} in {} or above it", settings::FILE, start.display()))
                .help("start a project with `boardrig init`, or name one with `-C DIR`")
        })
    }

    /// Loads all that can be loaded, and adds what is wrong to `errors`. Only unreadable settings give `None`.
    pub fn load(root: PathBuf, errors: &mut Vec<Error>) -> Option<Project> {
        let settings = read_settings(&root, errors).map_err(|error| errors.push(error)).ok()?;
        let files = recipe_files(&root, errors);
        let recipes = decode_all(&documents(&files, errors), errors);
        let mut project = Project::new(root, settings?, recipes);
        project.files = files;
        Some(project)
    }

    /// A project at `root` whose recipes a command has made: this YAML `text`, over those of the project at `base`.
    /// A board keeps the keys that `text` does not state. The result has none of that project's settings.
    pub fn made_up(root: PathBuf, base: Option<&Path>, text: String, errors: &mut Vec<Error>) -> Option<Project> {
        let mut own = base.map(|base| documents(&recipe_files(base, errors), errors)).unwrap_or_default();
        let file = SourceFile {
            name: "the command's recipes".to_owned(),
            dir: root.clone(),
            catalog: false,
            text,
            ..SourceFile::default()
        };
        for (key, mut document) in documents(&[file.keep()], errors) {
            if let Some(theirs) = own.get(&key).filter(|theirs| theirs.kind == Kind::Board) {
                document.node = document.node.over(&theirs.node);
            }
            own.insert(key, document);
        }
        let settings = Project::of_catalog(root.clone(), errors)?.settings;
        Some(Project::new(root, settings, decode_all(&own, errors)))
    }

    /// The catalog alone, for a command that needs no project.
    pub fn of_catalog(root: PathBuf, errors: &mut Vec<Error>) -> Option<Project> {
        let text = format!("format: {}", settings::FORMAT);
        let file = SourceFile {
            name: settings::FILE.to_owned(),
            dir: root.clone(),
            catalog: true,
            text,
            ..SourceFile::default()
        };
        let settings = decode(yaml::parse(file.keep(), errors).first()?, &[], errors)?;
        Some(Project::new(root, settings, Vec::new()))
    }
}

fn decode_all(own: &Documents, errors: &mut Vec<Error>) -> Vec<Recipe> {
    let decoded = parallel::map(&Vec::from_iter(own.values()), |document| {
        let mut errors = Vec::new();
        Ok((document.decode(own, &mut errors), errors))
    });
    let (recipes, found): (Vec<_>, Vec<_>) = decoded.expect("errors are collected, not returned").into_iter().unzip();
    errors.extend(found.into_iter().flatten());
    recipes
}

/// A recipe that is among `catalog::RECIPES`.
pub(super) fn catalog_recipe(kind: Kind, name: &str) -> Recipe {
    let document = catalog_document(&(kind, name.to_owned())).expect("the catalog has the recipes that it lists");
    document.decode(&Documents::new(), &mut Vec::new())
}

fn catalog_document(key: &(Kind, String)) -> Option<Document> {
    let part = catalog::RECIPES.get(key)?;
    identify(yaml::parse_part(part.file, part.range.clone(), &mut Vec::new()).pop()?).ok()
}

impl Document {
    pub(super) fn id(&self) -> String {
        format!("{}/{}", self.kind.name(), self.name.value)
    }

    /// The recipe that this document makes with its ancestors. `errors` holds only this recipe's.
    pub(super) fn decode(&self, own: &Documents, errors: &mut Vec<Error>) -> Recipe {
        let chain = ancestry(self, own).map_err(|error| errors.push(error)).unwrap_or_default();
        let node = chain.iter().rev().map(|document| document.node.clone()).reduce(|base, node| node.over(&base));
        let body = node.as_ref().and_then(|node| Body::decode(self.kind, node, &COMMON_KEYS, errors));
        // The catalog is checked as the repository's own project. Checking it here would unpack it in every command.
        if let Some(body) = &body
            && errors.is_empty()
            && !self.name.span.file.catalog
        {
            body.check(&self.name, errors);
        }
        let from_catalog = chain.iter().filter(|document| document.name.span.file.catalog);
        Recipe {
            kind: self.kind,
            name: self.name.clone(),
            node: node.unwrap_or_else(|| self.node.clone()),
            body,
            damaged: !errors.is_empty(),
            catalog: from_catalog.map(|document| (document.id(), document.node.clone())).collect(),
        }
    }
}

/// An `Err` is a format that this version cannot read; then the recipes are not looked at either.
fn read_settings(root: &Path, errors: &mut Vec<Error>) -> Result<Option<Settings>> {
    let file = read(root, &root.join(settings::FILE), &mut MovedPaths::new())?;
    let before = errors.len();
    let documents = yaml::parse(file, errors);
    let node = match &documents[..] {
        [node] => node,
        _ if errors.len() > before => return Ok(None),
        _ => {
            return Err(Error::usage(format!("{} must hold one document", file.name)).help("start it with `format: 1`"));
        }
    };
    if let Some(format) = node.get("format")
        && let Some(written) = format.text()
        && written.parse::<u32>().is_ok_and(|number| number != settings::FORMAT)
    {
        let message = format!("this boardrig reads project format {}, not {written}", settings::FORMAT);
        return Err(Error::usage(message).at(&format.span).help("upgrade boardrig"));
    }
    let settings: Option<Settings> = decode(node, &[], errors);
    if let Some(Settings { cache: None, cluster: Some(cluster), .. }) = &settings {
        errors.push(cluster.error("a cluster gets its files through the shared cache").help("add `cache`"));
    }
    Ok(settings)
}

fn read(root: &Path, path: &Path, moved: &mut MovedPaths) -> Result<&'static SourceFile> {
    let name = shown(root, path);
    let unreadable = |cause: std::io::Error| Error::usage(format!("cannot read {name}: {cause}"));
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_SIZE {
        let message = format!("{name} is not a plain file of at most {} MiB", MAX_FILE_SIZE >> 20);
        return Err(Error::usage(message).help("data belongs in a folder named `files`"));
    }
    let text = String::from_utf8(std::fs::read(path).map_err(unreadable)?)
        .map_err(|cause| Error::usage(format!("{name} is not UTF-8 text: {cause}")).help("save it as UTF-8"))?;
    let text = text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text);
    let moved = moved.remove(&name).unwrap_or_default();
    let dir = path.parent().unwrap_or(root).to_owned();
    Ok(SourceFile { name, dir, text, moved, ..SourceFile::default() }.keep())
}

fn walk(folder: &Path) -> impl Iterator<Item = Result<walkdir::DirEntry, walkdir::Error>> + use<> {
    let all = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    all.filter_entry(|entry| !catalog::is_skipped(&entry.file_name().to_string_lossy()))
}

pub(super) fn recipe_files(root: &Path, errors: &mut Vec<Error>) -> Vec<&'static SourceFile> {
    let mut files = Vec::new();
    let mut moved = moved_paths(root).map_err(|error| errors.push(error)).unwrap_or_default();
    for folder in catalog::folders().map(|folder| root.join(folder)) {
        if folder.symlink_metadata().is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound) {
            continue;
        }
        if folder.is_file() {
            let error = Error::usage(format!("{} is a file, and not a folder of recipes", shown(root, &folder)));
            errors.push(error.help("if it stands for a link, check the project out with git's `core.symlinks=true`"));
            continue;
        }
        for entry in walk(&folder) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() || !catalog::is_recipe_file(entry.path()) => {}
                Ok(entry) => files.extend(read(root, entry.path(), &mut moved).map_err(|error| errors.push(error))),
                Err(cause) => errors.extend(unsearchable(root, &cause)),
            }
        }
    }
    files
}

/// Why a place that may hold recipes cannot be searched. `None` for a place that holds none.
fn unsearchable(root: &Path, cause: &walkdir::Error) -> Option<Error> {
    let Some((path, target)) = cause.path().and_then(|path| Some((path, path.read_link().ok()?))) else {
        let reason = cause.io_error().map_or_else(|| cause.to_string(), ToString::to_string);
        let place = shown(root, cause.path().unwrap_or(root));
        let error = Error::usage(format!("cannot look for recipes in {place}: {reason}"));
        return Some(error.help("make it readable, or move it into a folder named `files`"));
    };
    // A broken link to data is reported by the recipe that names it.
    if catalog::is_skipped(&path.file_name().unwrap_or_default().to_string_lossy()) || is_named_like_data(path) {
        return None;
    }
    let message = format!("cannot follow the link {} to {}", shown(root, path), target.display());
    let help =
        "restore its target, perhaps with `git submodule update --init`; links to data belong in a `files` folder";
    Some(Error::usage(message).help(help))
}

/// `model.onnx`, but not what folders are called too: `lab`, `lab-1.2`, `lab.v2`, `lab.d` or `lab.git`.
fn is_named_like_data(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    let starts_with_letters = extension.bytes().take_while(u8::is_ascii_alphabetic).count() >= 2;
    starts_with_letters && extension != "git" && !catalog::is_recipe_file(path)
}

fn shown(root: &Path, path: &Path) -> String {
    path.strip_prefix(root).unwrap_or(path).display().to_string()
}

pub(super) fn documents(files: &[&'static SourceFile], errors: &mut Vec<Error>) -> Documents {
    let mut documents = Documents::new();
    for node in yaml::parse_all(files, errors) {
        if errors.len() > yaml::MAX_ERRORS {
            break;
        }
        let Ok(document) = identify(node).map_err(|error| errors.push(error)) else { continue };
        match documents.entry((document.kind, document.name.value.clone())) {
            Entry::Vacant(free) => _ = free.insert(document),
            Entry::Occupied(first) => {
                let error = document.name.error(format!("{} is defined twice", document.id()));
                errors.push(error.help(format!("the other is at {}; rename one", first.get().name.span)));
            }
        }
    }
    documents
}

/// The text of a key that every document must have.
fn required(node: &Node, key: &str) -> Result<Text> {
    if let Some(value) = node.get(key).filter(|value| !value.is_null())
        && let Some(text) = value.text()
    {
        return Ok(Text { value: text.to_owned(), span: value.span.clone() });
    }
    let error = Error::usage(format!("this document has no `{key}`"));
    let entries = node.entries().unwrap_or_default();
    for (other, _) in entries {
        if other.text().is_some_and(|other| other != key && text::nearest(other, [key]).is_some()) {
            return Err(error.at(&other.span).help(format!("did you mean `{key}`?")));
        }
    }
    let help = "a recipe is a map with `kind` and `name`; other YAML belongs in a folder named `files`";
    Err(error.at(entries.first().map_or(&node.span, |(first, _)| &first.span)).help(help))
}

fn identify(node: Node) -> Result<Document> {
    let kind = required(&node, "kind")?;
    let name = required(&node, "name")?;
    let kind = Kind::named(&kind).ok_or_else(|| {
        kind.error(format!("unknown kind `{}`", kind.value))
            .help(text::suggest(&kind, Kind::ALL.iter().map(|kind| kind.name())))
    })?;
    if !is_name(&name) {
        let help = "use up to 128 letters, digits, `.`, `_`, `-` and `+`, and start with a letter or digit";
        return Err(name.error(format!("`{}` cannot name a recipe", name.value)).help(help));
    }
    Ok(Document { kind, name, node })
}

/// The document, what it extends, what that extends, and so on.
fn ancestry(document: &Document, own: &Documents) -> Result<Vec<Document>> {
    let mut chain = vec![document.clone()];
    while let Some(last) = chain.last()
        && let Some(extends) = last.node.get("extends").filter(|extends| !extends.is_null())
    {
        let written = extends.text().ok_or_else(|| Error::usage("`extends` takes one name").at(&extends.span))?;
        let name =
            written.strip_prefix(document.kind.name()).and_then(|rest| rest.strip_prefix('/')).unwrap_or(written);
        let key = (document.kind, name.to_owned());
        let only_catalog = last.name.span.file.catalog || name == last.name.value;
        let own_parent = if only_catalog { None } else { own.get(&key).cloned() };
        let parent = own_parent.or_else(|| catalog_document(&key));
        let parent = parent.ok_or_else(|| no_parent(last, name, own).at(&extends.span))?;
        if let Some(start) = chain.iter().position(|earlier| earlier.name.span == parent.name.span) {
            let mut members = chain.split_off(start);
            // Every member reports the same cycle from the same place, so that it shows once.
            let first = (0..members.len()).min_by_key(|index| members[*index].id()).unwrap_or(0);
            members.rotate_left(first);
            let names: Vec<String> = members.iter().chain(&members[..1]).map(|member| member.id()).collect();
            let error = members[0].name.error(format!("`extends` goes in a cycle: {}", names.join(" → ")));
            return Err(error.help("remove one of the `extends`"));
        }
        if chain.len() == MAX_EXTENDS {
            return Err(document.name.error(format!("`extends` goes more than {MAX_EXTENDS} recipes deep")));
        }
        chain.push(parent);
    }
    Ok(chain)
}

fn no_parent(child: &Document, name: &str, own: &Documents) -> Error {
    let kind = child.kind.name();
    if name == child.name.value {
        return Error::usage(format!("{} extends itself, and the catalog has no such {kind}", child.id()))
            .help("name another recipe");
    }
    let known = own.keys().chain(catalog::RECIPES.keys());
    let others = known.filter(|(kind, other)| *kind == child.kind && *other != child.name.value);
    Error::usage(format!("there is no {kind} named `{name}` to extend"))
        .help(text::suggest(name, others.map(|(_, name)| name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_catalog_lists_the_recipes_that_parsing_it_finds_and_all_of_them_decode() {
        let mut errors = Vec::new();
        let parsed = documents(&catalog::recipe_files(), &mut errors);
        assert!(parsed.len() > 100);
        assert!(
            parsed.keys().eq(catalog::RECIPES.keys()),
            "write `kind: …` and `name: …` plainly, each on its own line"
        );
        for (key, whole) in &parsed {
            let alone = catalog_document(key).unwrap();
            assert_eq!(serde_json::json!(alone.node), serde_json::json!(whole.node));
            assert!(alone.decode(&Documents::new(), &mut errors).body.is_some());
        }
        assert!(errors.is_empty(), "{errors:?}");
    }
}

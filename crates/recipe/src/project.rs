//! A loaded project: its own recipes over the catalog's, and the rules by which a name finds one of them.

use super::{Body, Kind, Node, Settings, Text, catalog};
use boardrig_core::{Digest, Error, Result, Span, text};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The folder of a project that holds its store, results and logs.
pub const STATE_DIR: &str = ".boardrig";

/// A folder with a `boardrig.yaml`, its settings, and every recipe that it can name.
pub struct Project {
    pub root: PathBuf,
    pub settings: Settings,
    pub(super) recipes: BTreeMap<Kind, BTreeMap<String, Recipe>>,
}

/// One document of a project or of the catalog, with its type.
#[derive(Debug)]
pub struct Recipe {
    pub kind: Kind,
    pub name: Text,
    /// The document after `extends`.
    pub node: Node,
    /// `None` if errors, which are reported already, left nothing usable.
    pub body: Option<Body>,
    /// Whether part of the recipe was set aside because of an error.
    pub damaged: bool,
    /// The catalog documents that this recipe is or extends, by id.
    pub(super) catalog: Vec<(String, Node)>,
    /// Whether the catalog has a recipe of this kind and name.
    pub(super) in_catalog: bool,
}

impl Recipe {
    /// `KIND/NAME`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.kind.name(), self.name.value)
    }

    /// Whether the project, rather than the catalog, defines it.
    pub fn is_own(&self) -> bool {
        !self.name.span.file.catalog
    }

    /// The toolchain `host` and the board `local`, which are part of boardrig rather than pinned with the catalog.
    pub fn is_built_in(&self) -> bool {
        !self.is_own() && matches!((self.kind, self.name.as_str()), (Kind::Toolchain, "host") | (Kind::Board, "local"))
    }

    /// Its `description`, for listings and reports.
    pub fn description(&self) -> Option<&str> {
        self.node.get("description").and_then(Node::text).map(str::trim)
    }

    /// What the recipe says, whatever its layout, comments and description.
    pub fn content(&self) -> BTreeMap<&str, serde_json::Value> {
        content(&self.node)
    }

    /// The digest of each catalog recipe behind this one, files included. Comments and descriptions do not count.
    pub fn catalog_digests(&self) -> impl Iterator<Item = (String, Digest)> {
        self.catalog.iter().map(|(id, node)| {
            let texts = node.scalars().into_iter().filter_map(Node::text);
            let paths = texts.filter(|text| text.starts_with("./") || text.starts_with("../"));
            let files: BTreeMap<_, _> = paths.map(|path| (path, catalog::digests(&node.span.file.dir, path))).collect();
            (id.clone(), Digest::of_json(&(content(node), files)))
        })
    }
}

fn content(node: &Node) -> BTreeMap<&str, serde_json::Value> {
    let mut content = BTreeMap::new();
    for (key, value) in node.entries().unwrap_or_default() {
        if let Some(key) = key.text().filter(|key| !matches!(*key, "description" | "extends")) {
            let mut value = serde_json::json!(value);
            value.sort_all_objects();
            content.insert(key, value);
        }
    }
    content
}

impl Project {
    /// The project's `.boardrig` folder.
    pub fn state_dir(&self) -> PathBuf {
        self.root.join(STATE_DIR)
    }

    /// All recipes, by kind and then by name.
    pub fn recipes(&self) -> impl Iterator<Item = &Recipe> {
        self.recipes.values().flat_map(BTreeMap::values)
    }

    /// The recipes of one kind, by name.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Recipe> {
        self.recipes.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    /// The recipe of this kind and name.
    pub fn get(&self, kind: Kind, name: &str) -> Option<&Recipe> {
        self.recipes.get(&kind)?.get(name)
    }

    /// The recipe with an id such as `source/weights`.
    pub fn by_id(&self, id: &str) -> Option<&Recipe> {
        let (kind, name) = id.split_once('/')?;
        self.get(Kind::named(kind)?, name)
    }

    /// The recipe called `name` among `kinds`, for a reference written at `from` or on the command line.
    ///
    /// A name means what it means at home: a new catalog recipe never makes a project's reference ambiguous, nor the
    /// other way round.
    pub fn find(&self, name: &str, kinds: &[Kind], from: Option<&Span>) -> Result<&Recipe> {
        let from_catalog = from.is_some_and(|span| span.file.catalog);
        let mut found: Vec<&Recipe> = kinds.iter().filter_map(|kind| self.get(*kind, name)).collect();
        let at_home = |recipe: &&Recipe| if from_catalog { recipe.in_catalog } else { recipe.is_own() };
        if found.iter().any(at_home) {
            found.retain(at_home);
        }
        let error = match found[..] {
            [only] => return Ok(only),
            [] => self.missing(name, kinds),
            _ => Error::usage(format!("`{name}` names more than one recipe"))
                .help(format!("write one of: {}", text::list(found.iter().map(|recipe| recipe.id())))),
        };
        Err(from.into_iter().fold(error, Error::at))
    }

    fn missing(&self, name: &str, kinds: &[Kind]) -> Error {
        let kind_names: Vec<&str> = kinds.iter().map(|kind| kind.name()).collect();
        let what = if kinds.len() <= 2 { kind_names.join(" or ") } else { "recipe".to_owned() };
        let known = kinds.iter().flat_map(|kind| self.of_kind(*kind)).map(|recipe| recipe.name.as_str());
        let help = match Kind::ALL.iter().find_map(|kind| self.get(*kind, name)) {
            Some(other) => format!("`{name}` is a {}, which does not fit here", other.kind.name()),
            None => text::suggest(name, known),
        };
        Error::usage(format!("there is no {what} named `{name}`")).help(help)
    }
}

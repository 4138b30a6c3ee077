//! A loaded project: its own recipes over the catalog's, and the rules by which a name finds one of them.

use super::{Body, Kind, Node, Settings, Text, catalog, load};
use boardrig_core::{Digest, Error, Result, SourceFile, Span, text};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::OnceLock;

/// The folder of a project that holds its store, results and logs.
pub const STATE_DIR: &str = ".boardrig";

/// A folder with a `boardrig.yaml`, its settings, and every recipe that it can name.
pub struct Project {
    pub root: PathBuf,
    pub settings: Settings,
    /// Those that its own recipes were read from.
    pub(super) files: Vec<&'static SourceFile>,
    /// By kind, and then by name.
    slots: Vec<Slot>,
    /// The positions of the slots that have each name.
    by_name: HashMap<String, Vec<usize>>,
}

/// The place of one recipe. The catalog's are filled when they are first asked for.
struct Slot {
    kind: Kind,
    name: String,
    is_own: bool,
    recipe: OnceLock<Recipe>,
}

impl Slot {
    fn recipe(&self) -> &Recipe {
        self.recipe.get_or_init(|| load::catalog_recipe(self.kind, &self.name))
    }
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

    /// Whether the catalog has a recipe of its kind and name.
    pub fn has_catalog_name(&self) -> bool {
        catalog::RECIPES.contains_key(&(self.kind, self.name.value.clone()))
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

pub(super) fn content(node: &Node) -> BTreeMap<&str, serde_json::Value> {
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
    /// Lays the project's `own` recipes over the catalog's.
    pub(super) fn new(root: PathBuf, settings: Settings, own: Vec<Recipe>) -> Project {
        let mut slots = Vec::with_capacity(own.len() + catalog::RECIPES.len());
        for recipe in own {
            slots.push(Slot {
                kind: recipe.kind,
                name: recipe.name.value.clone(),
                is_own: true,
                recipe: recipe.into(),
            });
        }
        for (kind, name) in catalog::RECIPES.keys().cloned() {
            slots.push(Slot { kind, name, is_own: false, recipe: OnceLock::new() });
        }
        // The sort is stable, so of two with one name the project's comes first, and stays.
        slots.sort_by(|one, other| (one.kind, &one.name).cmp(&(other.kind, &other.name)));
        slots.dedup_by(|one, other| one.kind == other.kind && one.name == other.name);
        let mut by_name: HashMap<String, Vec<usize>> = HashMap::with_capacity(slots.len());
        for (position, slot) in slots.iter().enumerate() {
            by_name.entry(slot.name.clone()).or_default().push(position);
        }
        Project { root, settings, files: Vec::new(), slots, by_name }
    }

    /// The project's `.boardrig` folder.
    pub fn state_dir(&self) -> PathBuf {
        self.root.join(STATE_DIR)
    }

    /// All recipes, by kind and then by name.
    pub fn recipes(&self) -> impl Iterator<Item = &Recipe> {
        self.slots.iter().map(Slot::recipe)
    }

    /// Those that the project itself defines, in the same order.
    pub fn own_recipes(&self) -> impl Iterator<Item = &Recipe> {
        self.slots.iter().filter(|slot| slot.is_own).map(Slot::recipe)
    }

    /// The recipes of one kind, by name.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Recipe> {
        let from_first = &self.slots[self.slots.partition_point(|slot| slot.kind < kind)..];
        from_first.iter().take_while(move |slot| slot.kind == kind).map(Slot::recipe)
    }

    /// The recipes with this name, in the order of `kinds`.
    pub fn named(&self, name: &str, kinds: &[Kind]) -> impl Iterator<Item = &Recipe> {
        let positions = self.by_name.get(name).map_or(&[][..], Vec::as_slice);
        let slots = positions.iter().map(|position| &self.slots[*position]);
        kinds.iter().filter_map(move |kind| slots.clone().find(|slot| slot.kind == *kind)).map(Slot::recipe)
    }

    /// The recipe of this kind and name.
    pub fn get(&self, kind: Kind, name: &str) -> Option<&Recipe> {
        self.named(name, &[kind]).next()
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
        let mut found: Vec<&Recipe> = self.named(name, kinds).collect();
        let at_home = |recipe: &&Recipe| if from_catalog { recipe.has_catalog_name() } else { recipe.is_own() };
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
        let help = match self.named(name, Kind::ALL).next() {
            Some(other) => format!("`{name}` is a {}, which does not fit here", other.kind.name()),
            None => text::suggest(name, known),
        };
        Error::usage(format!("there is no {what} named `{name}`")).help(help)
    }
}

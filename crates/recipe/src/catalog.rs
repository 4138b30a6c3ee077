//! The repository's own project, embedded in the binary, so that every project can name its recipes.
//!
//! Recipes are read from memory, each when it is first named. Their data files are unpacked into the user's cache once
//! a recipe needs one.

use super::{Kind, yaml};
use boardrig_core::{Context, Digest, Error, Result, SourceFile, Span, fs};
use include_dir::{Dir, DirEntry, include_dir};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

static FOLDERS: [(&str, Dir); 5] = [
    ("recipes", include_dir!("$CARGO_MANIFEST_DIR/../../recipes")),
    ("boards", include_dir!("$CARGO_MANIFEST_DIR/../../boards")),
    ("images", include_dir!("$CARGO_MANIFEST_DIR/../../images")),
    ("pipelines", include_dir!("$CARGO_MANIFEST_DIR/../../pipelines")),
    ("reports", include_dir!("$CARGO_MANIFEST_DIR/../../reports")),
];

/// The pins that the catalog was tested with. A project starts from them when it first uses a catalog recipe.
pub const CATALOG_LOCK: &str = include_str!("../../../boardrig.lock");

/// The variables that stop tools from reporting to their makers, as names and values that need no quoting.
pub fn no_telemetry() -> impl Iterator<Item = (String, String)> {
    let lines = include_str!("../../../recipes/files/no-telemetry.env").lines();
    let variables = lines.filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
    variables.map(|(name, value)| (name.to_owned(), value.to_owned()))
}

/// The folders that recipes load from.
pub fn folders() -> impl Iterator<Item = &'static str> {
    FOLDERS.iter().map(|(name, _)| *name)
}

/// Whether a file or folder is left alone when looking for recipes: data, and editors' hidden files.
pub fn is_skipped(name: &str) -> bool {
    name == "files" || name.starts_with('.')
}

/// Whether a project's folder, given from its top, is one that recipes load from.
pub fn is_searched_for_recipes(folder: &Path) -> bool {
    folders().any(|top| folder.starts_with(top)) && !folder.iter().any(|part| is_skipped(&part.to_string_lossy()))
}

/// Whether the file has one of YAML's extensions.
pub fn is_recipe_file(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml"))
}

/// Every embedded file's content, by its path in the repository.
static FILES: LazyLock<BTreeMap<PathBuf, &[u8]>> = LazyLock::new(|| {
    let mut files = BTreeMap::new();
    let mut open = Vec::from_iter(FOLDERS.iter().map(|(top, dir)| (Path::new(top), dir)));
    while let Some((top, dir)) = open.pop() {
        for entry in dir.entries() {
            match entry {
                DirEntry::Dir(dir) if dir.path().ends_with("__pycache__") => {}
                DirEntry::Dir(dir) => open.push((top, dir)),
                DirEntry::File(file) => _ = files.insert(top.join(file.path()), file.contents()),
            }
        }
    }
    files
});

/// Where each of the catalog's recipes is written. Every command needs their names and few need their content, so the
/// names are taken from the lines `kind: ` and `name: ` without parsing. A test holds the catalog to that layout.
pub static RECIPES: LazyLock<BTreeMap<(Kind, String), Span>> = LazyLock::new(|| {
    let mut recipes = BTreeMap::new();
    for part in recipe_files().into_iter().flat_map(|file| yaml::parts(file, 1)) {
        let text = &part.file.text[part.range.clone()];
        if let Some(kind) = top_level(text, "kind: ").and_then(Kind::named)
            && let Some(name) = top_level(text, "name: ")
        {
            recipes.insert((kind, name.to_owned()), part);
        }
    }
    recipes
});

fn top_level<'a>(document: &'a str, key: &str) -> Option<&'a str> {
    document.lines().find_map(|line| line.strip_prefix(key))
}

/// The catalog's recipe files.
pub fn recipe_files() -> Vec<&'static SourceFile> {
    let mut files = Vec::new();
    for (path, bytes) in FILES.iter() {
        if is_recipe_file(path) && !path.iter().any(|part| is_skipped(&part.to_string_lossy())) {
            let name = format!("catalog:{}", path.display());
            let dir = path.parent().map(Path::to_owned).unwrap_or_default();
            let text = str::from_utf8(bytes).expect("the catalog is UTF-8").to_owned();
            files.push(SourceFile { name, dir, catalog: true, text, ..SourceFile::default() }.keep());
        }
    }
    files
}

/// The digests of the embedded files at or below `relative`, a path written in a recipe in the folder `dir`.
/// A templated path stands for all that it could name.
pub fn digests(dir: &Path, relative: &str) -> Vec<Digest> {
    let fixed = match relative.split_once('{') {
        Some((start, _)) => start.rsplit_once('/').map_or("", |(folder, _)| folder),
        None => relative,
    };
    let mut path = dir.to_owned();
    for part in fixed.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." {
            path.pop();
        } else {
            path.push(part);
        }
    }
    FILES.iter().filter(|(file, _)| file.starts_with(&path)).map(|(_, bytes)| Digest::of(bytes)).collect()
}

/// The catalog as real files in the user's cache, written the first time that a recipe needs one.
pub fn unpacked() -> Result<&'static Path> {
    static ROOT: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
        let listing: Vec<_> = FILES.iter().map(|(path, bytes)| (path, Digest::of(bytes))).collect();
        let root = fs::user_cache()?.join("catalog").join(Digest::of_json(&listing).short());
        for (path, bytes) in FILES.iter() {
            let path = root.join(path);
            if std::fs::read(&path).ok().as_deref() != Some(*bytes) {
                fs::write_atomic(&path, bytes).context(|| "cannot unpack the catalog")?;
            }
        }
        Ok(root)
    });
    ROOT.as_deref().map_err(Error::clone)
}

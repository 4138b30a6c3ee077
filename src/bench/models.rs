//! The models that the command line names: where each comes from, what its file says, and a name for its recipe.

use super::hub::Hosted;
use super::recipes::Names;
use super::workspace::Workspace;
use crate::Context;
use boardrig_core::{Error, Result, text};
use boardrig_model::{Format, ModelFile};
use boardrig_recipe::Kind;
use indexmap::IndexSet;
use std::path::{Path, PathBuf};

/// Leaves room in a recipe's name for the endings that make it unique.
const MAX_NAME: usize = 80;

pub struct Model {
    /// The name of its recipe.
    pub name: String,
    pub origin: Origin,
    pub format: Format,
    pub file: ModelFile,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Origin {
    /// An absolute path.
    Local(PathBuf),
    Hub(Hosted),
}

/// Reads each file once, however often it is named.
pub fn read(written: &[PathBuf], names: &Names, workspace: &Workspace, context: &Context) -> Result<Vec<Model>> {
    let origins: IndexSet<Origin> = written.iter().map(|path| Origin::new(path, context)).collect::<Result<_>>()?;
    let origins = Vec::from_iter(origins);
    let mut models: Vec<Model> = Vec::new();
    for origin in &origins {
        let format = origin.format()?;
        let is_used = |name: &str| models.iter().any(|model| model.name.eq_ignore_ascii_case(name));
        let name = names.free(&[Kind::Model, Kind::Source], &distinct_name(origin, &origins), is_used);
        let mut origin = origin.clone();
        let file = match &mut origin {
            Origin::Local(path) => ModelFile::read(path, format),
            Origin::Hub(hosted) => hosted.read(&name, format, workspace, context),
        };
        let file = file.map_err(|error| error.during(origin.shown(context)))?;
        models.push(Model { name, origin, format, file });
    }
    Ok(models)
}

/// The absolute form of a path that the user gave, which a recipe must be able to hold.
pub fn existing(path: &Path) -> Result<PathBuf> {
    let unreadable = |cause| Error::usage(format!("cannot open {}: {cause}", path.display()));
    path.metadata().map_err(unreadable)?;
    // A link keeps its own name and neighbours: Hugging Face's cache links each file to a blob with no extension.
    let absolute = match path.parent().zip(path.file_name()) {
        Some((folder, name)) => Path::new(".").join(folder).canonicalize().map(|folder| folder.join(name)),
        None => path.canonicalize(),
    };
    let absolute = absolute.map_err(unreadable)?;
    if absolute.to_str().is_none() {
        return Err(Error::usage(format!("the path {} is not UTF-8", absolute.display())).help("rename it"));
    }
    Ok(absolute)
}

impl Origin {
    fn new(written: &Path, context: &Context) -> Result<Origin> {
        let path = context.path(written);
        match written.to_str().and_then(|text| text.strip_prefix("hf:")) {
            Some(address) if !path.exists() => Hosted::parse(address).map(Origin::Hub),
            _ => existing(&path).map(Origin::Local),
        }
    }

    /// For a hosted file, its repository stands for the folder.
    fn path(&self) -> PathBuf {
        match self {
            Origin::Local(path) => path.clone(),
            Origin::Hub(hosted) => Path::new(&hosted.repository).join(&hosted.file),
        }
    }

    fn shown(&self, context: &Context) -> String {
        let path = self.path();
        let here = context.dir.canonicalize().unwrap_or_default();
        let prefix = if matches!(self, Origin::Hub(_)) { "hf:" } else { "" };
        format!("{prefix}{}", path.strip_prefix(here).unwrap_or(&path).display())
    }

    fn format(&self) -> Result<Format> {
        let path = self.path();
        Format::of_path(&path).ok_or_else(|| {
            let extensions = text::list(Format::ALL.map(|format| format!(".{}", format.name())));
            Error::usage(format!("{} is not a model file that boardrig can read", path.display()))
                .help(format!("export the model to a file that ends in one of {extensions}"))
        })
    }

    /// Ever longer names for it: by its file, then with its format, then with its folder.
    fn names(&self) -> [String; 3] {
        let path = self.path();
        let mut stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if let Origin::Hub(hosted) = self
            && let Some(rest) = stem.strip_prefix("model")
        {
            stem = format!("{}{rest}", hosted.repository.rsplit('/').next().unwrap_or_default());
        }
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        [stem.clone(), format!("{stem}-{extension}"), format!("{folder}-{stem}")].map(|name| as_name(&name))
    }
}

/// The shortest name that none of the others would have.
fn distinct_name(origin: &Origin, all: &[Origin]) -> String {
    let names = origin.names();
    let others: Vec<_> = all.iter().filter(|other| *other != origin).map(Origin::names).collect();
    let level = (0..names.len()).find(|at| others.iter().all(|other| !other[*at].eq_ignore_ascii_case(&names[*at])));
    names[level.unwrap_or(0)].clone()
}

/// Text with a dash for each stretch of what a recipe's name cannot hold.
fn as_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"._+".contains(c)).filter(|word| !word.is_empty());
    let joined = Vec::from_iter(words).join("-");
    let name = joined.trim_start_matches(|c: char| !c.is_alphanumeric());
    if name.is_empty() { "model".to_owned() } else { name[..name.floor_char_boundary(MAX_NAME)].to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(paths: &[&str]) -> Vec<String> {
        let all: Vec<_> = paths.iter().map(|path| Origin::Local(path.into())).collect();
        all.iter().map(|origin| distinct_name(origin, &all)).collect()
    }

    #[test]
    fn a_name_says_only_as_much_as_tells_the_files_apart() {
        assert_eq!(names(&["/a/model.onnx", "/b/model.onnx", "/b/kws.onnx"]), ["a-model", "b-model", "kws"]);
        assert_eq!(names(&["/a/m.onnx", "/a/m.tflite"]), ["m-onnx", "m-tflite"]);
        assert_eq!(names(&["/a/it's {{ 模型 }} v1.2.onnx", "/a/().onnx"]), ["it-s-模型-v1.2", "model"]);
    }
}

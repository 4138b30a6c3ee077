//! A project as it was at another time, or with only some of its recipes and files as they were.
//!
//! Such a version has the project's own root, and so its cache and its results. It also has today's boards, board types
//! and pipelines: those are the lab, and two versions are only comparable in one lab.

use super::load::{Documents, documents, recipe_files};
use super::{Kind, Project, Recipe};
use boardrig_core::{Error, Result, SourceFile, StandIns};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

/// The text of all of a project's recipe files, by their paths from its root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecipeFiles(BTreeMap<String, String>);

impl RecipeFiles {
    /// Those of the project in this folder.
    pub fn read(root: &Path) -> Result<RecipeFiles> {
        let mut errors = Vec::new();
        let files = recipe_files(root, &mut errors);
        errors.into_iter().next().map_or_else(|| Ok(RecipeFiles::of(&files)), Err)
    }

    fn of(files: &[&SourceFile]) -> RecipeFiles {
        RecipeFiles(files.iter().map(|file| (file.name.clone(), file.text.clone())).collect())
    }

    fn documents(&self, root: &Path, stand_ins: &Arc<StandIns>, errors: &mut Vec<Error>) -> Documents {
        let mut files = Vec::new();
        for (name, text) in &self.0 {
            let file = SourceFile {
                name: name.clone(),
                dir: root.join(name).parent().unwrap_or(root).to_owned(),
                text: text.clone(),
                stand_ins: stand_ins.clone(),
                ..SourceFile::default()
            };
            files.push(file.keep());
        }
        documents(&files, errors)
    }
}

/// Whether every version of a project has today's recipes of this kind.
fn is_of_the_lab(kind: Kind) -> bool {
    matches!(kind, Kind::Board | Kind::BoardType | Kind::Pipeline | Kind::Report)
}

impl Project {
    /// The text that its own recipes were read from.
    pub fn recipe_files(&self) -> RecipeFiles {
        RecipeFiles::of(&self.files)
    }

    /// The version that has the recipes of `base`, apart from those that `replaced` takes from other files, by id.
    pub fn version(
        &self,
        base: &RecipeFiles,
        replaced: &BTreeMap<String, Arc<RecipeFiles>>,
        stand_ins: StandIns,
    ) -> Result<Project> {
        let stand_ins = Arc::new(stand_ins);
        let mut errors = Vec::new();
        let mut recipes = Vec::new();
        let lab = documents(&self.files, &mut errors);
        decode_where(&lab, |kind, _| is_of_the_lab(kind), &mut recipes, &mut errors);
        let mut versions: Vec<&RecipeFiles> = vec![base];
        for files in replaced.values() {
            if !versions.contains(&&**files) {
                versions.push(files);
            }
        }
        for files in versions {
            let own = files.documents(&self.root, &stand_ins, &mut errors);
            let is_wanted =
                |kind, id: &str| !is_of_the_lab(kind) && replaced.get(id).map_or(base, Arc::as_ref) == files;
            decode_where(&own, is_wanted, &mut recipes, &mut errors);
            // Its recipes may name a board or a type that has been renamed since.
            let is_gone = |kind, id: &str| matches!(kind, Kind::Board | Kind::BoardType) && self.by_id(id).is_none();
            if files == base {
                decode_where(&own, is_gone, &mut recipes, &mut errors);
            }
        }
        let project = Project::new(self.root.clone(), self.settings.clone(), recipes);
        errors.into_iter().next().map_or(Ok(project), Err)
    }

    /// The boards, board types and pipelines of these files, in whose place a version has today's.
    pub fn lab_in(&self, files: &RecipeFiles) -> Vec<Recipe> {
        let mut recipes = Vec::new();
        let own = files.documents(&self.root, &Arc::default(), &mut Vec::new());
        decode_where(&own, |kind, _| is_of_the_lab(kind), &mut recipes, &mut Vec::new());
        recipes
    }
}

fn decode_where(
    own: &Documents,
    is_wanted: impl Fn(Kind, &str) -> bool,
    recipes: &mut Vec<Recipe>,
    errors: &mut Vec<Error>,
) {
    for ((kind, _), document) in own {
        if is_wanted(*kind, &document.id()) {
            let mut found = Vec::new();
            recipes.push(document.decode(own, &mut found));
            errors.append(&mut found);
        }
    }
}

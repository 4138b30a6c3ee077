//! Small projects for the engine's unit tests.

use crate::LockedPlan;
use crate::plan::Planner;
use boardrig_lock::{Lockfile, Policy};
use boardrig_recipe::Project;
use std::sync::Arc;
use tempfile::TempDir;

/// A project with these recipes, which lasts as long as its folder.
pub fn project(recipes: &str) -> (TempDir, Project) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("recipes")).unwrap();
    std::fs::write(folder.path().join("boardrig.yaml"), "format: 1\n").unwrap();
    std::fs::write(folder.path().join("recipes/main.yaml"), recipes).unwrap();
    let mut errors = Vec::new();
    let project = Project::load(folder.path().to_owned(), &mut errors);
    assert!(errors.is_empty(), "{errors:?}");
    (folder, project.unwrap())
}

/// All of the project's own recipes, planned.
pub fn locked(project: &Project) -> Arc<LockedPlan<'_>> {
    let mut planner = Planner::new(project, &[]);
    planner.targets(&[]);
    let mut errors = Vec::new();
    let plan = planner.finish(&mut errors);
    assert!(errors.is_empty(), "{errors:?}");
    LockedPlan::new(project, Arc::new(plan), Lockfile::open(&project.root, Policy::default()).unwrap(), None)
}

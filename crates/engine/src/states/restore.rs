//! Plans one cell under any mixture of earlier and later ingredients.
//!
//! A version is taken from the project as it stands, from what runs have kept, or from the project's git history.

use super::checkout::{Checkout, Landmark, Repository};
use super::ingredients::{self, is_path, path_of};
use super::kept::{Kept, MAX_KEPT_BYTES};
use super::{OTHER_STATE, history_of};
use crate::plan::{Input, Plan, Planner, Work};
use crate::{LockedPlan, TaskRef, Workspace};
use boardrig_core::{Digest, Error, Result, StandIns, TaskContext, text};
use boardrig_lock::source::{self, History};
use boardrig_lock::{Lockfile, Pinned};
use boardrig_recipe::{Project, RecipeFiles};
use boardrig_store::{Links, scan_input};
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// One version of each thing that goes into a cell. What it does not name is as it is today.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct State {
    /// Digests, by name.
    pub ingredients: BTreeMap<String, String>,
    /// By the ids of git sources.
    pub commits: BTreeMap<String, String>,
}

enum Version {
    /// With the files that hold it, unless those are today's.
    Recipe(Option<Arc<RecipeFiles>>, Option<Pinned>),
    Path(PathBuf),
}

/// Finds versions, and plans the cell with them.
pub struct Restorer<'p> {
    project: &'p Project,
    lockfile: Lockfile,
    cell: String,
    /// `--board`.
    boards: Vec<String>,
    workspace: Arc<Workspace>,
    ctx: TaskContext,
    /// By name and digest.
    versions: HashMap<(String, String), Version>,
    /// The projects that have been made, by their ingredients. Most states differ only in a commit.
    projects: HashMap<BTreeMap<String, String>, (&'p Project, Arc<Plan<'p>>)>,
    histories: HashMap<String, History>,
}

impl<'p> Restorer<'p> {
    /// `cell` is the id of one.
    pub fn new(
        project: &'p Project,
        lockfile: &Lockfile,
        cell: &str,
        boards: &[String],
        workspace: Arc<Workspace>,
        ctx: &TaskContext,
    ) -> Result<Self> {
        Ok(Restorer {
            project,
            lockfile: lockfile.as_in(&project.root)?,
            cell: cell.to_owned(),
            boards: boards.to_vec(),
            workspace,
            ctx: ctx.clone(),
            versions: HashMap::new(),
            projects: HashMap::new(),
            histories: HashMap::new(),
        })
    }

    /// Finds every version that a state names, and gives each of its git sources a full commit.
    pub fn complete(&mut self, state: &mut State, landmark: Option<&Landmark>) -> Result<()> {
        let mut missing = Vec::new();
        for (name, digest) in &state.ingredients {
            if !self.find_at_hand(name, digest)? {
                missing.push((name.clone(), digest.clone()));
            }
        }
        if !missing.is_empty()
            && let Some(landmark) = landmark
        {
            self.find_in_history(landmark, &mut missing)?;
        }
        if !missing.is_empty() {
            let names = text::list(missing.iter().map(|(name, _)| name));
            let help = format!(
                "earlier versions come from the project's git history, and from what runs in this folder have kept, up \
                 to {} each. `SOURCE=REV` for both ends searches one source, with all else as it is today",
                bytesize::ByteSize(MAX_KEPT_BYTES)
            );
            return Err(Error::usage(format!("its version of {names} can no longer be had")).help(help));
        }
        let (_, plan) = self.planned(state)?;
        for task in &plan.tasks {
            let Work::Fetch(recipe) = &task.work else { continue };
            if recipe.git.is_empty() {
                continue;
            }
            let named = state.commits.get(&task.id).cloned();
            let commit = match named.or_else(|| source::pinned_commit(&task.id, recipe, &self.lockfile)) {
                // A full id that no end disputes needs no history.
                Some(commit) if commit.len() >= 40 => commit,
                Some(abridged) => self.history(state, &task.id)?.resolve(&abridged)?,
                None => self.history(state, &task.id)?.head()?,
            };
            state.commits.insert(task.id.clone(), commit);
        }
        Ok(())
    }

    fn find_at_hand(&mut self, name: &str, digest: &str) -> Result<bool> {
        let key = (name.to_owned(), digest.to_owned());
        if self.versions.contains_key(&key) {
            return Ok(true);
        }
        let kept = Kept::of(&self.workspace.state_dir);
        let version = if is_path(name) {
            let today = path_of(&self.project.root, name);
            if self.has_digest(&today, digest) {
                Some(Version::Path(today))
            } else {
                kept.copy_out(name, digest, &self.workspace.unused_path("kept-"), &self.ctx.cancel)?.map(Version::Path)
            }
        } else {
            match self.project.by_id(name).map(|recipe| ingredients::of_recipe(recipe, &self.lockfile)) {
                Some((today, pin)) if today == digest => Some(Version::Recipe(None, pin)),
                _ => kept.recipe(name, digest).map(|(files, pin)| Version::Recipe(Some(Arc::new(files)), pin)),
            }
        };
        Ok(version.map(|version| self.versions.insert(key, version)).is_some())
    }

    fn digest_of(&self, path: &Path, links: Links) -> Option<String> {
        let index = &self.workspace.store.index;
        let files = scan_input(path, links, index, &self.ctx.cancel).ok()?;
        Some(ingredients::with_weights(files, path, index, &self.ctx.cancel).ok()?.digest().short())
    }

    fn has_digest(&self, path: &Path, digest: &str) -> bool {
        let out = self.project.root.join("out");
        [Links::Follow { out: &out }, Links::Keep]
            .into_iter()
            .any(|links| self.digest_of(path, links).as_deref() == Some(digest))
    }

    /// Stands for all that a state is made from, with what it takes from today's project.
    pub fn fingerprint(&mut self, state: &State) -> Result<Digest> {
        let (_, plan) = self.planned(state)?;
        let lockfile = self.lockfile_of(state);
        let recipes = plan.recipes.iter().map(|recipe| (recipe.id(), ingredients::of_recipe(recipe, &lockfile).0));
        let inputs = plan.tasks.iter().filter_map(|task| task.work.bindings()).flat_map(BTreeMap::values);
        let mut paths = Vec::from_iter(inputs.filter_map(Input::path).map(Path::to_owned));
        paths.extend(plan.templates.iter().filter_map(|written| written.path().ok()));
        let out = self.project.root.join("out");
        let files = Vec::from_iter(paths.iter().map(|path| self.digest_of(path, Links::Follow { out: &out })));
        Ok(Digest::of_json(&(BTreeMap::from_iter(recipes), files)))
    }

    /// Takes out of `missing` what the project had at the landmark.
    fn find_in_history(&mut self, landmark: &Landmark, missing: &mut Vec<(String, String)>) -> Result<()> {
        let Ok(repository) = Repository::of(&self.project.root, &self.ctx) else { return Ok(()) };
        let Some(commit) = repository.find(landmark) else { return Ok(()) };
        let checkout = repository.check_out(&commit, &self.workspace.unused_path("earlier-"))?;
        let Checkout { recipes, root, .. } = &checkout;
        let earlier = self.project.version(recipes, &BTreeMap::new(), checkout.stand_ins())?;
        let lockfile = self.lockfile.as_in(root)?;
        let recipes = Arc::new(recipes.clone());
        for (name, digest) in std::mem::take(missing) {
            let version = if is_path(&name) {
                let path = checkout.stand_ins().apply(path_of(&self.project.root, &name));
                self.has_digest(&path, &digest).then_some(Version::Path(path))
            } else {
                let found = earlier.by_id(&name).map(|recipe| ingredients::of_recipe(recipe, &lockfile));
                found.filter(|(its, _)| *its == digest).map(|(_, pin)| Version::Recipe(Some(recipes.clone()), pin))
            };
            match version {
                Some(version) => _ = self.versions.insert((name, digest), version),
                None => missing.push((name, digest)),
            }
        }
        Ok(())
    }

    fn versions_of<'a>(&'a self, state: &'a State) -> impl Iterator<Item = (&'a String, &'a Version)> {
        let named = state.ingredients.iter();
        named.filter_map(|(name, digest)| Some((name, self.versions.get(&(name.clone(), digest.clone()))?)))
    }

    fn planned(&mut self, state: &State) -> Result<(&'p Project, Arc<Plan<'p>>)> {
        if let Some(known) = self.projects.get(&state.ingredients) {
            return Ok(known.clone());
        }
        let mut replaced = BTreeMap::new();
        let mut stand_ins = StandIns::default();
        for (name, version) in self.versions_of(state) {
            match version {
                Version::Recipe(Some(files), _) => _ = replaced.insert(name.clone(), files.clone()),
                Version::Recipe(None, _) => {}
                Version::Path(path) => stand_ins.insert(&path_of(&self.project.root, name), path.clone()),
            }
        }
        // Plans borrow their project, and a search makes only a few.
        let project: &'p Project =
            Box::leak(Box::new(self.project.version(&self.project.recipe_files(), &replaced, stand_ins)?));
        let mut planner = Planner::new(project, &self.boards);
        planner.targets(std::slice::from_ref(&self.cell));
        let plan = Arc::new(planner.into_plan()?);
        self.projects.insert(state.ingredients.clone(), (project, plan.clone()));
        Ok((project, plan))
    }

    /// The history of a git source, as this state's recipe has it.
    pub(super) fn history(&mut self, state: &State, id: &str) -> Result<&History> {
        if !self.histories.contains_key(id) {
            let (project, _) = self.planned(state)?;
            self.histories.insert(id.to_owned(), history_of(project, id, &self.lockfile, &self.ctx)?);
        }
        Ok(&self.histories[id])
    }

    fn lockfile_of(&self, state: &State) -> Lockfile {
        let mut lockfile = self.lockfile.detached();
        for (name, version) in self.versions_of(state) {
            if let Version::Recipe(_, Some(pin)) = version {
                lockfile.restore(name, pin.clone());
            }
        }
        for (id, commit) in &state.commits {
            lockfile.take_at(id, commit);
        }
        lockfile
    }

    /// The cell in this state. `title` names the state in messages.
    pub(super) fn cell(&mut self, state: &State, title: String) -> Result<TaskRef<'p>> {
        let (project, plan) = self.planned(state)?;
        let index = plan.tasks.iter().position(|task| task.id == self.cell);
        let index = index.ok_or_else(|| Error::failed(format!("its recipes have no cell {}", self.cell)))?;
        Ok(LockedPlan::other(project, plan, self.lockfile_of(state), OTHER_STATE, title).task(index))
    }
}

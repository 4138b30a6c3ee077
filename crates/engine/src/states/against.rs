//! The two sides of `run --against`.

use super::checkout::Repository;
use super::{OTHER_STATE, SourceRevision, history_of};
use crate::plan::{Plan, Work};
use crate::{LockedPlan, Workspace};
use boardrig_core::{Error, Result, TaskContext};
use boardrig_lock::{Lockfile, source};
use boardrig_recipe::{Kind, Project, Recipe, Source};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The keys of a board type that cannot change a figure.
const ONLY_OBSERVING: [&str; 3] = ["price", "probes", "sensors"];

/// What the project as it stands is held against.
#[derive(Clone, Debug)]
pub enum OtherSide {
    Source(SourceRevision),
    /// A revision of the project's own repository.
    Project(String),
}

impl std::str::FromStr for OtherSide {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        if written.contains('=') {
            written.parse().map(OtherSide::Source)
        } else {
            Ok(OtherSide::Project(written.to_owned()))
        }
    }
}

impl std::fmt::Display for OtherSide {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            OtherSide::Source(revision) => revision.fmt(f),
            OtherSide::Project(revision) => f.write_str(revision),
        }
    }
}

/// Both sides, ready to run. Neither writes to the lock.
pub struct Sides<'p> {
    pub own: Arc<LockedPlan<'p>>,
    pub other: Arc<LockedPlan<'p>>,
    /// The board types that differ between the two, which one board cannot show.
    pub unlike_types: Vec<String>,
    /// What a reviewer should know of them, each as a sentence.
    pub notes: Vec<String>,
}

impl OtherSide {
    /// `plan_of` plans the same targets in another version of the project.
    pub fn sides<'p>(
        &self,
        project: &'p Project,
        plan: &Arc<Plan<'p>>,
        lockfile: &Lockfile,
        plan_of: impl FnOnce(&'p Project) -> Result<Plan<'p>>,
        workspace: &Workspace,
        ctx: &TaskContext,
    ) -> Result<Sides<'p>> {
        // A branch that moved between the two sides' fetches would pass for the change under test.
        let mut own = lockfile.detached();
        let mut heads = BTreeMap::new();
        let repository = match self {
            OtherSide::Project(_) => Some(Repository::of(&project.root, ctx)?),
            OtherSide::Source(_) => None,
        };
        let is_elsewhere =
            |source: &Source| !repository.iter().any(|own| source.git.iter().any(|address| own.is_at(address)));
        for (id, source) in followed(plan, lockfile).into_iter().filter(|(_, source)| is_elsewhere(source)) {
            let head = history_of(project, id, lockfile, ctx)?.head()?;
            own.take_at(id, &head);
            heads.insert((id, source::spec(source)), head);
        }
        let revision = match self {
            OtherSide::Project(revision) => revision,
            OtherSide::Source(revision) => {
                let (id, commit) = revision.resolve(project, plan, lockfile, ctx)?;
                let mut other = own.detached();
                other.take_at(&id, &commit);
                let other = LockedPlan::other(project, plan.clone(), other, OTHER_STATE, self.to_string());
                return Ok(Sides {
                    own: LockedPlan::new(project, plan.clone(), own, None),
                    other,
                    unlike_types: Vec::new(),
                    notes: Vec::new(),
                });
            }
        };

        let repository = repository.ok_or_else(Error::crashed)?;
        let checkout = repository.check_out(&repository.resolve(revision)?, &workspace.unused_path("against-"))?;
        let at_revision = |error: Error| error.during(format!("at {revision}"));
        let earlier =
            project.version(&checkout.recipes, &BTreeMap::new(), checkout.stand_ins()).map_err(at_revision)?;
        // Plans borrow their project, and these two last until the process ends.
        let earlier: &'p Project = Box::leak(Box::new(earlier));
        let earlier_plan = plan_of(earlier).map_err(at_revision)?;
        let mut other = lockfile.as_in(&checkout.root).map_err(at_revision)?;

        other.read_instead(checkout.stand_ins());
        let earlier_lock = other.detached();
        for (id, source) in followed(&earlier_plan, &earlier_lock) {
            if let Some(head) = heads.get(&(id, source::spec(source))) {
                other.take_at(id, head);
            }
        }
        let earlier_lab = project.lab_in(&checkout.recipes);
        let mut notes = pipeline_changes(plan, &earlier_lab, revision);

        // A source that is the project's own repository goes with the project, unless the change moves it to another branch.
        let mut earlier_sources = of_own_repository(earlier, &earlier_plan, &earlier_lock, &repository, ctx)?;
        for (id, source) in of_own_repository(project, plan, lockfile, &repository, ctx)? {
            if earlier_sources.get(id).is_some_and(|before| branch_of(before) != branch_of(source))
                && history_of(earlier, id, &earlier_lock, ctx)?.head()?
                    != history_of(project, id, lockfile, ctx)?.head()?
            {
                earlier_sources.remove(id);
                notes.push(format!("{id} names another branch than at {revision}, so each side has its branch's head"));
                continue;
            }
            own.take_from(id, &repository.top);
            own.take_at(id, &repository.resolve("HEAD")?);
            notes.push(format!("{id} is this repository, so it is taken at HEAD and not at its branch's head"));
            if repository.is_dirty() {
                ctx.warn(format!("{id} is taken at HEAD, without the changes that are not committed"));
            }
        }
        for id in earlier_sources.into_keys() {
            other.take_from(id, &repository.top);
            other.take_at(id, &checkout.commit);
        }
        Ok(Sides {
            unlike_types: unlike_types(plan, &earlier_lab),
            notes,
            own: LockedPlan::new(project, plan.clone(), own, None),
            other: LockedPlan::other(earlier, Arc::new(earlier_plan), other, OTHER_STATE, self.to_string()),
        })
    }
}

/// The plan's sources that take a branch's head.
fn followed<'a>(plan: &'a Plan, lockfile: &Lockfile) -> Vec<(&'a str, &'a Source)> {
    let mut found = Vec::new();
    for task in &plan.tasks {
        if let Work::Fetch(source) = &task.work
            && source.follow
            && lockfile.commit_of(&task.id).is_none()
        {
            found.push((task.id.as_str(), &**source));
        }
    }
    found
}

fn branch_of(source: &Source) -> Option<&str> {
    source.revision.as_ref().map(|revision| revision.as_str())
}

/// The plan's sources that would take a branch's head of this repository, for want of a pin, by id.
fn of_own_repository<'a>(
    project: &Project,
    plan: &'a Plan,
    lockfile: &Lockfile,
    repository: &Repository,
    ctx: &TaskContext,
) -> Result<BTreeMap<&'a str, &'a Source>> {
    let mut found = BTreeMap::new();
    for task in &plan.tasks {
        let Work::Fetch(source) = &task.work else { continue };
        let is_decided =
            lockfile.commit_of(&task.id).is_some() || source::pinned_commit(&task.id, source, lockfile).is_some();
        if is_decided || !source.git.iter().any(|address| repository.is_at(address)) {
            continue;
        }
        let mut here = lockfile.detached();
        here.take_from(&task.id, &repository.top);
        if source.follow || history_of(project, &task.id, &here, ctx)?.names_a_branch() {
            found.insert(task.id.as_str(), &**source);
        }
    }
    Ok(found)
}

/// Today's pipelines decide what is measured and what passes, so a reviewer should see that they changed.
fn pipeline_changes(plan: &Plan, earlier: &[Recipe], revision: &str) -> Vec<String> {
    let mut notes = Vec::new();
    for run in &plan.pipelines {
        let Some(other) = earlier.iter().find(|other| other.id() == run.recipe.id()) else { continue };
        let [old, new] = [other.content(), run.recipe.content()];
        for key in
            ["targets", "gates", "fail_on", "known_failures"].into_iter().filter(|key| old.get(key) != new.get(key))
        {
            let before = old.get(key).map_or("nothing".to_owned(), ToString::to_string);
            notes.push(format!("{} has other `{key}` than at {revision}, where it had {before}", other.id()));
        }
    }
    notes
}

fn unlike_types(plan: &Plan, earlier: &[Recipe]) -> Vec<String> {
    let effective = |recipe: &Recipe| {
        let mut content = recipe.content();
        content.retain(|key, _| !ONLY_OBSERVING.contains(key));
        serde_json::json!(content)
    };
    let mut unlike = Vec::new();
    for recipe in plan.recipes.iter().filter(|recipe| recipe.kind == Kind::BoardType) {
        let is_unlike = match earlier.iter().find(|other| other.id() == recipe.id()) {
            Some(other) => effective(other) != effective(recipe),
            None => recipe.is_own() && recipe.has_catalog_name(),
        };
        if is_unlike {
            unlike.push(recipe.id());
        }
    }
    unlike
}

//! The two ends of a bisection: each a run, a baseline, or the other end with one source at another revision.

use boardrig_core::{Cause, Error, Result, TaskContext, text};
use boardrig_engine::plan::Plan;
use boardrig_engine::states::{Landmark, SourceRevision, State};
use boardrig_lock::Lockfile;
use boardrig_recipe::{Pipeline, Project};
use boardrig_results::{Accepted, Baseline, Database, Figure, Finding, Measurement, Movement, Run, Status, commits_in};
use indexmap::IndexSet;
use std::path::Path;
use std::sync::Arc;

/// One end.
#[derive(Default)]
pub struct End {
    /// Such as "baseline `main`".
    pub name: String,
    pub state: State,
    /// Where the project's history may have what it was made from.
    pub landmark: Option<Landmark>,
    /// What was measured then, and on which board.
    pub stored: Option<(String, Accepted)>,
    pub is_baseline: bool,
    /// What regressed in it, the worst first.
    pub regressed: Vec<Movement>,
}

/// What regressed in a result, the worst first.
pub fn regressions(cell: &Measurement) -> Vec<Movement> {
    let mut found = Vec::from_iter(cell.judgement.findings.iter().filter_map(|finding| match finding {
        Finding::Regressed(movement) => Some(movement.clone()),
        _ => None,
    }));
    found.sort_by(|a, b| share(b).total_cmp(&share(a)));
    found
}

/// The size of a change, as a share of where it started.
pub fn share(movement: &Movement) -> f64 {
    (movement.value / movement.change.from - 1.0).abs()
}

/// The metrics that both ends have stored, the one that moved most first.
pub fn moved(good: &End, bad: &End) -> Vec<String> {
    let Some(((_, old), (_, new))) = good.stored.as_ref().zip(bad.stored.as_ref()) else { return Vec::new() };
    let mut shares = Vec::new();
    for (name, new) in &new.metrics {
        let Some(old) = old.metrics.get(name).map(Figure::value) else { continue };
        shares.push((name.clone(), (new.value() - old).abs() / old.abs().max(f64::MIN_POSITIVE)));
    }
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    shares.into_iter().map(|(name, _)| name).collect()
}

impl End {
    fn of(name: String, board: &str, accepted: Accepted, landmark: Landmark) -> End {
        let mut commits = commits_in(&accepted.setup.pins);
        commits.extend(accepted.setup.commits.clone());
        let state = State { ingredients: accepted.ingredients.clone(), commits };
        End { name, state, landmark: Some(landmark), stored: Some((board.to_owned(), accepted)), ..End::default() }
    }

    /// The cell in a baseline, on this board if the baseline has it there.
    pub fn of_baseline(root: &Path, name: &str, cell: &str, board: Option<&str>) -> Result<End> {
        let baseline = Baseline::require(root, name)?;
        let entry = baseline.entry(cell, board).ok_or_else(|| {
            Error::usage(format!("baseline `{name}` lacks {cell}")).help("name a run, or `SOURCE=REV`, as that end")
        })?;
        let landmark = Landmark::LastChangeOf(Baseline::path(name));
        Ok(End {
            is_baseline: true,
            ..End::of(format!("baseline `{name}`"), entry.board, entry.accepted.clone(), landmark)
        })
    }

    /// A valid result of a run.
    pub fn of_result(run: &str, cell: &Measurement) -> End {
        let board = cell.board.name.as_deref().unwrap_or_default();
        let end = End::of(format!("run {run}"), board, Accepted::of(run, cell), Landmark::Before(cell.started));
        End { regressed: regressions(cell), ..end }
    }

    fn board(&self) -> Option<&str> {
        self.stored.as_ref().map(|(board, _)| board.as_str())
    }
}

/// Reads the ends from the command line.
pub struct Finder<'a> {
    pub project: &'a Project,
    pub plan: &'a Plan<'a>,
    pub cell: &'a str,
    pub pipelines: &'a [Arc<Pipeline>],
    pub lockfile: &'a Lockfile,
    pub ctx: &'a TaskContext,
}

impl Finder<'_> {
    /// The good end and the bad one.
    pub fn both(&self, good: Option<&str>, bad: Option<&str>) -> Result<(End, End)> {
        let is_revision = |written: &&str| written.contains('=');
        match (good.filter(is_revision), bad.filter(is_revision)) {
            (Some(good), Some(bad)) => Ok((self.at(good, &End::default())?, self.at(bad, &End::default())?)),
            (Some(good), None) => {
                let today = End { name: "the project as it stands".to_owned(), ..End::default() };
                let bad = match bad {
                    Some(bad) => self.stored(bad, None)?,
                    None => self.latest()?.unwrap_or(today),
                };
                Ok((self.at(good, &bad)?, bad))
            }
            (None, Some(bad)) => {
                let good = self.good(good, None)?;
                let bad = self.at(bad, &good)?;
                Ok((good, bad))
            }
            (None, None) => {
                let bad = match bad {
                    Some(bad) => self.stored(bad, None)?,
                    None => self.latest()?.ok_or_else(|| {
                        let error = Error::usage(format!("no run has a valid result of {}", self.cell));
                        error.help("run it, or name both ends as `--good SOURCE=REV --bad SOURCE=REV`")
                    })?,
                };
                Ok((self.good(good, bad.board())?, bad))
            }
        }
    }

    /// The other end, with one source at this revision.
    fn at(&self, written: &str, other: &End) -> Result<End> {
        let revision: SourceRevision =
            written.parse().map_err(|help: String| Error::usage(format!("`{written}` is no end")).help(help))?;
        let (id, commit) = revision.resolve(self.project, self.plan, self.lockfile, self.ctx)?;
        let mut state = other.state.clone();
        state.commits.insert(id, commit);
        Ok(End { name: written.to_owned(), state, landmark: other.landmark.clone(), ..End::default() })
    }

    fn good(&self, written: Option<&str>, board: Option<&str>) -> Result<End> {
        if let Some(written) = written {
            return self.stored(written, board);
        }
        let baselines = self.pipelines.iter().filter_map(|pipeline| Some(pipeline.baseline.as_ref()?.as_str()));
        match Vec::from_iter(IndexSet::<&str>::from_iter(baselines))[..] {
            [name] => End::of_baseline(&self.project.root, name, self.cell, board),
            [] => Err(Error::usage(format!("no pipeline holds {} against a baseline", self.cell))
                .help("name the good end: `--good RUN`, `--good previous` or `--good SOURCE=REV`")),
            ref several => Err(Error::usage(format!("{} has several baselines", self.cell))
                .help(format!("name one with `--good`: {}", text::list(several)))),
        }
    }

    /// A baseline or a run.
    fn stored(&self, written: &str, board: Option<&str>) -> Result<End> {
        if Baseline::load(&self.project.root, written)?.is_some() {
            return End::of_baseline(&self.project.root, written, self.cell, board);
        }
        let database = Database::open(&self.project.state_dir())?;
        let run = database.run(Some(written)).map_err(|error| match error.cause {
            Some(Cause::Missing) => Error::usage(format!("there is no baseline or run `{written}`"))
                .help("`boardrig results` lists the runs, and a revision is written `SOURCE=REV`"),
            _ => error,
        })?;
        self.in_run(&database, &run.id)
    }

    fn in_run(&self, database: &Database, run: &str) -> Result<End> {
        let cell = database.measurements(run)?.into_iter().find(|cell| cell.id == self.cell && cell.is_valid());
        let cell = cell.ok_or_else(|| Error::usage(format!("run {run} has no valid result of {}", self.cell)))?;
        Ok(End::of_result(run, &cell))
    }

    /// The latest valid result of the cell. A night that regressed goes before later runs with `--at`, which may be of
    /// another branch.
    fn latest(&self) -> Result<Option<End>> {
        let database = Database::open(&self.project.state_dir())?;
        let runs = database.runs()?;
        let mut nights = self.last_two(&database, runs.iter().filter(|run| run.at.is_empty()))?.into_iter();
        if let Some((_, night)) = nights.next().filter(|(_, night)| !night.regressed.is_empty()) {
            return Ok(Some(night));
        }
        let mut ends = self.last_two(&database, runs.iter())?.into_iter();
        let Some((run, latest)) = ends.next() else { return Ok(None) };
        if !run.at.is_empty() {
            self.ctx.warn(format!(
                "the cell's latest result, in {}, was made with `--at {}`",
                latest.name,
                run.at.join(" --at ")
            ));
        }
        if let Some((_, before)) = ends.next()
            && latest.regressed.is_empty()
            && !before.regressed.is_empty()
        {
            self.ctx.warn(format!(
                "the cell did not regress in its latest run, but in {}: name that with `--bad`",
                before.name
            ));
        }
        Ok(Some(latest))
    }

    /// The last two of these runs that have a valid result of the cell, the later one first.
    fn last_two<'r>(
        &self,
        database: &Database,
        runs: impl DoubleEndedIterator<Item = &'r Run>,
    ) -> Result<Vec<(&'r Run, End)>> {
        let mut ends = Vec::new();
        for run in runs.rev() {
            if database.summaries(&run.id)?.iter().any(|past| past.id == self.cell && past.status == Status::Measured) {
                ends.push((run, self.in_run(database, &run.id)?));
            }
            if ends.len() == 2 {
                break;
            }
        }
        Ok(ends)
    }
}

//! Searches for the fastest variant of a cell that meets its conditions.
//!
//! `search` decides what to try, `trial` judges one result, and `finals` measures the last few in turns. This file turns
//! the search's requests into tasks, and their outcomes into its answers.

mod finals;
mod search;
#[cfg(test)]
mod tests;
mod trial;

pub use trial::Trial;

use super::awaited::Awaited;
use super::{Driver, Plans};
use crate::graph::{NewTask, TaskRef};
use crate::outcome::Outcome;
use crate::plan::{Changes, Half, Measure, Study, Work};
use boardrig_core::{Class, Error, Result};
use boardrig_recipe::Node;
use boardrig_results::Status;
use finals::Finals;
use search::{Knobs, Known, Next, Request};
use std::collections::{HashMap, HashSet};

/// How many times more calibration samples are tried, where the dataset has them.
const MORE_CALIBRATION: usize = 4;

/// A variant with at most this many times the least error is as good as that one.
const AS_GOOD: f64 = 1.05;

/// What a search has found.
#[derive(Default)]
pub struct Tuned {
    /// Each conversion, on the searched samples, in the order in which they ended. The first is the original.
    pub trials: Vec<Trial>,
    /// Those that were also scored on the held-out samples.
    pub held_out: Vec<Trial>,
    /// Those that were last measured as whole cells, the original first.
    pub finals: Vec<Trial>,
    /// The backend's float model, which was timed in turns with them.
    pub float: Option<Trial>,
    pub winner: Option<Changes>,
    pub is_out_of_budget: bool,
    /// Whether it stayed inaccurate with every layer raised.
    pub is_beyond_layers: bool,
    /// What ended the search before its time.
    pub error: Option<Error>,
}

/// What a trial was scored on.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Searched,
    HeldOut,
    Final,
}

pub struct Tuner<'a, 'p> {
    study: &'a Study<'p>,
    plans: Plans<'p>,
    knobs: Knobs,
    known: Known,
    awaited: Awaited<'p>,
    asked: Vec<(TaskRef<'p>, Request)>,
    /// The original's first half, which is judged once the second is there.
    first_half: Option<(TaskRef<'p>, Trial, Half)>,
    float_scores: Option<HashMap<String, f64>>,
    finals: Option<Finals<'p>>,
    /// Why layers could not be ranked. An option may still cure the model.
    unranked: Option<Error>,
    /// The ids of the builds that had to run.
    built: HashSet<String>,
    show: &'a mut dyn FnMut(Stage, &Trial),
    pub tuned: Tuned,
}

impl Tuned {
    /// The winner, or else the trial that came nearest.
    pub fn best(&self) -> Option<&Trial> {
        if let Some(winner) = &self.winner {
            return self.trials.iter().find(|trial| trial.changes == *winner);
        }
        let accurate = self.trials.iter().filter(|trial| trial.is_accurate());
        // Those that the held-out samples have passed go first, and those that they have refused last.
        let doubt = |trial: &Trial| match self.held_out.iter().find(|other| other.changes == trial.changes) {
            Some(other) if other.is_accurate() => 0,
            None => 1,
            Some(_) => 2,
        };
        if let Some(nearest) = accurate.min_by_key(|trial| (doubt(trial), trial.unmet.len(), trial.changes.nodes.len()))
        {
            return Some(nearest);
        }
        let least = self.trials.iter().map(Trial::error).fold(f64::INFINITY, f64::min);
        let as_good = self.trials.iter().filter(|trial| trial.error() <= least * AS_GOOD);
        as_good.min_by_key(|trial| trial.changes.nodes.len())
    }
}

impl<'a, 'p> Tuner<'a, 'p> {
    /// `budget` is the most conversions. `show` is told of each trial as it ends.
    pub fn new(
        study: &'a Study<'p>,
        budget: usize,
        plans: Plans<'p>,
        show: &'a mut dyn FnMut(Stage, &Trial),
    ) -> Result<Self> {
        let tuning = study.tuning()?;
        let knobs = Knobs {
            calibration: tuning.calibration.iter().map(with_options).collect(),
            arithmetic: tuning.arithmetic.iter().map(with_options).collect(),
            node_precisions: tuning.node_precisions.into_iter().map(|precision| precision.value).collect(),
            accelerator: tuning.accelerator,
            is_timed: !study.is_simulated,
            budget,
        };
        Ok(Tuner {
            study,
            plans,
            knobs,
            known: Known::default(),
            awaited: Awaited::default(),
            asked: Vec::new(),
            first_half: None,
            float_scores: None,
            finals: None,
            unranked: None,
            built: HashSet::new(),
            show,
            tuned: Tuned::default(),
        })
    }

    /// The tasks to start the engine with: the original, on each half of the samples.
    pub fn start(&mut self) -> Result<Vec<NewTask<'p>>> {
        self.study.check_can_be_met()?;
        self.ask(vec![Request::Trial(Changes::default()), Request::HeldOut(Changes::default())])
    }

    fn ask(&mut self, requests: Vec<Request>) -> Result<Vec<NewTask<'p>>> {
        let mut tasks = Vec::new();
        for request in requests {
            let (plan, task) = match &request {
                Request::Trial(changes) => self.study.plan_trial(changes, Half::Searched)?,
                Request::HeldOut(changes) => self.study.plan_trial(changes, Half::HeldOut)?,
                Request::Ranking(changes) => {
                    let (plan, profiling) = self.study.plan_profile(changes)?;
                    let help = "raising layers needs the model as ONNX, and a `float` backend that has `sensitivity`";
                    let unranked = || Error::usage("the model's layers cannot be ranked").help(help);
                    (plan, profiling.sensitivity.ok_or_else(unranked)?)
                }
                Request::Final(entrants) => {
                    let finals = self.finals.insert(Finals::new(self.study, entrants.clone(), &self.plans)?);
                    return Ok(finals.start(&mut self.awaited));
                }
            };
            let task = self.plans.add(plan).task(task);
            self.asked.push((task.clone(), request));
            tasks.push(task);
        }
        Ok(tasks.into_iter().map(|task| self.awaited.add(task)).collect())
    }

    /// Takes the outcome of a task that was waited for, and returns the tasks that follow.
    fn advance(&mut self, task: &TaskRef<'p>, outcome: &Outcome) -> Result<Vec<NewTask<'p>>> {
        if let Some(position) = self.asked.iter().position(|(asked, _)| asked.is(task)) {
            let (_, request) = self.asked.remove(position);
            self.answer(request, task, outcome)?;
        } else if let Some(finals) = &mut self.finals {
            let more = finals.finished(task, outcome, &mut self.awaited)?;
            if !self.awaited.is_empty() {
                return Ok(more);
            }
            let result = finals.conclude(&mut self.tuned);
            self.known.finals.insert(finals.entrants.clone(), result);
            for trial in &self.tuned.finals {
                (self.show)(Stage::Final, trial);
            }
        }
        if !self.awaited.is_empty() {
            return Ok(Vec::new());
        }
        match search::next(&self.knobs, &self.known) {
            Next::Ask(requests) => self.ask(requests),
            Next::Conclude { winner, is_out_of_budget } => {
                if let (None, Some(error)) = (&winner, self.unranked.take()) {
                    return Err(error);
                }
                self.tuned.winner = winner;
                self.tuned.is_out_of_budget = is_out_of_budget;
                self.tuned.is_beyond_layers = self.tuned.trials.iter().any(|trial| self.is_beyond_layers(trial));
                // If no variant can be scored, the fault is not the conversion's.
                let has_none = self.tuned.trials.iter().all(|trial| trial.failure.is_some());
                match self.tuned.trials[0].failure.clone() {
                    Some(error) if has_none && !is_out_of_budget => Err(error.during(&self.study.id)),
                    _ => Ok(Vec::new()),
                }
            }
        }
    }

    fn is_beyond_layers(&self, trial: &Trial) -> bool {
        let Changes { nodes, .. } = &trial.changes;
        let ranking = self.known.rankings.get(&Changes { nodes: Default::default(), ..trial.changes.clone() });
        let has_all = ranking.is_some_and(|all| !all.is_empty() && all.iter().all(|name| nodes.contains_key(name)));
        has_all && trial.failure.is_none() && !trial.is_accurate()
    }

    fn answer(&mut self, request: Request, task: &TaskRef<'p>, outcome: &Outcome) -> Result<()> {
        let (changes, half) = match request {
            Request::Trial(changes) => (changes, Half::Searched),
            Request::HeldOut(changes) => (changes, Half::HeldOut),
            Request::Ranking(changes) => {
                let layers = self.awaited.check(task).and_then(|()| task.layers());
                let layers = layers.map_err(|error| self.unranked = Some(error)).unwrap_or_default();
                let layers = layers.unwrap_or_default();
                self.known.rankings.insert(changes, layers.ranked().iter().map(|layer| layer.name.clone()).collect());
                self.known
                    .weights
                    .extend(layers.layers.into_iter().filter_map(|layer| Some((layer.name, layer.weights?))));
                return Ok(());
            }
            Request::Final(_) => return Ok(()),
        };
        let mut trial = trial_of(changes, task, outcome, &self.awaited)?;
        if let Some(model) = &measure_of(task)?.model {
            let conversion = task.locked.task(model.conversion);
            trial.is_cached = !self.built.contains(&conversion.id);
            if trial.failure.is_none() {
                trial.listed = conversion.layers()?.unwrap_or_default();
            }
        }
        if self.float_scores.is_some() {
            return self.record(task, trial, half);
        }
        let Some(other) = self.first_half.take() else {
            self.first_half = Some((task.clone(), trial, half));
            return Ok(());
        };
        let mut halves = [other, (task.clone(), trial, half)];
        halves.sort_by_key(|(_, _, half)| *half == Half::HeldOut);
        self.learn_samples(&halves[0].0, &halves[1].0)?;
        self.float_scores = Some(trial::float_scores(&halves[0].1.cell, &halves[1].1.cell));
        halves[0].1.is_cached &= halves[1].1.is_cached;
        halves.into_iter().try_for_each(|(task, trial, half)| self.record(&task, trial, half))
    }

    fn record(&mut self, task: &TaskRef<'p>, mut trial: Trial, half: Half) -> Result<()> {
        if let (Some(float_scores), None) = (&self.float_scores, &trial.failure) {
            trial.judge_half(measure_of(task)?, float_scores);
        }
        let (stage, scores, trials) = match half {
            Half::Searched => (Stage::Searched, &mut self.known.trials, &mut self.tuned.trials),
            Half::HeldOut => (Stage::HeldOut, &mut self.known.held_out, &mut self.tuned.held_out),
        };
        scores.insert(trial.changes.clone(), trial.score());
        (self.show)(stage, trials.push_mut(trial));
        Ok(())
    }

    /// Makes sure that the held-out samples are new, and finds out whether there are more to calibrate with.
    fn learn_samples(&mut self, searched: &TaskRef<'p>, held_out: &TaskRef<'p>) -> Result<()> {
        let [searched_samples, held_out_samples] = [searched, held_out].map(scored_samples);
        let mut scored: HashSet<String> = searched_samples?;
        let held_out_samples = held_out_samples?;
        if held_out_samples.is_subset(&scored) {
            let error = Error::failed("every held-out sample is also among those that the search sees");
            return Err(error.help("give the model's `accuracy` more samples that differ"));
        }
        scored.extend(held_out_samples);
        let Some(own) = measure_of(searched)?.scored() else { return Ok(()) };
        let Some(calibration) = own.calibration.map(|task| searched.locked.task(task)) else { return Ok(()) };
        let Some(summary) = calibration.samples()? else { return Ok(()) };
        // More of the same data would be some of the scored samples.
        let is_apart = calibration.axes.get("dataset") != own.dataset.as_ref()
            && !summary.digests.iter().any(|digest| scored.contains(digest));
        if is_apart && summary.available > summary.digests.len() {
            let count = summary.available.min(MORE_CALIBRATION * summary.digests.len());
            self.knobs.calibration.push(Changes { calibration_count: Some(count), ..Changes::default() });
        }
        Ok(())
    }
}

impl<'p> Driver<'p> for Tuner<'_, 'p> {
    fn finished(&mut self, task: &TaskRef<'p>, outcome: &mut Outcome) -> Vec<NewTask<'p>> {
        if outcome.status != Status::Cached {
            self.built.insert(task.id.clone());
        }
        if !self.awaited.finished(task, outcome) || self.tuned.error.is_some() {
            return Vec::new();
        }
        self.advance(task, outcome).unwrap_or_else(|error| {
            self.tuned.error = Some(error);
            Vec::new()
        })
    }
}

fn with_options(set: &Node) -> Changes {
    let entries = set.entries().unwrap_or_default().iter();
    let options = entries.map(|(key, value)| (key.text().unwrap_or_default().to_owned(), serde_json::json!(value)));
    Changes { options: options.collect(), ..Changes::default() }
}

fn measure_of<'t>(cell: &'t TaskRef) -> Result<&'t Measure> {
    match &cell.work {
        Work::Measure(measure) => Ok(measure),
        Work::Unsupported(why) => Err(Error::usage(format!("{} is unsupported: {why}", cell.id))),
        _ => Err(Error::crashed()),
    }
}

/// The digests of a finished cell's samples.
fn scored_samples(cell: &TaskRef) -> Result<HashSet<String>> {
    let samples = measure_of(cell)?.scored().map(|scored| cell.locked.task(scored.samples).samples()).transpose()?;
    Ok(samples.flatten().into_iter().flat_map(|summary| summary.digests).collect())
}

/// A variant that does not convert, or whose outputs are dead, is a result. A fault of the lab ends the search, and so
/// does an original that never gets as far as its outputs.
fn trial_of<'p>(changes: Changes, cell: &TaskRef<'p>, outcome: &Outcome, awaited: &Awaited<'p>) -> Result<Trial> {
    let failure = awaited.failure(cell);
    if let Some((failed, error)) = failure
        && (error.class != Class::Failed || (changes.is_original() && !failed.is(cell)))
    {
        awaited.check(cell)?;
    }
    Ok(Trial {
        changes,
        cell: outcome.measurement.as_deref().cloned().unwrap_or_default(),
        failure: failure.map(|(_, error)| error.clone()),
        unmet: outcome.unmet.clone(),
        is_cached: true,
        listed: Default::default(),
    })
}

#[cfg(test)]
mod best {
    use super::*;

    fn trial(calibration_count: usize, failure: Option<Error>) -> Trial {
        let changes = Changes { calibration_count: Some(calibration_count), ..Changes::default() };
        Trial {
            changes,
            cell: Default::default(),
            failure,
            unmet: Vec::new(),
            is_cached: false,
            listed: Default::default(),
        }
    }

    #[test]
    fn the_best_so_far_is_one_that_the_held_out_samples_passed() {
        let tuned = Tuned {
            trials: vec![trial(1, None), trial(2, None), trial(3, None)],
            held_out: vec![trial(1, Some(Error::failed("refused"))), trial(3, None)],
            ..Tuned::default()
        };
        assert_eq!(tuned.best().unwrap().changes.calibration_count, Some(3));
    }
}

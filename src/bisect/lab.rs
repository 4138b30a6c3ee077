//! Runs one bisection on the engine, and holds what it found against the stored results of its ends.

use super::ends::End;
use crate::progress::{Progress, WORD};
use boardrig_core::{Class, Digest, Error, Result, TaskContext, text};
use boardrig_engine::driver::bisect::{Bisected, Bisector, Journal, Question, Space, Visit};
use boardrig_engine::states::{Between, Restorer};
use boardrig_engine::{Backends, Engine, Event, Settings};
use boardrig_lock::Lockfile;
use boardrig_recipe::Project;
use boardrig_results::judge::causes;
use boardrig_results::{Accepted, Bisection, Cause, Measurement, Movement, OnBoard};
use console::style;
use std::cell::RefCell;
use std::time::Duration;

/// The pins explain a stored change unless they leave more than this share of the figure, or half that and the lab has
/// changed too. Less than that is drift.
const UNEXPLAINED: f64 = 0.1;

/// What a bisection runs with.
pub struct Lab<'a> {
    pub project: &'a Project,
    pub lockfile: &'a Lockfile,
    /// `--board`.
    pub boards: &'a [String],
    pub settings: Settings,
    pub backends: Backends,
    pub ctx: &'a TaskContext,
}

/// What it is to find out.
pub struct Inquiry {
    /// Its id.
    pub cell: String,
    pub good: End,
    pub bad: End,
    pub question: Question,
    pub budget: Option<Duration>,
}

impl Lab<'_> {
    /// An `Err` means that no board was leased.
    pub fn bisect(&self, inquiry: Inquiry, run_id: &str, progress: &mut Progress) -> Result<Bisected> {
        let Inquiry { cell, good, bad, question, budget } = inquiry;
        check_restorable(&good, &bad)?;
        let workspace = self.backends.workspace.clone();
        let mut restorer = Restorer::new(self.project, self.lockfile, &cell, self.boards, workspace, self.ctx)?;
        let mut states = [good.state.clone(), bad.state.clone()];
        for (state, end) in states.iter_mut().zip([&good, &bad]) {
            restorer.complete(state, end.landmark.as_ref()).map_err(|error| error.during(&end.name))?;
        }
        let fingerprints = [restorer.fingerprint(&states[0])?, restorer.fingerprint(&states[1])?];
        let summaries =
            [&good, &bad].map(|end| stored(end).map(|one| one.accepted.setup.pins.clone()).unwrap_or_default());
        let mut space = Between::new(restorer, states, summaries)?;
        let ends = space.ends();
        let changes = space.changes(ends[0], ends[1]);
        let differences = if changes.is_empty() {
            "no pin differs".to_owned()
        } else {
            format!("they differ in {}", text::list(changes))
        };
        progress.say(&line("bisecting", &format!("{cell} from {} to {}: {differences}", good.name, bad.name)));

        let change = question.change.as_ref().map(|change| &change.written);
        let key = Digest::of_json(&(
            &cell,
            ends.map(|end| space.key(end)),
            fingerprints,
            &question.metric,
            change,
            self.boards,
        ));
        let journal = Journal::open(self.project.state_dir().join("bisect").join(key.short() + ".json"));
        if journal.pairs() > 0 {
            progress.say(&line("resuming", &format!("after {}", text::count(journal.pairs(), "pair"))));
        }
        let board = stored(&bad).or(stored(&good)).map(|one| one.board.to_owned());
        let progress = RefCell::new(progress);
        let show = |visit: &Visit| progress.borrow().say(&describe(visit));
        let mut bisector = Bisector::new(&mut space, question, journal, board, budget, &show);
        let settings = Settings { fail_fast: false, keeps_ingredients: false, ..self.settings };
        let engine = Engine::new(run_id, settings, self.backends.clone(), &self.ctx.cancel);
        let tasks = bisector.start();
        engine.drive(tasks, &mut bisector, &mut |event: Event| progress.borrow_mut().show_briefly(&event));

        let mut bisected = bisector.conclude();
        if let Some(error) = &bisected.error {
            let command = format!("boardrig bisect {}", text::shell_word(cell.trim_start_matches("benchmark/")));
            let resume =
                if error.class == Class::Lab { format!("; `{command}` goes on from there") } else { String::new() };
            bisected.bisection.open = Some(format!("the search was cut short: {}{resume}", error.first_line()));
        } else if let Some((good, bad)) = stored(&good).zip(stored(&bad)) {
            hold_against_stored(&mut bisected, good, bad);
        }
        if good.is_baseline {
            doubt_likeness(&mut bisected.bisection, &bad.regressed);
        }
        Ok(bisected)
    }
}

fn stored(end: &End) -> Option<OnBoard<'_>> {
    end.stored.as_ref().map(|(board, accepted)| OnBoard { board, accepted })
}

/// A result of format 1 has no ingredients, so only its commits can be put back.
fn check_restorable(good: &End, bad: &End) -> Result<()> {
    let Some((old, new)) = stored(good).zip(stored(bad)) else { return Ok(()) };
    let Some(bare) = [good, bad].into_iter().find(|end| end.state.ingredients.is_empty()) else { return Ok(()) };
    let mut pins = changed_pins(&causes::results(old, new));
    pins.retain(|pin| !good.state.commits.contains_key(pin) && !causes::is_product(pin));
    if pins.is_empty() {
        return Ok(());
    }
    let message = format!("{} does not record what it takes to put back its {}", bare.name, text::list(pins));
    Err(Error::usage(message).help("`SOURCE=REV` for both ends searches one source, with all else as it is today"))
}

fn changed_pins(causes: &[Cause]) -> Vec<String> {
    let pins =
        causes.iter().filter_map(|cause| if let Cause::Pin { pin, .. } = cause { Some(pin.clone()) } else { None });
    pins.collect()
}

/// Adds what else changed, if the stored results are further apart than the two ends are now.
fn hold_against_stored(bisected: &mut Bisected, good: OnBoard, bad: OnBoard) -> Option<()> {
    let [good_now, bad_now]: &[Measurement; 2] = bisected.ends.as_ref()?;
    let bisection = &bisected.bisection;
    let metric = &bisection.ends.as_ref()?.metric;
    let new = bad.accepted.metrics.get(metric)?;
    let old = good.accepted.metrics.get(metric)?.converted(new.unit.as_deref())?;

    let mut causes = causes::results(good, bad);
    causes.retain(|cause| match cause {
        Cause::Pin { pin, .. } => good_now.provenance.pins.get(pin) == bad_now.provenance.pins.get(pin),
        Cause::Count { .. } => false,
        _ => true,
    });
    let mut not_restored = changed_pins(&causes);
    not_restored.retain(|pin| !causes::is_product(pin) && is_in_both(pin, [good.accepted, bad.accepted]));
    let stored_ratio = new.value() / old.value();
    let has_moved = if bisection.ends_differ? {
        let rest = (stored_ratio / bisected.ratio? - 1.0) * (stored_ratio - 1.0).signum();
        rest > if causes.is_empty() { UNEXPLAINED } else { UNEXPLAINED / 2.0 }
    } else {
        bisected.is_change(old.value(), new.value())
    };
    let bisection = &mut bisected.bisection;
    if has_moved && !not_restored.is_empty() {
        let pins = causes.iter().filter(|cause| matches!(cause, Cause::Pin { pin, .. } if not_restored.contains(pin)));
        let pins = text::list(pins.map(Cause::to_string));
        bisection.ends_differ = bisection.ends_differ.filter(|differ| *differ);
        bisection.open = Some(format!(
            "the stored results are further apart than the ends are now, and this could not be put back: {pins}"
        ));
    } else if has_moved {
        bisection.stored_change = Some(new.notation().difference(old.value(), new.value()));
        bisection.lab = causes;
    }
    Some(())
}

/// A regression that is not in a figure's level, such as one of stalls, is not cleared by levels that are alike.
fn doubt_likeness(bisection: &mut Bisection, regressed: &[Movement]) {
    if bisection.ends_differ != Some(false) || bisection.stored_change.is_some() {
        return;
    }
    let Some(ends) = &bisection.ends else { return };
    let movement = regressed.iter().find(|movement| movement.metric == ends.metric);
    if let Some(reason) = movement.and_then(|movement| movement.change.reason.as_ref()) {
        bisection.open =
            Some(format!("the levels are alike, {ends}, and pairs cannot follow what regressed: {reason}"));
        bisection.ends_differ = None;
    }
}

/// Whether both ends have this pin. What only one has comes and goes with a recipe.
fn is_in_both(pin: &str, ends: [&Accepted; 2]) -> bool {
    ends.iter().all(|end| end.setup.pins.contains_key(pin))
}

fn line(word: &str, rest: &str) -> String {
    format!("{:>WORD$} {rest}", style(word).cyan().bold().for_stderr())
}

fn describe(visit: &Visit) -> String {
    let [from, to] = &visit.states;
    match &visit.result {
        Ok(pair) => line("measured", &format!("{to} against {from}: {} {}", pair.metric, pair.change)),
        Err(broken) => line("skipped", &format!("{}: {}", visit.states[broken.side], broken.why)),
    }
}

//! Puts a search into words, for the terminal and the report alike.

use crate::progress::WORD;
use crate::study::shown;
use boardrig_core::text;
use boardrig_engine::driver::tune::{Stage, Trial, Tuned};
use boardrig_engine::plan::{Changes, Study};
use boardrig_report::tuning::{Row, Search};
use boardrig_results::metrics::definitions::{OUTPUT_COSINE, OUTPUT_ERROR, SUBGRAPHS};
use boardrig_results::wording::Notation;
use boardrig_results::{Category, Finding};
use console::style;
use indexmap::{IndexMap, IndexSet};

/// With more nodes than this, a trial's line counts them.
const MAX_NAMED: usize = 2;

/// What has been said so far.
pub struct Words {
    /// The metrics that the cell's `require` is about.
    required: Vec<String>,
    /// The score that is shown for every trial: one that is missed, or else one that is required.
    score: Option<String>,
    /// A trial's number is its place here, from 1.
    trials: IndexSet<Changes>,
}

impl Words {
    pub fn new(study: &Study) -> Words {
        Words { required: study.required.clone(), score: None, trials: IndexSet::new() }
    }

    /// The line for a trial that has just ended.
    pub fn line(&mut self, stage: Stage, trial: &Trial) -> Option<String> {
        if self.score.is_none() && trial.failure.is_none() {
            self.score = Some(score_to_show(trial, &self.required));
        }
        let (number, _) = self.trials.insert_full(trial.changes.clone());
        let (word, what) = match stage {
            Stage::Searched => (format!("trial {}", number + 1), describe(&trial.changes)),
            Stage::HeldOut if trial.changes.is_original() => return None,
            Stage::HeldOut => ("held out".to_owned(), format!("trial {}", number + 1)),
            Stage::Final => ("whole cell".to_owned(), format!("trial {}", number + 1)),
        };
        let mut figures = Vec::from_iter(self.score_of(trial).map(|value| format!("{} {value}", self.score())));
        if let Some(subgraphs) = trial.cell.metrics.get(SUBGRAPHS.name) {
            figures.push(text::count(subgraphs.value as usize, "subgraph"));
        }
        figures.extend(trial.latency().map(|ms| format!("{} ms", text::number(ms))));
        let conditions = trial.unmet.iter().map(|finding| match finding {
            Finding::Unmet(unmet) | Finding::ScoreUnmet(unmet) => unmet.condition.clone(),
            other => other.to_string(),
        });
        let result = match &trial.failure {
            Some(error) => format!("failed: {error}"),
            None if trial.is_met() => format!("{}; met", figures.join(", ")),
            None => format!("{}; misses {}", figures.join(", "), text::list(conditions)),
        };
        let word = if trial.is_met() { style(word).green() } else { style(word).yellow() };
        let cached = if trial.is_cached && stage == Stage::Searched { " (cached)" } else { "" };
        Some(format!("{:>WORD$} {}", word.bold().for_stderr(), shown(&format!("{what}{cached}: {result}"))))
    }

    fn score(&self) -> &str {
        self.score.as_deref().unwrap_or(OUTPUT_ERROR.name)
    }

    fn score_of(&self, trial: &Trial) -> Option<String> {
        let metric = trial.cell.metrics.get(self.score())?;
        let notation = if self.score() == OUTPUT_ERROR.name { Notation::Plain } else { metric.notation() };
        Some(notation.amount(metric.value))
    }

    fn row<'a>(&self, trial: &'a Trial, original: Option<&Trial>) -> Row<'a> {
        let time_change = original.and_then(|original| trial.time_against(original)).map(|(ratio, is_clear)| {
            format!("{}{}", Notation::Plain.difference(1.0, ratio), if is_clear { "" } else { ", within noise" })
        });
        Row {
            label: self.trials.get_index_of(&trial.changes).map(|number| (number + 1).to_string()).unwrap_or_default(),
            changes: describe(&trial.changes),
            raised: trial.changes.raised().len(),
            score: self.score_of(trial),
            latency: trial.latency(),
            time_change,
            is_met: trial.is_met(),
            why: why_not(trial),
            cell: &trial.cell,
        }
    }

    /// The whole search. `was_cut_short` says that an error has ended it.
    pub fn search<'a>(
        &'a self,
        study: &'a Study,
        tuned: &'a Tuned,
        yaml: Option<String>,
        was_cut_short: bool,
    ) -> Search<'a> {
        let original = tuned.finals.first();
        let mut finals = Vec::from_iter(tuned.finals.iter().map(|trial| self.row(trial, original)));
        if let Some((float, precision)) = tuned.float.as_ref().zip(study.float_precision()) {
            finals.push(Row {
                label: precision.clone(),
                changes: format!("the model in {precision}"),
                ..self.row(float, original)
            });
        }
        let mut sentences = match (tuned.best(), &tuned.winner) {
            (Some(winner), Some(_)) => self.success(tuned, winner),
            (Some(best), None) => self.shortfall(tuned, best, was_cut_short),
            (None, _) => Vec::new(),
        };
        let notes = tuned.trials.iter().take(1).flat_map(|trial| trial.cell.judgement.sentences(Category::Note));
        sentences.extend(notes.map(|note| format!("Note: {note}.")));
        if let Some((best, original)) = tuned.best().zip(tuned.trials.first()) {
            sentences.extend(best.listed.notes.iter().filter(|note| !original.listed.notes.contains(note)).cloned());
        }
        let trials = tuned.trials.iter().map(|trial| self.row(trial, None)).collect();
        Search { cell: &study.id, is_met: tuned.winner.is_some(), sentences, yaml, score: self.score(), trials, finals }
    }

    fn success(&self, tuned: &Tuned, winner: &Trial) -> Vec<String> {
        let conversions = text::count(tuned.trials.len(), "conversion");
        let mut sentences = vec![if winner.changes.is_original() {
            format!("The cell meets its conditions as it is, and nothing better was found in {conversions}.")
        } else {
            format!("Met after {conversions}: {}.", describe(&winner.changes))
        }];
        if let Some(held_out) = tuned.held_out.iter().find(|trial| trial.changes == winner.changes)
            && let Some((metric, value)) = held_out.cell.metrics.get(self.score()).zip(self.score_of(held_out))
        {
            let samples = text::count(metric.n, "sample");
            sentences.push(format!("On {samples} that the search never saw, {} is {value}.", self.score()));
        }
        let refused = tuned.held_out.iter().filter(|trial| !trial.is_met() && !trial.changes.is_original()).count();
        if refused > 0 {
            sentences.push(format!("Those samples had refused {} before.", text::count(refused, "other variant")));
        }
        let timed = tuned.finals.iter().find(|trial| trial.changes == winner.changes && trial.latency().is_some());
        match timed.map(|timed| tuned.float.as_ref().and_then(|float| timed.time_against(float))) {
            None => sentences.push("Nothing was timed, so this is the variant that changes least.".to_owned()),
            Some(Some((ratio, true))) if ratio > 1.0 => {
                sentences.push(format!("It takes {ratio:.2} times as long as the float model on this board."));
            }
            Some(_) => {}
        }
        if tuned.is_out_of_budget {
            sentences.push("The budget ended the search, so a larger `--budget` may find a faster variant.".to_owned());
        }
        sentences
    }

    fn shortfall(&self, tuned: &Tuned, best: &Trial, was_cut_short: bool) -> Vec<String> {
        let conversions = text::count(tuned.trials.len(), "conversion");
        let mut sentences = vec![if was_cut_short {
            format!("The search was cut short after {conversions}, and no variant is confirmed.")
        } else {
            format!("No variant met the conditions in {conversions}.")
        }];
        sentences.push(format!("The best so far: {}.", describe(&best.changes)));
        let tries = [
            (&tuned.trials, "On the searched samples"),
            (&tuned.held_out, "On the held-out samples"),
            (&tuned.finals, "As the whole cell"),
        ];
        for (trials, how) in tries {
            if let Some(missed) = trials.iter().find(|trial| trial.changes == best.changes && !trial.is_met()) {
                sentences.push(format!("{how}: {}.", why_not(missed)));
                break;
            }
        }
        if tuned.is_beyond_layers {
            let why = "It misses them with every layer raised, so look elsewhere, such as at the format of its input.";
            sentences.push(why.to_owned());
        }
        if tuned.is_out_of_budget {
            sentences.push("The budget ended the search. With a larger `--budget` it goes on from here.".to_owned());
        }
        sentences
    }
}

fn score_to_show(first: &Trial, required: &[String]) -> String {
    let missed = first.unmet.iter().filter_map(|finding| match finding {
        Finding::Unmet(unmet) => Some(unmet.metric.as_str()),
        _ => None,
    });
    let mut names = missed.chain(required.iter().map(String::as_str)).chain([OUTPUT_COSINE.name]);
    let score = names.find(|name| first.cell.metrics.get(*name).is_some_and(|metric| metric.role.is_scored()));
    score.unwrap_or(OUTPUT_ERROR.name).to_owned()
}

fn why_not(trial: &Trial) -> String {
    let failure = trial.failure.iter().map(ToString::to_string);
    Vec::from_iter(failure.chain(trial.unmet.iter().map(ToString::to_string))).join("; ")
}

/// Such as `method Entropy, conv7 in fp32`.
fn describe(changes: &Changes) -> String {
    let mut parts = Vec::new();
    for (option, value) in &changes.options {
        parts.push(format!("{option} {}", value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
    }
    parts.extend(changes.calibration_count.map(|count| text::count(count, "calibration sample")));
    let mut alike: IndexMap<_, Vec<&str>> = IndexMap::new();
    for (name, change) in &changes.nodes {
        alike.entry(change).or_default().push(name);
    }
    for (change, names) in alike {
        let nodes = if names.len() > MAX_NAMED { text::count(names.len(), "layer") } else { names.join(" and ") };
        let device = change.on.as_ref().map(|device| format!(" on the {device}")).unwrap_or_default();
        parts.push(format!("{nodes}{device} in {}", change.precision));
    }
    if parts.is_empty() { "the original".to_owned() } else { parts.join(", ") }
}

//! Which cell of a set is best, said only where it is true. Cells that took turns, or were scored on the same samples,
//! are compared in pairs; others differ only if their intervals do not overlap.

use super::cell::amount;
use super::group::{Entry, Row};
use crate::scores;
use boardrig_core::text;
use boardrig_recipe::Better;
use boardrig_results::judge::paired;
use boardrig_results::metrics::definitions::{self, Role};
use boardrig_results::metrics::stats;
use boardrig_results::{Figure, Metric};
use std::collections::{BTreeMap, BTreeSet};

/// Two cells that are alike differ this clearly once in twenty comparisons, as with 95% intervals.
const SIGNIFICANCE: f64 = 0.05;
/// A winner whose tail is this many times worse than the next cell's is not simply the better one.
const WORSE_TAIL: f64 = 1.5;

/// The interval, or with too few invocations for one, their range. One timing alone shows nothing of its noise.
fn range(metric: &Metric) -> Option<(f64, f64)> {
    let values = stats::sorted(&metric.observations());
    metric.low.zip(metric.high).or((metric.invocations.len() != 1).then(|| (values[0], values[values.len() - 1])))
}

fn overlap(a: &Metric, b: &Metric) -> bool {
    range(a).zip(range(b)).is_none_or(|(a, b)| a.0 <= b.1 && b.0 <= a.1)
}

/// Whether the first cell is clearly better than the second in this metric.
fn beats(first: &Entry, second: &Entry, name: &str) -> bool {
    let Some((a, b)) = first.cell.metrics.get(name).zip(second.cell.metrics.get(name)) else { return false };
    let is_lower_better = scores::is_lower_better(a);
    match paired::compare(first.cell, second.cell, name) {
        Some(paired) => paired.chance < SIGNIFICANCE && (paired.ratio > 1.0) == is_lower_better,
        None => !overlap(a, b) && (b.value > a.value) == is_lower_better,
    }
}

/// Whether the first cell is clearly the more accurate. Two scores may overlap although their losses against one float
/// model do not, since each loss is taken on the same samples.
fn is_more_accurate(first: &Entry, second: &Entry, score: &str) -> bool {
    if beats(first, second, score) {
        return true;
    }
    let [own, other] = [first, second].map(|entry| {
        let float = entry.cell.metrics.get(&definitions::in_float(score))?;
        Some((entry.cell.axes.get("model"), float.value, entry.cell.with_role(Role::Loss)?))
    });
    own.zip(other).is_some_and(|((model, float, loss), (other_model, other_float, other_loss))| {
        model == other_model && float == other_float && loss.value < other_loss.value && !overlap(loss, other_loss)
    })
}

/// Ranks a set that is sorted by value, best first, and says who won.
/// Returns the sentence that names the winner, and the remarks that follow it.
pub fn conclude(set: &mut [Entry], name: &str, score: Option<&str>, settings_differ: bool) -> (String, String) {
    if set.iter().filter_map(|entry| entry.metric).any(|metric| range(metric).is_none()) {
        return ("One invocation shows nothing of the noise, so these are not ranked.".to_owned(), String::new());
    }
    // On a board whose speed swings, the cell that wins the rounds need not have the better median.
    for start in 1..set.len() {
        for at in (1..=start).rev() {
            if !beats(&set[at], &set[at - 1], name) {
                break;
            }
            set.swap(at, at - 1);
        }
    }
    let metrics: Vec<&Metric> = set.iter().filter_map(|entry| entry.metric).collect();
    let mut leader = 0;
    for at in 0..set.len() {
        if beats(&set[leader], &set[at], name) {
            leader = at;
        }
        set[at].row.rank = Some(leader + 1);
        set[at].row.tied = leader != at;
        set[leader].row.tied = leader != at;
    }
    let set = &*set;
    let is_speed = matches!(metrics[0].role, Role::Latency | Role::WallTime | Role::Rate);
    let best = if is_speed { "fastest".to_owned() } else { format!("best by {name}") };
    let winners = set.iter().filter(|entry| entry.row.rank == Some(1)).map(|entry| short_name(entry, set));
    let result = match &winners.collect::<Vec<_>>()[..] {
        [only] => {
            let rounds = paired::compare(set[0].cell, set[1].cell, name).filter(|paired| paired.chance < SIGNIFICANCE);
            let ratio = rounds.map_or(metrics[1].value / metrics[0].value, |rounds| rounds.ratio);
            let rival = short_name(&set[1], set);
            let lead = match ratio.max(ratio.recip()) {
                ratio if !is_speed || !ratio.is_finite() || ratio <= 1.0 => format!("ahead of {rival}"),
                ratio if rounds.is_some() => format!("{ratio:.2}× the speed of {rival}, round by round"),
                ratio => format!("{ratio:.2}× the speed of {rival}"),
            };
            format!("{only} is {best} at {}, {lead}", amount(metrics[0], metrics[0].value))
        }
        several => format!("{} are tied for {best}, within noise", joined_with_and(several)),
    };
    let first = &set[0].row;
    let start = match (first.timing, first.work.as_str()) {
        (None, "") => String::new(),
        (None, work) => format!("With {work}: "),
        (Some(letter), "") => format!("Timed as ({letter}): "),
        (Some(letter), work) => format!("Timed as ({letter}), with {work}: "),
    };
    let doubt = if settings_differ { ", under settings that differ" } else { "" };
    let mut remarks = tail(set).unwrap_or_default();
    remarks.extend(score.and_then(|score| accuracy(set, score)));
    remarks.extend(most_efficient(set, "watt", |row| row.fps_per_watt));
    remarks.extend(most_efficient(set, "unit price", |row| row.fps_per_price));
    (format!("{start}{result}{doubt}."), remarks)
}

/// A remark, if the first cell's slow samples are far slower than those of the cell that it beat.
fn tail(set: &[Entry]) -> Option<String> {
    let metric = set[0].metric?;
    let own = Figure::of("", set[0].cell, metric).tail()?;
    let rival = Figure::of("", set[1].cell, set[1].metric?).tail()?;
    let factor = if metric.better == Some(Better::Lower) { own / rival } else { rival / own };
    let first = format!("{} is at {}", short_name(&set[0], set), amount(metric, own));
    let second = format!("{} for {}", amount(metric, rival), short_name(&set[1], set));
    (factor > WORSE_TAIL).then(|| format!(" The slowest tenth of the samples of {first}, against {second}."))
}

fn score_text(score: &Metric) -> String {
    if score.role.is_accuracy() { format!("{:.1}%", score.value * 100.0) } else { amount(score, score.value) }
}

/// What the first cell's speed costs in accuracy, so that a model that quantisation has ruined does not simply win.
fn accuracy(set: &[Entry], name: &str) -> Option<String> {
    let first = &set[0];
    let own = first.score.filter(|score| !scores::is_exact(score))?;
    let float = first.cell.metrics.get(&definitions::in_float(name));
    let mut notes = if own.n > 1 { format!(" on {}", text::count(own.n, "sample")) } else { String::new() };
    notes.extend(own.flag.map(|flag| format!(" ({})", flag.name())));
    notes.extend(float.map(|float| format!(", against {} in float", score_text(float))));
    let others = set[1..].iter().filter_map(|entry| Some((entry, entry.score?)));
    let alike = Vec::from_iter(others.filter(|(_, score)| score.scope == own.scope && score.flag == own.flag));
    let better = alike.iter().filter(|(entry, _)| is_more_accurate(entry, first, name));
    if let Some((entry, best)) = better.max_by(|a, b| scores::quality(a.1).total_cmp(&scores::quality(b.1))) {
        notes += &format!("; {} is more accurate, at {}", short_name(entry, set), score_text(best));
    } else if !alike.is_empty() {
        notes += "; none is clearly more accurate";
    }
    let who = if first.row.tied { format!(" of {}", short_name(first, set)) } else { String::new() };
    Some(format!(" {}{who}: {}{notes}.", definitions::heading(name), score_text(own)))
}

/// A board that is in the set only once needs no more than its name.
fn short_name<'a>(entry: &'a Entry, set: &[Entry]) -> &'a str {
    let alone = set.iter().filter(|other| other.row.board == entry.row.board).count() == 1;
    if alone { &entry.row.board } else { &entry.row.rival }
}

fn joined_with_and(names: &[&str]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", text::list(others)),
        _ => names.concat(),
    }
}

/// Who gives the most frames for a cost, if it is known of all and the boards differ. The timing's noise makes ties.
fn most_efficient(set: &[Entry], cost: &str, get: fn(&Row) -> Option<f64>) -> Option<String> {
    let mut ranges = Vec::new();
    for entry in set {
        let value = get(&entry.row)?;
        let (low, high) = range(entry.metric?)?;
        let noise = (high - low) / entry.metric?.value / 2.0;
        ranges.push((short_name(entry, set), value * (1.0 - noise), value * (1.0 + noise)));
    }
    let bar = ranges.iter().map(|(_, low, _)| *low).reduce(f64::max)?;
    let best = Vec::from_iter(ranges.iter().filter(|(_, _, high)| *high >= bar).map(|(name, ..)| *name));
    let several_boards = set.iter().any(|entry| entry.row.board != set[0].row.board);
    if several_boards { Some(format!(" Most FPS per {cost}: {}.", joined_with_and(&best))) } else { None }
}

/// The settings and probes, such as a power mode, on which the cells of a set disagree.
pub fn conditions(set: &[Entry]) -> Vec<String> {
    let mut seen: BTreeMap<&str, BTreeMap<&str, BTreeSet<&str>>> = BTreeMap::new();
    for entry in set {
        for (fact, value) in &entry.cell.conditions.facts {
            if let Some(name) = fact.strip_prefix("setting.").or(fact.strip_prefix("probe.")) {
                seen.entry(name).or_default().entry(value).or_default().insert(&entry.row.board);
            }
        }
    }
    let mut sentences = Vec::new();
    for (name, values) in seen.into_iter().filter(|(_, values)| values.len() > 1) {
        let values = values.iter().map(|(value, boards)| format!("{value} on {}", text::list(boards)));
        sentences.push(format!("{name} differs: {}.", values.collect::<Vec<_>>().join("; ")));
    }
    sentences
}

/// Whether `a` is as good as `b` in speed and in accuracy, and clearly better in one. `None` unless scored alike.
fn dominates(a: &Entry, b: &Entry, name: &str, score: Option<&str>) -> Option<bool> {
    let (own, other) = a.score.zip(b.score).filter(|(a, b)| a.scope == b.scope && a.flag == b.flag)?;
    let is_faster = beats(a, b, name);
    let is_as_fast = is_faster || a.cost <= b.cost && !beats(b, a, name);
    let lead = scores::quality(own) - scores::quality(other);
    Some(is_as_fast && lead >= 0.0 && (is_faster || lead > 0.0 && is_more_accurate(a, b, score?)))
}

/// Marks the cells that no other dominates, as the Pareto front. Scores from a simulator have a front of their own.
pub fn mark_front(set: &mut [Entry], name: &str, score: Option<&str>) {
    if set.iter().filter_map(|entry| entry.score).all(scores::is_exact) {
        return;
    }
    for at in 0..set.len() {
        let contests: Vec<bool> = set.iter().filter_map(|other| dominates(other, &set[at], name, score)).collect();
        set[at].row.on_front = contests.len() > 1 && !contests.contains(&true);
    }
}

//! Which cell is best, said only where it is true.
//!
//! A group is one model, or one general benchmark. Within it, a set is the valid, really measured cells that did the
//! same work and were timed alike; ranks exist only inside a set, and cells whose intervals overlap share one.

use super::cell::{Figure, SCORES, main_metric, sorted_samples};
use super::{anchor, board_of, label};
use crate::base::text;
use crate::metrics::units;
use crate::recipe::Better;
use crate::report::chart::{Chart, comparison};
use crate::results::{Flag, Measurement, Metric};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// The axes along which cells compete. Any other axis changes the work.
const RIVALS: [&str; 4] = ["board", "backend", "precision", "variant"];
const ROWS_PER_CHART: usize = 16;

#[derive(Serialize)]
pub struct Group {
    title: String,
    benchmark: String,
    model: Option<String>,
    metric: String,
    score: Option<&'static str>,
    /// Who won, for each set with a contest.
    conclusions: Vec<String>,
    /// What makes the cells unlike.
    caveats: Vec<String>,
    rows: Vec<Row>,
    pub bars: Vec<Chart>,
    pub pareto: Option<Chart>,
    pub distributions: Vec<Chart>,
}

#[derive(Clone, Serialize)]
struct Row {
    label: String,
    anchor: Option<String>,
    board: String,
    /// The axes that change the work, and those that compete, apart from the board.
    work: String,
    stack: String,
    figure: Option<Figure>,
    score: Option<Figure>,
    rank: Option<usize>,
    tied: bool,
    /// A letter for the way it was timed, where a group has several.
    timing: Option<char>,
    /// Why it is not ranked.
    mark: Option<String>,
    source: Option<String>,
    on_front: bool,
    fps: Option<f64>,
    fps_per_watt: Option<f64>,
    fps_per_price: Option<f64>,
}

struct Entry<'a> {
    cell: &'a Measurement,
    metric: Option<&'a Metric>,
    score: Option<&'a Metric>,
    /// The index of its set, and of its way of timing.
    set: Option<(usize, usize)>,
    row: Row,
}

pub fn groups(measured: &[Measurement], published: &[Measurement], wanted: &str) -> Vec<Group> {
    let model = |cell: &Measurement| cell.axes.get("model").map(|model| model.to_lowercase());
    let mut groups: IndexMap<(&str, Option<String>), Vec<&Measurement>> = IndexMap::new();
    measured.iter().for_each(|cell| groups.entry((&cell.benchmark, model(cell))).or_default().push(cell));
    for cell in published {
        let fits = |(benchmark, theirs): &(&str, Option<String>)| {
            *theirs == model(cell) && (theirs.is_some() || *benchmark == cell.benchmark)
        };
        let homes: Vec<_> = groups.keys().filter(|key| fits(key)).cloned().collect();
        for key in if homes.is_empty() { vec![(cell.benchmark.as_str(), model(cell))] } else { homes } {
            groups.entry(key).or_default().push(cell);
        }
    }
    let several = groups.keys().map(|(benchmark, _)| benchmark).collect::<BTreeSet<_>>().len() > 1;
    let mut all: Vec<Group> = groups.values().map(|cells| Group::new(cells, wanted, several)).collect();
    all.sort_by_key(|group| group.bars.is_empty());
    all
}

/// How a figure was timed, in words. Figures that differ in this are never ranked together.
fn timing(cell: &Measurement, metric: &Metric) -> String {
    let statistic =
        metric.statistic.as_ref().map_or("single runs".to_owned(), |statistic| format!("the tool's {statistic}"));
    let input = cell.facts.get("input").map(|shape| format!("input {shape}"));
    text::list(
        metric
            .scope
            .clone()
            .into_iter()
            .chain([statistic])
            .chain(input)
            .chain(metric.unit.iter().map(|unit| format!("in {unit}"))),
    )
}

/// The interval, or with too few invocations for one, their range. One timing alone shows nothing of its noise.
fn range(metric: &Metric) -> Option<(f64, f64)> {
    let values = crate::metrics::stats::sorted(&metric.observations());
    metric.low.zip(metric.high).or((metric.invocations.len() != 1).then(|| (values[0], values[values.len() - 1])))
}

fn overlap(a: &Metric, b: &Metric) -> bool {
    range(a).zip(range(b)).is_none_or(|(a, b)| a.0 <= b.1 && b.0 <= a.1)
}

impl Row {
    fn new(cell: &Measurement, name: &str, score: Option<&str>, varying: &BTreeSet<&str>) -> Row {
        let figure = |name: &str| cell.metrics.get(name).map(|metric| Figure::new(cell, name, metric));
        let value = |name: &str| cell.metrics.get(name).map(|metric| metric.value).filter(|value| *value > 0.0);
        let metric = cell.metrics.get(name);
        let seconds = metric.and_then(|metric| units::convert(metric.value, metric.unit.as_deref()?, "s"));
        let fps = value("fps").or(seconds.filter(|seconds| *seconds > 0.0).map(f64::recip)).filter(|_| cell.is_valid());
        let flags = cell
            .flags
            .iter()
            .filter(|flag| flag.invalidates())
            .map(|flag| flag.name())
            .reduce(|a, b| format!("{a}, {b}"));
        let mark = match metric {
            _ if !cell.is_valid() => Some(flags.unwrap_or(cell.status.name().to_owned())),
            _ if !cell.unmet.is_empty() => Some("unmet requirement".to_owned()),
            None if cell.flags.contains(&Flag::Published) => Some(Flag::Published.name()),
            None => Some(format!("no {name}")),
            Some(metric) => cell.origin(metric).map(Flag::name),
        };
        let shown = label(cell, |axis| varying.contains(axis));
        Row {
            label: if shown.is_empty() { label(cell, |axis| axis != "model") } else { shown },
            anchor: (!cell.flags.contains(&Flag::Published)).then(|| anchor(cell)),
            board: board_of(cell).to_owned(),
            work: label(cell, |axis| axis != "model" && !RIVALS.contains(&axis)),
            stack: label(cell, |axis| axis != "board" && RIVALS.contains(&axis)),
            figure: figure(name),
            score: score.and_then(figure),
            rank: None,
            tied: false,
            timing: None,
            mark,
            source: cell.facts.get("source").cloned(),
            on_front: false,
            fps,
            fps_per_watt: fps.zip(value("power_w")).map(|(fps, watts)| fps / watts),
            fps_per_price: fps.zip(cell.price.filter(|price| *price > 0.0)).map(|(fps, price)| fps / price),
        }
    }
}

impl Group {
    fn new(cells: &[&Measurement], wanted: &str, name_benchmark: bool) -> Group {
        let main = cells.iter().find_map(|cell| main_metric(cell, wanted));
        let (name, better) = (main.map_or(wanted, |(name, _)| name), main.and_then(|(_, metric)| metric.better));
        let score = SCORES
            .into_iter()
            .find(|score| *score != name && cells.iter().any(|cell| cell.metrics.contains_key(*score)));
        let axes = cells.iter().flat_map(|cell| cell.axes.keys());
        let varies = |axis: &&String| {
            *axis != "model" && cells.iter().any(|cell| cell.axes.get(*axis) != cells[0].axes.get(*axis))
        };
        let varying: BTreeSet<&str> = axes.filter(varies).map(String::as_str).collect();

        let (mut sets, mut timings) = (IndexSet::new(), IndexSet::new());
        let mut entries: Vec<Entry> = Vec::new();
        for cell in cells {
            let (row, metric) = (Row::new(cell, name, score, &varying), cell.metrics.get(name));
            let timed = metric.filter(|_| row.mark.is_none()).map(|metric| timings.insert_full(timing(cell, metric)).0);
            let set = timed.map(|timed| (sets.insert_full((row.work.clone(), timed)).0, timed));
            entries.push(Entry { cell, metric, score: score.and_then(|score| cell.metrics.get(score)), set, row });
        }
        let cost = |entry: &Entry| {
            entry
                .metric
                .zip(better)
                .map_or(0.0, |(metric, better)| if better == Better::Lower { metric.value } else { -metric.value })
        };
        let place = |entry: &Entry| {
            (entry.set.is_none(), entry.set, entry.metric.is_none(), entry.cell.is_valid() == entry.set.is_some())
        };
        entries.sort_by(|a, b| place(a).cmp(&place(b)).then(cost(a).total_cmp(&cost(b))));

        let (benchmark, model) = (cells[0].benchmark.clone(), cells[0].axes.get("model").cloned());
        let title = match &model {
            Some(model) if name_benchmark => format!("{model} ({benchmark})"),
            model => model.as_ref().unwrap_or(&benchmark).clone(),
        };
        let (mut conclusions, mut caveats) = (Vec::new(), Vec::new());
        let letter = |timed: usize| (timings.len() > 1).then(|| char::from(b'A' + (timed % 26) as u8));
        if timings.len() > 1 {
            let ways =
                timings.iter().enumerate().filter_map(|(timed, way)| Some(format!("({}) {way}", letter(timed)?)));
            caveats.push(format!("Not timed alike, so ranked apart: {}.", ways.collect::<Vec<_>>().join("; ")));
        }
        for set in entries.chunk_by_mut(|a, b| a.set == b.set) {
            let Some((_, timed)) = set[0].set else { continue };
            set.iter_mut().for_each(|entry| entry.row.timing = letter(timed));
            if set.len() < 2 || better.is_none() {
                continue;
            }
            let differences = conditions(set);
            let mut among = Vec::from_iter(letter(timed).map(|letter| format!("Among those timed as ({letter})")));
            among.extend(
                Some(set[0].row.work.clone())
                    .filter(|work| !work.is_empty())
                    .map(|work| format!("{} {work}", if among.is_empty() { "With" } else { "with" })),
            );
            let start = if among.is_empty() { String::new() } else { format!("{}: ", among.join(" ")) };
            conclusions.push(format!(
                "{start}{}{}.",
                rank(set, name),
                if differences.is_empty() { "" } else { ", under settings that differ" }
            ));
            caveats.extend(differences.into_iter().filter(|caveat| !caveats.contains(caveat)).collect::<Vec<_>>());
            mark_front(set, cost);
        }
        let unit = main.and_then(|(_, metric)| metric.unit.as_ref()).filter(|unit| units::of_name(name) != Some(unit));
        let axis = format!("{name}{}", unit.map(|unit| format!(" ({unit})")).unwrap_or_default());
        Group {
            bars: bars(&title, &axis, better, &entries),
            pareto: score.and_then(|score| pareto(&title, (&axis, score), &entries)),
            distributions: distributions(&title, &entries),
            rows: entries.into_iter().map(|entry| entry.row).collect(),
            metric: name.to_owned(),
            title,
            benchmark,
            model,
            score,
            conclusions,
            caveats,
        }
    }
}

/// Ranks a set that is sorted best first, and says who won.
fn rank(set: &mut [Entry], name: &str) -> String {
    let metrics: Vec<&Metric> = set.iter().filter_map(|entry| entry.metric).collect();
    if metrics.iter().any(|metric| range(metric).is_none()) {
        return "One invocation shows nothing of the noise, so these are not ranked".to_owned();
    }
    let mut leader = 0;
    for at in 0..set.len() {
        leader = if overlap(metrics[leader], metrics[at]) { leader } else { at };
        set[at].row.rank = Some(leader + 1);
        set[at].row.tied = leader != at;
        set[leader].row.tied = leader != at;
    }
    let is_speed = name == "fps"
        || set[0].row.fps.is_some()
            && metrics[0].unit.as_deref().is_some_and(|unit| units::convert(1.0, unit, "s").is_some());
    let best = if is_speed { "fastest".to_owned() } else { format!("best by {name}") };
    let names: Vec<String> = set
        .iter()
        .map(|entry| {
            entry
                .row
                .label
                .replace(&format!(" · {}", entry.row.work), if entry.row.work.is_empty() { " · " } else { "" })
        })
        .collect();
    let winners = set.iter().filter(|entry| entry.row.rank == Some(1)).count();
    if winners > 1 {
        return format!(
            "{} and {} are tied for {best}, within noise",
            text::list(&names[..winners - 1]),
            names[winners - 1]
        );
    }
    let (first, second) = (metrics[0].value, metrics[1].value);
    let lead = match first.max(second) / first.min(second) {
        ratio if is_speed && ratio.is_finite() && ratio > 1.0 => format!("{ratio:.2}× the speed of"),
        _ => "ahead of".to_owned(),
    };
    format!("{} is {best} at {}, {lead} {}", names[0], crate::judge::amount(metrics[0], first), names[1])
}

/// The settings and probes, such as a power mode, on which the cells of a set disagree.
fn conditions(set: &[Entry]) -> Vec<String> {
    let mut seen: BTreeMap<&str, BTreeMap<&str, BTreeSet<&str>>> = BTreeMap::new();
    for entry in set {
        for (fact, value) in &entry.cell.facts {
            if let Some(name) = fact.strip_prefix("setting.").or(fact.strip_prefix("probe.")) {
                seen.entry(name).or_default().entry(value).or_default().insert(&entry.row.board);
            }
        }
    }
    let describe = |(name, values): (&str, BTreeMap<&str, BTreeSet<&str>>)| {
        let values: Vec<String> =
            values.iter().map(|(value, boards)| format!("{value} on {}", text::list(boards))).collect();
        format!("{name} differs: {}.", values.join("; "))
    };
    seen.into_iter().filter(|(_, values)| values.len() > 1).map(describe).collect()
}

/// A cell is on the Pareto front unless another is as good in both ways, and clearly better in one.
fn mark_front(set: &mut [Entry], cost: impl Fn(&Entry) -> f64) {
    let beats = |a: &Entry, b: &Entry| {
        let (scores, metrics) = (real_score(a).zip(real_score(b))?, a.metric.zip(b.metric)?);
        let as_good = scores.0.scope == scores.1.scope && cost(a) <= cost(b) && scores.0.value >= scores.1.value;
        Some(as_good && !(overlap(scores.0, scores.1) && overlap(metrics.0, metrics.1)))
    };
    for at in 0..set.len() {
        set[at].row.on_front =
            real_score(&set[at]).is_some() && !set.iter().any(|other| beats(other, &set[at]) == Some(true));
    }
}

fn real_score<'a>(entry: &Entry<'a>) -> Option<&'a Metric> {
    entry.score.filter(|score| entry.cell.origin(score).is_none())
}

fn marked(entry: &Entry) -> String {
    let notes: Vec<String> = entry.row.mark.clone().into_iter().chain(entry.row.timing.map(String::from)).collect();
    if notes.is_empty() { entry.row.label.clone() } else { format!("{} ({})", entry.row.label, notes.join(", ")) }
}

/// The subject of each of the charts that a long list is split into.
fn parts<'a, T>(title: &'a str, all: &'a [T]) -> impl Iterator<Item = (String, &'a [T])> {
    let size = all.len().div_ceil(all.len().div_ceil(ROWS_PER_CHART).max(1)).max(1);
    (1..)
        .zip(all.chunks(size))
        .map(move |(part, rows)| (if part == 1 { title.to_owned() } else { format!("{title}, part {part}") }, rows))
}

fn bars(title: &str, axis: &str, better: Option<Better>, entries: &[Entry]) -> Vec<Chart> {
    let bar = |entry: &Entry| {
        let (metric, text) = (entry.metric?, entry.row.figure.as_ref()?.text.clone());
        let set = entry.set.map(|(_, timed)| timed);
        Some(comparison::Bar {
            label: marked(entry),
            value: metric.value,
            interval: metric.low.zip(metric.high),
            text,
            set,
        })
    };
    let all: Vec<_> = entries.iter().filter_map(bar).collect();
    let direction = better.map(|better| format!(", {better:?} is better").to_lowercase()).unwrap_or_default();
    parts(title, &all)
        .map(|(subject, some)| comparison::bars(&subject, &format!("{axis}{direction}"), some, &all))
        .collect()
}

fn pareto(title: &str, (axis, score): (&str, &str), entries: &[Entry]) -> Option<Chart> {
    let point = |entry: &Entry| {
        let (metric, score) = entry.metric.zip(entry.score).filter(|_| entry.cell.is_valid())?;
        let origin = score.flag.map(|flag| format!(" ({} score)", flag.name())).unwrap_or_default();
        Some(comparison::Tradeoff {
            label: format!("{}{origin}", marked(entry)),
            cost: metric.value,
            score: score.value * 100.0,
            interval: score.low.zip(score.high).map(|(low, high)| (low * 100.0, high * 100.0)),
            set: real_score(entry).and(entry.set).map(|(_, timed)| timed),
            on_front: entry.row.on_front,
        })
    };
    let points: Vec<_> = entries.iter().filter_map(point).collect();
    let score = if score == "agreement" { "agreement with the float model" } else { score };
    (points.len() > 1)
        .then(|| comparison::pareto(title, (axis, &format!("{score}; ringed: the Pareto front")), &points))
}

fn distributions(title: &str, entries: &[Entry]) -> Vec<Chart> {
    let samples: Vec<_> = entries
        .iter()
        .filter_map(|entry| Some((marked(entry), entry.metric?.value, sorted_samples(entry.metric?))))
        .collect();
    let usable = samples.iter().filter(|(_, median, sorted)| *median > 0.0 && sorted.len() > 1);
    let all: Vec<_> = usable.map(|(label, median, sorted)| (label.clone(), *median, sorted.as_slice())).collect();
    parts(title, &all).map(|(subject, some)| comparison::distributions(&subject, some)).collect()
}

/// Models by boards. It is empty where it would only repeat a group's own table.
#[derive(Default, Serialize)]
pub struct Overview {
    boards: Vec<String>,
    /// Each line's title, and the rows of each board.
    lines: Vec<(String, Vec<Vec<Row>>)>,
}

impl Overview {
    pub fn new(groups: &[Group]) -> Overview {
        let mut lines: IndexMap<String, Vec<&Row>> = IndexMap::new();
        for group in groups {
            for row in group.rows.iter().filter(|row| row.anchor.is_some()) {
                let title =
                    if row.work.is_empty() { group.title.clone() } else { format!("{} · {}", group.title, row.work) };
                lines.entry(title).or_default().push(row);
            }
        }
        let boards: BTreeSet<&String> = lines.values().flatten().map(|row| &row.board).collect();
        let mut boards: Vec<String> = boards.into_iter().cloned().collect();
        boards.sort_by_cached_key(|board| crate::results::natural_order(board));
        if boards.len() < 2 || lines.len() < 2 || boards.len() > 16 {
            return Overview::default();
        }
        let by_board = |rows: &[&Row]| {
            boards
                .iter()
                .map(|board| rows.iter().filter(|row| row.board == *board).copied().cloned().collect())
                .collect()
        };
        Overview { lines: lines.into_iter().map(|(title, rows)| (title, by_board(&rows))).collect(), boards }
    }
}

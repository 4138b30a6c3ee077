//! `boardrig profile`: each layer's time, device, precision and error. The terminal gets the worst few.

use crate::context::table;
use crate::progress::Progress;
use crate::study::{self, shown};
use crate::{Context, diagnostic};
use boardrig_core::{Error, Result, text};
use boardrig_engine::driver::Profiler;
use boardrig_report::profile::{self, are_comparable};
use boardrig_results::layers::{Layer, Profile, fallbacks};
use console::style;
use serde_json::{Value, json};
use std::cell::RefCell;

/// The most layers in one table, and the most columns from the vendor.
const MAX_ROWS: usize = 5;
const MAX_FIGURES: usize = 2;

/// Show each layer's time, device, precision and effect on the output
#[derive(clap::Args)]
#[command(after_help = "With --json, `layers` has the worst error first. Each has `name`, `op`, `device`,
`precision`, `subgraph`, `ms`, `estimated`, `error` with its parts `weights_error` and
`activations_error`, `inputs_error`, the count of its `weights`, the vendor's `figures` and the
`fused` nodes. The runtime's own operators are under `added`. A second cell is under `beside`, and
the times of both under `changes`.

Examples:
  boardrig profile 'shootout[board=rdk-x5,precision=int8]'
  boardrig profile 'cpu[backend=onnxruntime]' 'cpu[backend=openvino]'")]
pub struct Args {
    /// One cell of a benchmark of models, and optionally a second to compare it with
    #[arg(value_name = "CELL", required = true, num_args = 1..=2)]
    cells: Vec<String>,
    #[command(flatten)]
    options: study::Options,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    let (project, errors) = context.load()?;
    let studies = args.options.select(context, &project, &args.cells, errors)?;
    let mut profiler = Profiler::new(&studies, &args.options.plans(&project)?)?;
    let progress = RefCell::new(Progress::new(false));
    let tasks = profiler.next_batch();
    let _products = args.options.drive(context, &project, tasks, &mut profiler, &progress)?;
    drop(progress);
    context.cancel().check()?;
    let (profiles, errors) = profiler.conclude()?;
    if let Some((empty, study)) = profiles.iter().zip(&studies).find(|(profile, _)| profile.layers.is_empty()) {
        context.refuse(errors)?;
        let error = Error::usage(format!("backend {} says nothing of the layers of this cell", study.backend()));
        let needs = "errors need an ONNX model that the cell quantises, and times a board and a `trace` stage";
        return Err(error.help(empty.notes.first().map_or(needs, String::as_str)));
    }
    let page = profile::write(&project.root, &profiles)?;
    for error in &errors {
        diagnostic::say(&diagnostic::render(error));
    }
    let exit = errors.iter().map(|error| error.class).min().map_or(0, |class| class.exit_code());
    let changes = match &profiles[..] {
        [first, second] if are_comparable(first, second) => first.time_changes(second),
        _ => Vec::new(),
    };
    context.output(
        || {
            let mut document = profile_json(&profiles[0]);
            if let Some(second) = profiles.get(1) {
                document["beside"] = profile_json(second);
                document["changes"] = json!(changes);
            }
            document["exit"] = json!(exit);
            document["errors"] = errors.iter().map(diagnostic::json).collect();
            document["reports"] = json!([page]);
            document
        },
        || {
            let mut parts = Vec::from_iter(profiles.iter().flat_map(profile_text));
            if !changes.is_empty() {
                let rows = changes.iter().take(MAX_ROWS).map(|change| {
                    let [first, second] = change.ms.map(text::number);
                    let sign = if change.difference() > 0.0 { "+" } else { "" };
                    vec![shown(&change.name), first, second, format!("{sign}{}", text::number(change.difference()))]
                });
                parts.push(table(&["changed most", "first, ms", "second, ms", "change"], rows));
            }
            parts.push(study::report_line(&project.root, &page));
            parts.join("\n")
        },
    );
    Ok(exit)
}

fn profile_json(profile: &Profile) -> Value {
    json!({
        "cell": profile.cell,
        "layers": profile.worst_first(),
        "added": Vec::from_iter(profile.layers.iter().filter(|layer| layer.is_added)),
        "ms": profile.total_ms(),
        "output_error": profile.output_error,
        "analysed": profile.analysed,
        "notes": profile.notes,
    })
}

fn profile_text(profile: &Profile) -> Vec<String> {
    let mut lines = vec![style(&profile.cell).bold().to_string()];
    lines.extend(profile::summary(profile));
    let on_cpu = fallbacks(&profile.layers);
    if !on_cpu.is_empty() {
        let names = on_cpu.iter().map(|(layer, splits)| {
            format!("{} ({}{})", shown(&layer.name), layer.op, if *splits { ", splits the model" } else { "" })
        });
        lines.push(format!("On the CPU: {}", text::list(names)));
    }
    lines.extend(profile.notes.iter().map(|note| format!("{} {note}", style("note:").yellow())));
    let mut parts = vec![lines.join("\n") + "\n"];
    if profile.analysed.is_some() {
        parts.push(errors_table(profile));
    }
    parts.extend(profile.total_ms().map(|total| times_table(profile, total)));
    parts
}

fn described(layer: &Layer) -> Vec<String> {
    let name = if layer.is_added { format!("{} (added)", layer.name) } else { layer.name.clone() };
    let [device, precision] = [&layer.device, &layer.precision].map(|known| known.clone().unwrap_or_default());
    vec![shown(&name), shown(&layer.op), device, precision]
}

fn errors_table(profile: &Profile) -> String {
    let figures = Vec::from_iter(profile.headings().into_iter().take(MAX_FIGURES));
    let mut header = vec!["worst error", "op", "device", "precision", "error", "mostly from"];
    header.extend(figures.iter().map(|heading| heading.as_str()));
    let worst = profile.worst_first().into_iter().filter(|layer| layer.error.is_some());
    let rows = worst.take(MAX_ROWS).map(|layer| {
        let mut row = described(layer);
        row.extend([layer.error.map(text::number), layer.cause().map(str::to_owned)].map(Option::unwrap_or_default));
        let values = figures.iter().map(|heading| layer.figures.get(*heading).copied().flatten());
        row.extend(values.map(|value| value.map(text::number).unwrap_or_default()));
        row
    });
    table(&header, rows)
}

fn times_table(profile: &Profile, total: f64) -> String {
    let timed = profile.slowest_first().into_iter().filter_map(|layer| Some((layer, layer.ms?)));
    let rows = timed.take(MAX_ROWS).map(|(layer, ms)| {
        let share = if total > 0.0 { format!("{:.0}%", 100.0 * ms / total) } else { String::new() };
        [described(layer), vec![text::number(ms), share]].concat()
    });
    let unit = if profile.is_estimated() { "ms, estimated" } else { "ms" };
    table(&["slowest", "op", "device", "precision", unit, "share"], rows)
}

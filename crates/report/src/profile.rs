//! The page of `boardrig profile`: each cell's layers along the network, and for two cells what changed between them.

use crate::chart::comparison::{self, Bar};
use crate::chart::{Chart, network};
use crate::{words, write_page};
use boardrig_core::{Result, text};
use boardrig_results::layers::{Layer, Profile};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// The most layers whose change in time gets a bar.
const MAX_CHANGES: usize = 10;

/// Writes the page, and returns its path from the project's root.
pub fn write(root: &Path, profiles: &[Profile]) -> Result<PathBuf> {
    let cells = Vec::from_iter(profiles.iter().map(|profile| profile.cell.as_str()));
    let changes = if let [first, second] = profiles { changes(first, second) } else { None };
    let each = Vec::from_iter(profiles.iter().map(|profile| view(profile, profiles)));
    write_page(root, "profile", &cells, &json!({"profiles": each, "changes": changes}))
}

/// What a profile comes to, in a sentence or two.
pub fn summary(profile: &Profile) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(analysed) = profile.analysed {
        let real =
            profile.output_error.map(|error| format!("The conversion's output error is {}. ", text::number(error)));
        let samples = text::count(analysed.samples, "sample");
        let rounded = text::number(analysed.error);
        lines.push(format!(
            "{}Rounding all layers of the float model gives {rounded}, on {samples}.",
            real.unwrap_or_default()
        ));
    }
    lines.push(match profile.total_ms().map(text::number) {
        Some(ms) if profile.is_estimated() => {
            format!("The compiler estimates {ms} ms in all, without the CPU's operators.")
        }
        Some(ms) => {
            format!("The layers take {ms} ms in all. Timing each adds to that, so it is not the cell's latency.")
        }
        None => "No layer was timed: that needs a board, and a backend whose runtime can.".to_owned(),
    });
    lines
}

fn view(profile: &Profile, all: &[Profile]) -> Value {
    let time = if profile.is_estimated() { "Estimated time, ms" } else { "Time, ms" };
    let charts =
        [chart(profile, all, "Effect on the output", |layer| layer.error), chart(profile, all, time, |layer| layer.ms)];
    let mut rows = profile.worst_first();
    rows.extend(profile.layers.iter().filter(|layer| layer.is_added));
    let rows = rows.into_iter().map(|layer| {
        let order = profile.layers.iter().position(|other| std::ptr::eq(other, layer));
        json!({"layer": layer, "is_added": layer.is_added, "order": order.map(|position| position + 1)})
    });
    json!({
        "cell": profile.cell,
        "title": title(profile, all),
        "summary": summary(profile),
        "notes": profile.notes,
        "charts": Vec::from_iter(charts.into_iter().flatten()),
        "headings": profile.headings(),
        "has_errors": profile.analysed.is_some(),
        "rows": Vec::from_iter(rows),
    })
}

/// The values of a cell's axes; of two cells, those that tell them apart.
fn title(profile: &Profile, all: &[Profile]) -> String {
    let others =
        Vec::from_iter(all.iter().filter(|other| other.cell != profile.cell).flat_map(|other| words(&other.cell)));
    let own = Vec::from_iter(words(&profile.cell).into_iter().filter(|word| !others.contains(word)));
    if own.is_empty() { profile.cell.clone() } else { own.join(", ") }
}

fn chart(profile: &Profile, all: &[Profile], title: &str, value: fn(&Layer) -> Option<f64>) -> Option<Chart> {
    profile.layers.iter().find_map(value)?;
    let highest = all.iter().flat_map(|one| &one.layers).filter_map(value).fold(0.0, f64::max);
    Some(network::along(&profile.cell, title, &profile.layers, value, highest))
}

/// An estimate and a measurement do not compare.
pub fn are_comparable(first: &Profile, second: &Profile) -> bool {
    first.total_ms().is_some() && second.total_ms().is_some() && first.is_estimated() == second.is_estimated()
}

fn changes(first: &Profile, second: &Profile) -> Option<Chart> {
    if !are_comparable(first, second) {
        return None;
    }
    let mut bars = Vec::new();
    for change in first.time_changes(second).into_iter().take(MAX_CHANGES) {
        let text = format!("{} → {} ms", text::number(change.ms[0]), text::number(change.ms[1]));
        let colour = Some(usize::from(change.difference() > 0.0));
        bars.push(Bar { value: change.difference(), label: change.name, interval: None, text, colour });
    }
    Some(comparison::bars(&second.cell, None, "ms more in the second cell", &bars, &bars))
}

//! One figure for each layer, in the order in which the layers run, with the parts on the CPU shaded and the borders of
//! the subgraphs drawn.

use super::*;
use boardrig_results::layers::{Layer, fallbacks};

const LEFT: i32 = 50;
const TOP: i32 = 44;
const BOTTOM: i32 = 164;
/// So many of the highest bars are named.
const MAX_LABELS: usize = 3;

/// `highest` is the top of the scale, which the charts of two cells share.
pub fn along(subject: &str, title: &str, layers: &[Layer], value: fn(&Layer) -> Option<f64>, highest: f64) -> Chart {
    let on_cpu = fallbacks(layers);
    let height = BOTTOM + if on_cpu.is_empty() { 28 } else { 46 };
    Chart::draw(title, subject, height, |canvas| {
        let x = Scale::new(0.0, layers.len() as f64, (LEFT, RIGHT));
        let y = Scale::new(0.0, highest * 1.05, (BOTTOM, TOP));
        canvas.text(title, (14, 12), HPos::Left, INK);
        canvas.rows(&y, LEFT, tick);
        canvas.text(
            &format!("{}, from input to output", text::count(layers.len(), "layer")),
            (WIDTH / 2, BOTTOM + 14),
            HPos::Center,
            MUTED,
        );
        let mut subgraph = None;
        let mut tops = Vec::new();
        for (position, layer) in layers.iter().enumerate() {
            let from = x.at(position as f64);
            let to = x.at(position as f64 + 1.0).max(from + 1);
            let is_fallback = on_cpu.iter().any(|(fallback, _)| std::ptr::eq(*fallback, layer));
            if is_fallback {
                canvas.rectangle((from, TOP), (to.max(from + 2), BOTTOM), RED.mix(0.25).filled());
            }
            if let Some(own) = layer.subgraph
                && subgraph.replace(own).is_some_and(|before| before != own)
            {
                canvas.line([(from, TOP - 4), (from, BOTTOM + 4)], INK.stroke_width(2));
            }
            if let Some(amount) = value(layer) {
                let gap = i32::from(to - from > 3);
                let colour = if layer.is_added { MUTED } else { BLUE };
                canvas.rectangle((from + gap, y.at(amount)), (to - gap, BOTTOM), colour.filled());
                tops.push((amount, &layer.name, ((from + to) / 2, y.at(amount))));
            }
        }
        tops.sort_by(|one, other| other.0.total_cmp(&one.0));
        let mut taken: Vec<(i32, i32)> = Vec::new();
        for (amount, name, (middle, top)) in tops.iter().copied().take(MAX_LABELS) {
            let label = fitted(name, 240);
            let left = (middle - width(&label) / 2).clamp(LEFT, RIGHT - width(&label));
            let right = left + width(&label);
            // The higher bars, and their labels, have their places already.
            if amount > highest / 5.0 && taken.iter().all(|(from, to)| right < *from || *to < left) {
                canvas.text(&label, ((left + right) / 2, top - 9), HPos::Center, INK);
                taken.push((left, right));
            }
            taken.push((middle, middle));
        }
        if !on_cpu.is_empty() {
            let (left, middle) = canvas.legend_entry(0, "falls back to the CPU", BOTTOM + 34);
            canvas.rectangle((left - 4, middle - 5), (left + 4, middle + 5), RED.mix(0.25).filled());
            let (left, middle) = canvas.legend_entry(1, "a new subgraph starts", BOTTOM + 34);
            canvas.line([(left, middle - 6), (left, middle + 6)], INK.stroke_width(2));
        }
    })
}

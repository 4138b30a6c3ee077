//! Scores a classifier, whether it gives a score for each class, one for yes or no, or the numbers of its best classes.

use super::outputs::{Choice, Kind};
use super::{Pair, Score, Scores, deviation};
use crate::metrics::definitions::{AGREEMENT, FLOAT_TOP1, TOP1, TOP1_LOSS, TOP5};
use crate::metrics::stats::Estimate;
use boardrig_core::{Error, Result};

/// With fewer samples, a sound model's interval may reach down to chance too.
const MIN_SAMPLES_FOR_CHANCE: usize = 50;

/// The class at one position of a row. Of equal scores the earlier class wins, as with `argmax`, and NaN never does.
pub(super) fn class_at(row: &[f32], position: usize, choice: Option<Choice>) -> i64 {
    let Some(Choice { classes, stride, threshold }) = choice else {
        return row.get(position).map_or(-1, |number| number.round() as i64);
    };
    if let Some(threshold) = threshold {
        return row.get(position).map_or(-1, |score| i64::from(*score > threshold));
    }
    let stride = stride.max(1);
    let start = position / stride * stride * classes + position % stride;
    let mut best = -1;
    let mut highest = f32::NEG_INFINITY;
    for (class, &score) in (0..).zip(row.iter().skip(start).step_by(stride).take(classes)) {
        if score > highest {
            best = class;
            highest = score;
        }
    }
    best
}

/// Whether a class is among a row's five best.
fn is_in_top5(row: &[f32], class: i64, choice: Option<Choice>) -> bool {
    if choice.is_none() {
        return (0..5).any(|place| class_at(row, place, None) == class);
    }
    let class = class as usize;
    let Some(&own) = row.get(class).filter(|own| **own > f32::NEG_INFINITY) else { return false };
    let better = row.iter().enumerate().filter(|(other, score)| **score > own || **score == own && *other < class);
    better.count() < 5
}

/// The share of the samples with the float model's class.
pub(super) fn agreement(pair: &Pair) -> Score {
    let choice = pair.output.choice;
    let same = pair.rows().map(|(converted, float)| class_at(converted, 0, choice) == class_at(float, 0, choice));
    Score::share(AGREEMENT, same.collect())
}

/// The `output_error` of class numbers: the share that differ. Sound conversions shuffle the lower places of a ranking,
/// so a place counts by the inverse of its square there.
pub(super) fn differing(pair: &Pair) -> Estimate {
    let is_ranking = pair.output.kind == Kind::ClassNumbers;
    let mut shares = Vec::new();
    for (converted, float) in pair.rows() {
        let mut total = 0.0;
        let mut different = 0.0;
        for place in 0..float.len() {
            let weight = if is_ranking { (place as f64 + 1.0).powi(-2) } else { 1.0 };
            total += weight;
            if class_at(converted, place, None) != class_at(float, place, None) {
                different += weight;
            }
        }
        shares.push(if total > 0.0 { different / total } else { 0.0 });
    }
    deviation::mean(&shares, 0.0, 1.0)
}

/// Adds `top1`, `top5`, the float model's own `float_top1`, and `top1_loss`.
pub(super) fn add_accuracy(pair: &Pair, labels: &[i64], offset: i64, scores: &mut Scores) -> Result<()> {
    let choice = pair.output.choice;
    let classes = Vec::from_iter(labels.iter().map(|label| label + offset));
    let highest = classes.iter().copied().max().unwrap_or_default();
    let count = choice.map_or(highest + 1, |choice| choice.classes.max(2) as i64);
    let n = pair.float.count;
    if classes.len() != n || !classes.iter().all(|class| (0..count).contains(class)) {
        return Err(Error::failed(format!("the labels do not fit: {n} numbers from 0 to {} are needed", count - 1)));
    }
    let mut right = Vec::new();
    let mut float_right = Vec::new();
    for ((converted, float), &class) in pair.rows().zip(&classes) {
        right.push(class_at(converted, 0, choice) == class);
        float_right.push(class_at(float, 0, choice) == class);
    }
    let loss = Score::new(TOP1_LOSS, paired_loss(&float_right, &right));
    scores.scores.extend([Score::share(TOP1, right), Score::share(FLOAT_TOP1, float_right), loss]);
    if count > 5 && pair.float.width() >= 5 {
        let right = pair.converted.rows().zip(&classes).map(|(row, class)| is_in_top5(row, *class, choice));
        scores.scores.push(Score::share(TOP5, right.collect()));
    }
    let float_interval = scores.get(FLOAT_TOP1).and_then(|top1| top1.interval);
    let chance = 1.0 / count as f64;
    if float_interval.is_some_and(|(low, high)| high <= chance || (n >= MIN_SAMPLES_FOR_CHANCE && low <= chance)) {
        let note =
            "the float model itself does no better than guessing: check the model's `input` and the labels' order";
        scores.notes.push(note.to_owned());
    }
    Ok(())
}

/// The share of the same samples that was right before and no longer is, less the reverse, with Agresti and Min's
/// interval.
fn paired_loss(before: &[bool], after: &[bool]) -> Estimate {
    let lost = before.iter().zip(after).filter(|(before, after)| **before && !**after).count() as f64;
    let won = before.iter().zip(after).filter(|(before, after)| !**before && **after).count() as f64;
    let n = before.len();
    let value = (lost - won) / n as f64;
    let padded = n as f64 + 2.0;
    let centre = (lost - won) / padded;
    let spread = 1.96 * (lost + won + 1.0 - (lost - won).powi(2) / padded).sqrt() / padded;
    Estimate { value, interval: Some(((centre - spread).clamp(-1.0, value), (centre + spread).clamp(value, 1.0))), n }
}

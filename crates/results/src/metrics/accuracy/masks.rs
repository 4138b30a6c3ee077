//! Compares a segmentation mask with the float model's, pixel by pixel and class by class.

use super::classes::class_at;
use super::{Pair, Score, Scores, bootstrap, deviation, resamples};
use crate::metrics::definitions::{AGREEMENT, MASK_IOU};
use crate::metrics::stats;
use std::collections::BTreeMap;

/// A class with a smaller share than this of the largest object's pixels is a few stray ones, which any rounding moves.
const MIN_SHARE: f64 = 0.01;

/// One class's pixels in one sample.
#[derive(Clone, Copy, Default)]
struct Pixels {
    in_both: f64,
    in_either: f64,
}

type Classes = BTreeMap<i64, Pixels>;

/// Adds `agreement`, which the background dominates, and `mask_iou`, in which every class counts the same.
pub(super) fn add_scores(pair: &Pair, scores: &mut Scores) {
    let choice = pair.output.choice;
    let pixels = pair.float.width() / choice.map_or(1, |choice| choice.classes.max(1));
    let mut samples = Vec::new();
    let mut agreements = Vec::new();
    for (converted, float) in pair.rows() {
        let mut classes = Classes::new();
        for pixel in 0..pixels {
            let given = class_at(converted, pixel, choice);
            let wanted = class_at(float, pixel, choice);
            let of_wanted = classes.entry(wanted).or_default();
            of_wanted.in_either += 1.0;
            if given == wanted {
                of_wanted.in_both += 1.0;
            } else {
                classes.entry(given).or_default().in_either += 1.0;
            }
        }
        agreements.push(classes.values().map(|class| class.in_both).sum::<f64>() / pixels.max(1) as f64);
        samples.push(classes);
    }
    scores.add(Score::new(AGREEMENT, deviation::mean(&agreements, 0.0, 1.0)));
    let n = samples.len();
    if let Some(value) = mean_overlap(&samples, &vec![1; n]) {
        let resampled = Vec::from_iter(resamples(n).filter_map(|weights| mean_overlap(&samples, &weights)));
        scores.add(Score::new(MASK_IOU, bootstrap(value, &resampled, n, 0.0)));
    }
}

/// The mean over the classes of their intersection over union, with each sample counted as often as `weights` says.
fn mean_overlap(samples: &[Classes], weights: &[u32]) -> Option<f64> {
    let mut totals = Classes::new();
    for (classes, &weight) in samples.iter().zip(weights).filter(|(_, weight)| **weight > 0) {
        for (class, pixels) in classes {
            let total = totals.entry(*class).or_default();
            total.in_both += pixels.in_both * f64::from(weight);
            total.in_either += pixels.in_either * f64::from(weight);
        }
    }
    let sizes = stats::sorted(&Vec::from_iter(totals.values().map(|pixels| pixels.in_either)));
    // The very largest is the background, beside which a model's objects may all be tiny.
    let largest_object = sizes.get(sizes.len().saturating_sub(2))?;
    let counted = totals.values().filter(|pixels| pixels.in_either >= MIN_SHARE * largest_object);
    Some(stats::mean(&Vec::from_iter(counted.map(|pixels| pixels.in_both / pixels.in_either))))
}

//! Checks a class order that was only assumed against what the float model finds.
//!
//! Unless a recipe lists the classes, their order is the alphabet's or that of the tool that labelled the images. A model
//! that was trained in another finds every object under a wrong number, and would get an mAP that says nothing about it.

use super::{Detection, Truth, overlap};
use crate::metrics::accuracy::deviation::MIN_DETECTION;
use boardrig_core::{Error, Result};
use std::collections::{BTreeMap, HashMap};

const MIN_OVERLAP: f64 = 0.5;
/// A class is misnumbered if at least this many of its objects are found, and this share of them as one other class.
const MIN_OBJECTS: usize = 3;
const MIN_SHARE: f64 = 0.8;
/// A sound model may mistake all few objects of a rare class, so such classes must have this share of those found.
const MIN_SHARE_OF_ALL: f64 = 0.25;

/// Fails if the float model's detections show that the classes are in another order.
pub(super) fn check(float: &[Detection], truth: &Truth) -> Result<()> {
    let mut by_image = HashMap::<i64, Vec<&Detection>>::new();
    for detection in float.iter().filter(|detection| detection.score >= MIN_DETECTION) {
        by_image.entry(detection.image_id).or_default().push(detection);
    }
    // For each labelled class, how often its objects were found as each class.
    let mut found_as = BTreeMap::<i64, BTreeMap<i64, usize>>::new();
    for object in &truth.annotations {
        let near = by_image.get(&object.image_id).into_iter().flatten();
        let covering = near.filter(|detection| overlap(&detection.bbox, &object.bbox, false) >= MIN_OVERLAP);
        if let Some(best) = covering.max_by(|a, b| a.score.total_cmp(&b.score)) {
            *found_as.entry(object.category_id).or_default().entry(best.category_id).or_default() += 1;
        }
    }
    let mut misnumbered = Vec::new();
    for (labelled, counts) in &found_as {
        let total: usize = counts.values().sum();
        for (found, &count) in counts {
            if found != labelled && count >= MIN_OBJECTS && count as f64 >= MIN_SHARE * total as f64 {
                misnumbered.push((count, total, labelled, found));
            }
        }
    }
    let all: usize = found_as.values().flat_map(BTreeMap::values).sum();
    let wrong: usize = misnumbered.iter().map(|(count, ..)| count).sum();
    match misnumbered.first() {
        Some((count, total, labelled, found)) if wrong as f64 >= MIN_SHARE_OF_ALL * all as f64 => {
            let error = Error::failed(format!(
                "the model has its classes in another order than the dataset: it finds {count} of {total} objects \
                 of class {labelled} as class {found}"
            ));
            Err(error.help("list their names in the model's order, in a text file that the dataset names as `classes`"))
        }
        _ => Ok(()),
    }
}

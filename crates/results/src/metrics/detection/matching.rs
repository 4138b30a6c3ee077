//! Compares a converted detector with the float one by what they find, which needs no labels.
//!
//! Each confident box of either model is looked for among all boxes of the other, so that both a lost object and an
//! invented one count, and a score that only crosses the threshold does not.

use super::overlap;
use super::yolo::Found;
use crate::metrics::accuracy::deviation::{self, MIN_DETECTION};
use crate::metrics::accuracy::{Score, Scores};
use crate::metrics::definitions::{AGREEMENT, BOX_IOU};
use crate::metrics::stats;

/// Boxes that overlap less are of different objects.
const MIN_OVERLAP: f64 = 0.5;
/// An object is found by both models if the lower of its scores is this share of the higher.
const MIN_SCORE_RATIO: f64 = 0.5;

/// One object as both models see it.
struct Match {
    /// The higher of its scores is first. The other is 0 if only one model has a box for it.
    scores: [f64; 2],
    overlap: Option<f64>,
}

/// Adds `agreement`, `box_iou` and the `output_error` of the scores. Each model has a list of boxes for each image.
pub(super) fn add_scores(converted: &[Vec<Found>], float: &[Vec<Found>], scores: &mut Scores) {
    let images = Vec::from_iter(converted.iter().zip(float).map(|(converted, float)| matches(converted, float)));
    let objects = Vec::from_iter(images.iter().flatten());
    let agreed = objects.iter().filter(|object| object.scores[1] >= MIN_SCORE_RATIO * object.scores[0]).count();
    scores.add(Score::new(AGREEMENT, stats::proportion(agreed, objects.len())));
    let overlaps = Vec::from_iter(objects.iter().filter_map(|object| object.overlap));
    let overlaps = if overlaps.is_empty() { vec![0.0] } else { overlaps };
    scores.add(Score::new(BOX_IOU, deviation::mean(&overlaps, 0.0, 1.0)));
    let squared_errors = Vec::from_iter(images.iter().map(|objects| {
        objects.iter().map(|object| (object.scores[0] - object.scores[1]).powi(2)).fold(0.0, |sum, square| sum + square)
    }));
    // The background's scores are near zero, so the objects' own are their spread.
    let squares: f64 = objects.iter().map(|object| object.scores[0].powi(2)).sum();
    let error = deviation::relative_error(&squared_errors, (squares / images.len() as f64).sqrt());
    scores.add_error("the detections' scores".to_owned(), error);
}

/// One image's objects: the float model's, and those of the converted one that are none of these.
fn matches(converted: &[Found], float: &[Found]) -> Vec<Match> {
    let mut objects = Vec::new();
    let mut is_taken = vec![false; converted.len()];
    for found in float.iter().filter(|found| found.score >= MIN_DETECTION) {
        let partner = most_alike(found, converted);
        if let Some(partner) = partner {
            is_taken[partner] = true;
        }
        objects.push(Match::new(found, partner.map(|partner| &converted[partner])));
    }
    for (found, is_taken) in converted.iter().zip(is_taken) {
        if found.score >= MIN_DETECTION && !is_taken {
            objects.push(Match::new(found, most_alike(found, float).map(|partner| &float[partner])));
        }
    }
    objects
}

impl Match {
    fn new(found: &Found, partner: Option<&Found>) -> Match {
        let other_score = partner.map_or(0.0, |partner| partner.score);
        let scores = [found.score.max(other_score), found.score.min(other_score)];
        Match { scores, overlap: partner.map(|partner| overlap_of(found, partner)) }
    }
}

/// Two boxes without an area are alike only if they are the same.
fn overlap_of(one: &Found, other: &Found) -> f64 {
    if one.bbox == other.bbox { 1.0 } else { overlap(&one.bbox, &other.bbox, false) }
}

/// The box of the same class and object that is nearest in both place and score.
fn most_alike(found: &Found, others: &[Found]) -> Option<usize> {
    let mut best = None;
    let mut best_likeness = 0.0;
    for (index, other) in others.iter().enumerate().filter(|(_, other)| other.class == found.class) {
        let overlap = overlap_of(found, other);
        let likeness = overlap * found.score.min(other.score) / found.score.max(other.score);
        if overlap >= MIN_OVERLAP && likeness > best_likeness {
            best = Some(index);
            best_likeness = likeness;
        }
    }
    best
}

//! Scores a detector. `yolo` turns its outputs into boxes, `matching` compares those with the float model's, and `coco`
//! scores them against annotations as pycocotools does.

mod coco;
mod matching;
mod order;
mod yolo;

pub use yolo::Head;

use super::accuracy::deviation::{self, Deviation, MIN_DETECTION};
use super::accuracy::{Pair, Samples, Score, Scores, bootstrap, outputs, resamples};
use super::definitions::{FLOAT_MAP, MAP, MAP_LOSS, MAP50};
use boardrig_core::{Error, Result};
use serde::Deserialize;
use yolo::{Found, HeadKind};

/// Below this, a trained detector is being misread or fed wrongly.
const MIN_PLAUSIBLE_MAP: f64 = 0.01;

/// COCO's annotations, cut down to the samples that were scored.
#[derive(Deserialize)]
pub struct Truth {
    /// In the order of the samples.
    pub images: Vec<Image>,
    pub annotations: Vec<Annotation>,
    /// In the order of the model's classes.
    pub categories: Vec<Category>,
    /// Whether that order is only the dataset's own, since its recipe lists none.
    #[serde(default)]
    pub is_order_assumed: bool,
}

/// One sample, and how it was fitted into the model's input.
#[derive(Deserialize)]
pub struct Image {
    pub id: i64,
    pub width: f64,
    pub height: f64,
    /// A pixel of the image is at `pixel * scale + offset` in the model's input; x, then y.
    pub scale: [f64; 2],
    pub offset: [f64; 2],
}

impl Image {
    /// Where a box of the model's input starts in the image, and how long it is, along x (0) or y (1).
    fn span(&self, bbox: &[f64; 4], axis: usize) -> (f64, f64) {
        let size = [self.width, self.height][axis];
        let edges = [bbox[axis], bbox[axis] + bbox[axis + 2]];
        let [from, to] = edges.map(|at| ((at - self.offset[axis]) / self.scale[axis]).clamp(0.0, size));
        (from, to - from)
    }
}

/// An object, or a crowd of them, in one image.
#[derive(Deserialize)]
pub struct Annotation {
    pub image_id: i64,
    pub category_id: i64,
    /// Left, top, width and height.
    pub bbox: [f64; 4],
    #[serde(default)]
    pub iscrowd: u8,
}

/// One class of objects.
#[derive(Deserialize)]
pub struct Category {
    pub id: i64,
}

/// As in COCO's results files.
#[derive(Deserialize)]
pub struct Detection {
    pub image_id: i64,
    pub category_id: i64,
    pub bbox: [f64; 4],
    pub score: f64,
}

/// Adds the scores of the outputs that make up this head.
pub(super) fn add_scores(head: &Head, pairs: &[Pair], samples: Samples, scores: &mut Scores) -> Result<()> {
    let float_outputs = Vec::from_iter(pairs.iter().map(|pair| &pair.float));
    let converted_outputs = Vec::from_iter(pairs.iter().map(|pair| &pair.converted));
    let float = head.boxes(&float_outputs)?;
    let converted = head.boxes(&converted_outputs)?;
    let sees_objects = !samples.are_random && float.iter().flatten().any(|found| found.score >= MIN_DETECTION);
    if sees_objects {
        matching::add_scores(&converted, &float, scores);
    } else if !samples.are_random {
        let note = "the float model finds no object in these images, so they hardly test the converted one's scores";
        scores.notes.push(note.to_owned());
    }
    // The background's values are most of a head's, and matter only where there is nothing else to go by.
    if head.kind == HeadKind::EndToEnd {
        let [float_boxes, float_scores] = head.sorted_columns(&float_outputs);
        let [boxes, own_scores] = head.sorted_columns(&converted_outputs);
        scores.add(deviation::cosine(&own_scores, &float_scores));
        if !sees_objects {
            let mut of_scores = Deviation::new(&own_scores, &float_scores, samples.are_random);
            of_scores.are_probabilities = true;
            scores.add_error("the detections' scores".to_owned(), of_scores.error("the list of scores")?);
            let of_boxes = Deviation::new(&boxes, &float_boxes, true);
            scores.add_error("the detections' boxes".to_owned(), of_boxes.error("the list of boxes")?);
        }
    } else {
        for pair in pairs.iter().filter(|pair| head.reads(pair.index)) {
            scores.add(deviation::cosine(&pair.converted, &pair.float));
            if !sees_objects {
                deviation::add_errors(pair, samples.are_random, scores)?;
            }
        }
    }
    if let Some(truth) = samples.truth {
        if truth.images.len() != float.len() {
            return Err(outputs::mismatch());
        }
        let of_float = in_images(&float, truth);
        if truth.is_order_assumed {
            order::check(&of_float, truth)?;
        }
        scores.scores.extend(evaluate(&in_images(&converted, truth), &of_float, truth)?);
        if scores.get(FLOAT_MAP).is_some_and(|map| map.value < MIN_PLAUSIBLE_MAP) {
            let note = "the float model itself finds next to nothing: check the model's `input` and the classes' order";
            scores.notes.push(note.to_owned());
        }
    }
    Ok(())
}

/// Each image's boxes in its own pixels, with the dataset's categories.
fn in_images(found: &[Vec<Found>], truth: &Truth) -> Vec<Detection> {
    let mut detections = Vec::new();
    for (boxes, image) in found.iter().zip(&truth.images) {
        for found in boxes {
            // Only a damaged end-to-end head names a class that there is not, and that finds no object.
            let Some(category) = truth.categories.get(found.class) else { continue };
            let (left, width) = image.span(&found.bbox, 0);
            let (top, height) = image.span(&found.bbox, 1);
            let bbox = [left, top, width, height];
            detections.push(Detection { image_id: image.id, category_id: category.id, bbox, score: found.score });
        }
    }
    detections
}

/// `map` (over overlaps from 0.5 to 0.95), `map50`, `float_map` and `map_loss`. The intervals come from resampling the
/// images, the same ones for both models.
fn evaluate(converted: &[Detection], float: &[Detection], truth: &Truth) -> Result<Vec<Score>> {
    let converted = coco::Matches::new(converted, truth);
    let float = coco::Matches::new(float, truth);
    let scores_with = |weights: &[u32]| {
        let [map, map50] = converted.precision(weights)?;
        let [float_map, _] = float.precision(weights)?;
        Some([map, map50, float_map, float_map - map])
    };
    let n = truth.images.len();
    let Some(values) = scores_with(&vec![1; n]) else {
        return Err(Error::failed("mAP cannot be scored: these images have no annotated object"));
    };
    let resampled = Vec::from_iter(resamples(n).filter_map(|weights| scores_with(&weights)));
    let mut scores = Vec::new();
    for (at, metric) in [MAP, MAP50, FLOAT_MAP, MAP_LOSS].into_iter().enumerate() {
        let others = Vec::from_iter(resampled.iter().map(|values| values[at]));
        let lowest = if metric == MAP_LOSS { -1.0 } else { 0.0 };
        scores.push(Score::new(metric, bootstrap(values[at], &others, n, lowest)));
    }
    Ok(scores)
}

/// The area that two boxes share, as a share of their union; or of `a` alone, if `b` is a crowd.
fn overlap(a: &[f64; 4], b: &[f64; 4], crowd: bool) -> f64 {
    let [width, height] = [0, 1].map(|at| (a[at] + a[at + 2]).min(b[at] + b[at + 2]) - a[at].max(b[at]));
    if width <= 0.0 || height <= 0.0 {
        return 0.0;
    }
    let shared = width * height;
    let own = a[2] * a[3];
    shared / if crowd { own } else { own + b[2] * b[3] - shared }
}

#[cfg(test)]
mod tests;

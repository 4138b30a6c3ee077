//! Scores a detector: `yolo` turns its outputs into boxes, and `coco` scores those as pycocotools does.

mod coco;
mod yolo;

use super::accuracy::Tensor;
use super::definitions::{MAP, MAP50, MetricDef};
use super::stats::Estimate;
use boardrig_core::{Error, Result};
use serde::Deserialize;

/// COCO's annotations, cut down to the samples that were scored.
#[derive(Deserialize)]
pub struct Truth {
    /// In the order of the samples.
    pub images: Vec<Image>,
    pub annotations: Vec<Annotation>,
    /// In the order of the model's classes.
    pub categories: Vec<Category>,
}

#[derive(Deserialize)]
pub struct Image {
    pub id: i64,
    pub width: f64,
    pub height: f64,
    /// A pixel of the image is at `pixel * scale + offset` in the model's input; x, then y.
    pub scale: [f64; 2],
    pub offset: [f64; 2],
}

#[derive(Deserialize)]
pub struct Annotation {
    pub image_id: i64,
    pub category_id: i64,
    /// Left, top, width and height.
    pub bbox: [f64; 4],
    #[serde(default)]
    pub iscrowd: u8,
}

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

/// `map` (over overlaps from 0.5 to 0.95) and `map50` of a YOLOv8 or YOLO11 model whose input has this height and width.
pub fn score(outputs: &[Tensor], input: (u32, u32), truth: &Truth) -> Result<Vec<(MetricDef, Estimate)>> {
    let count = truth.images.len();
    for (index, output) in outputs.iter().enumerate() {
        if output.shape.first() != Some(&(count as u64))
            || output.shape.iter().product::<u64>() != output.values.len() as u64
        {
            return Err(Error::failed(format!("output {index} has shape {:?}, for {count} images", output.shape)));
        }
        if !output.values.iter().all(|value| value.is_finite()) {
            return Err(Error::failed(format!("output {index} holds NaN or infinity")));
        }
    }
    let head = yolo::Head::new(outputs, input, truth.categories.len())?;
    let mut detections = Vec::new();
    for (sample, image) in truth.images.iter().enumerate() {
        detections.extend(head.boxes(sample).into_iter().map(|found| {
            let along = |axis: usize, size: f64| {
                let edge = |at: f64| ((at - image.offset[axis]) / image.scale[axis]).clamp(0.0, size);
                let from = edge(found.bbox[axis]);
                (from, edge(found.bbox[axis] + found.bbox[axis + 2]) - from)
            };
            let ((left, width), (top, height)) = (along(0, image.width), along(1, image.height));
            let (category_id, score) = (truth.categories[found.class].id, f64::from(found.score));
            Detection { image_id: image.id, category_id, bbox: [left, top, width, height], score }
        }));
    }
    evaluate(&detections, truth)
}

/// The same scores, of boxes that are decoded already. The intervals come from resampling the images.
pub fn evaluate(detections: &[Detection], truth: &Truth) -> Result<Vec<(MetricDef, Estimate)>> {
    const RESAMPLES: usize = 200;
    /// With fewer images, resampling says little.
    const FEWEST_IMAGES: usize = 10;
    let (matches, n) = (coco::Matches::new(detections, truth), truth.images.len());
    let values = matches
        .precision(&vec![1; n])
        .ok_or_else(|| Error::failed("mAP cannot be scored: these images have no annotated object"))?;
    let mut random = fastrand::Rng::with_seed(0);
    let resample = |_| {
        let mut weights = vec![0; n];
        (0..n).for_each(|_| weights[random.usize(..n)] += 1);
        matches.precision(&weights)
    };
    let resampled: Vec<[f64; 2]> = (0..if n < FEWEST_IMAGES { 0 } else { RESAMPLES }).filter_map(resample).collect();
    let estimate = |which: usize| {
        let (value, all) =
            (values[which], super::stats::sorted(&Vec::from_iter(resampled.iter().map(|both| both[which]))));
        // Repeated images raise a resample's score, so only the spread is taken from them.
        let interval = super::stats::median(&all).map(|centre| {
            let tail = all.len() / 40;
            ((value + all[tail] - centre).max(0.0), (value + all[all.len() - 1 - tail] - centre).min(1.0))
        });
        Estimate { value, interval, n }
    };
    Ok(vec![(MAP, estimate(0)), (MAP50, estimate(1))])
}

/// The area that two boxes share, as a share of their union; or of `a` alone, if `b` is a crowd.
fn overlap(a: &[f64; 4], b: &[f64; 4], crowd: bool) -> f64 {
    let along = |axis: usize| (a[axis] + a[axis + 2]).min(b[axis] + b[axis + 2]) - a[axis].max(b[axis]);
    let (width, height) = (along(0), along(1));
    if width <= 0.0 || height <= 0.0 {
        return 0.0;
    }
    let (shared, own) = (width * height, a[2] * a[3]);
    shared / if crowd { own } else { own + b[2] * b[3] - shared }
}

#[cfg(test)]
mod tests;

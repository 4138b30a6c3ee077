//! Scores a detector: `yolo` turns its outputs into boxes, and `coco` scores those as pycocotools does.

mod coco;
mod yolo;

use super::accuracy::Tensor;
use super::definitions::{MAP, MAP50, MetricDef};
use super::stats::{self, Estimate};
use boardrig_core::{Error, Result};
use serde::Deserialize;

const RESAMPLES: usize = 200;
/// With fewer images, resampling says little.
const MIN_IMAGES: usize = 10;

/// COCO's annotations, cut down to the samples that were scored.
#[derive(Deserialize)]
pub struct Truth {
    /// In the order of the samples.
    pub images: Vec<Image>,
    pub annotations: Vec<Annotation>,
    /// In the order of the model's classes.
    pub categories: Vec<Category>,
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

/// `map` (over overlaps from 0.5 to 0.95) and `map50` of a YOLOv8 or YOLO11 model whose input has this height and width.
pub fn score(outputs: &[Tensor], input: (u32, u32), truth: &Truth) -> Result<Vec<(MetricDef, Estimate)>> {
    let count = truth.images.len();
    for (index, output) in outputs.iter().enumerate() {
        let is_whole = output.shape.iter().product::<u64>() == output.values.len() as u64;
        if output.shape.first() != Some(&(count as u64)) || !is_whole {
            return Err(Error::failed(format!("output {index} has shape {:?}, for {count} images", output.shape)));
        }
        output.check_finite(index)?;
    }
    let head = yolo::Head::new(outputs, input, truth.categories.len())?;
    let mut detections = Vec::new();
    for (sample, image) in truth.images.iter().enumerate() {
        for found in head.boxes(sample) {
            let (left, width) = image.span(&found.bbox, 0);
            let (top, height) = image.span(&found.bbox, 1);
            let bbox = [left, top, width, height];
            let category_id = truth.categories[found.class].id;
            detections.push(Detection { image_id: image.id, category_id, bbox, score: f64::from(found.score) });
        }
    }
    evaluate(&detections, truth)
}

/// The same scores, of boxes that are decoded already. The intervals come from resampling the images.
fn evaluate(detections: &[Detection], truth: &Truth) -> Result<Vec<(MetricDef, Estimate)>> {
    let matches = coco::Matches::new(detections, truth);
    let n = truth.images.len();
    let Some([map, map50]) = matches.precision(&vec![1; n]) else {
        return Err(Error::failed("mAP cannot be scored: these images have no annotated object"));
    };
    let mut random = fastrand::Rng::with_seed(0);
    let mut resampled = Vec::new();
    for _ in 0..if n < MIN_IMAGES { 0 } else { RESAMPLES } {
        let mut weights = vec![0; n];
        for _ in 0..n {
            weights[random.usize(..n)] += 1;
        }
        resampled.extend(matches.precision(&weights));
    }
    let (maps, map50s): (Vec<f64>, Vec<f64>) = resampled.into_iter().map(<(f64, f64)>::from).unzip();
    Ok(vec![(MAP, bootstrap(map, &maps, n)), (MAP50, bootstrap(map50, &map50s, n))])
}

/// Repeated images raise a resample's score, so only the spread is taken from them.
fn bootstrap(value: f64, resampled: &[f64], n: usize) -> Estimate {
    let all = stats::sorted(resampled);
    let tail = all.len() / 40;
    let interval = stats::median(&all)
        .map(|centre| ((value + all[tail] - centre).max(0.0), (value + all[all.len() - 1 - tail] - centre).min(1.0)));
    Estimate { value, interval, n }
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

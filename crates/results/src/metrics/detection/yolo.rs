//! Boxes from the outputs of YOLOv8 and YOLO11, with the thresholds that Ultralytics validates with.
//!
//! A merged head gives decoded boxes, `[4 + classes, anchors]`. Vendors cut that decoding off, since it quantises badly;
//! such a split head gives, for each stride, a map of 64 distance bins and a map of class scores. Channels may come first
//! or last, and boxes and scores may share an output or have one each.

use super::{Tensor, overlap};
use boardrig_core::{Error, Result, text};
use std::collections::BTreeMap;

const MIN_SCORE: f32 = 0.001;
const MAX_OVERLAP: f64 = 0.7;
const MAX_CANDIDATES: usize = 30_000;
const MAX_BOXES: usize = 300;
/// For the distance to each side of a box.
const BINS: usize = 16;

/// One box that the model gave.
pub struct Found {
    /// Left, top, width and height, in the input's pixels.
    pub bbox: [f64; 4],
    pub class: usize,
    pub score: f32,
}

/// A model's outputs, with the layout that they were found to have.
pub struct Head<'a> {
    levels: Vec<Level<'a>>,
    classes: usize,
    /// Whether the scores still need their sigmoid.
    logits: bool,
}

struct Level<'a> {
    boxes: Channels<'a>,
    scores: Channels<'a>,
    /// The map's width and its stride; `None` if the boxes are decoded already.
    grid: Option<(usize, f64)>,
}

/// An output's channels, from `first` on.
#[derive(Clone, Copy)]
struct Channels<'a> {
    values: &'a [f32],
    count: usize,
    anchors: usize,
    last: bool,
    first: usize,
}

impl Channels<'_> {
    fn get(&self, sample: usize, anchor: usize, channel: usize) -> f32 {
        let channel = self.first + channel;
        let within = if self.last { anchor * self.count + channel } else { channel * self.anchors + anchor };
        self.values[sample * self.count * self.anchors + within]
    }

    /// Quantised probabilities can lie a little outside 0 to 1; the logits of the background lie far below.
    fn has_logits(&self, classes: usize) -> bool {
        let rows = (0..self.values.len() / self.count).map(|at| (at / self.anchors, at % self.anchors));
        let mut scores = rows.flat_map(|(sample, anchor)| (0..classes).map(move |at| self.get(sample, anchor, at)));
        scores.any(|score| !(-0.5..=1.5).contains(&score))
    }
}

impl<'a> Head<'a> {
    /// Works out the layout from the outputs' shapes.
    pub fn new(outputs: &'a [Tensor], input: (u32, u32), classes: usize) -> Result<Self> {
        let Some(levels) = [false, true].into_iter().find_map(|last| levels(outputs, input, classes, last)) else {
            let shapes = text::list(outputs.iter().map(|output| format!("{:?}", &output.shape[1..])));
            let message = format!("outputs of shape {shapes} are not a YOLOv8 or YOLO11 head of {classes} classes");
            let help = "check that the dataset has the model's categories, or score the model with a step of your own";
            return Err(Error::failed(message).help(help));
        };
        Ok(Head { logits: levels.iter().any(|level| level.scores.has_logits(classes)), levels, classes })
    }

    /// One sample's boxes, after suppressing those that overlap a better one of their class.
    pub fn boxes(&self, sample: usize) -> Vec<Found> {
        let mut candidates = Vec::new();
        for level in &self.levels {
            for anchor in 0..level.scores.anchors {
                let mut bbox = None;
                for class in 0..self.classes {
                    let raw = level.scores.get(sample, anchor, class);
                    let score = if self.logits { 1.0 / (1.0 + (-raw).exp()) } else { raw };
                    if score > MIN_SCORE {
                        let bbox = *bbox.get_or_insert_with(|| level.bbox(sample, anchor));
                        candidates.push(Found { bbox, class, score });
                    }
                }
            }
        }
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut kept: Vec<Found> = Vec::new();
        for one in candidates.into_iter().take(MAX_CANDIDATES) {
            let mut better = kept.iter().filter(|better| better.class == one.class);
            if kept.len() < MAX_BOXES && !better.any(|better| overlap(&better.bbox, &one.bbox, false) > MAX_OVERLAP) {
                kept.push(one);
            }
        }
        kept
    }
}

impl Level<'_> {
    fn bbox(&self, sample: usize, anchor: usize) -> [f64; 4] {
        let get = |channel| f64::from(self.boxes.get(sample, anchor, channel));
        let Some((width, stride)) = self.grid else {
            return [get(0) - get(2) / 2.0, get(1) - get(3) / 2.0, get(2), get(3)];
        };
        let [left, top, right, bottom] = std::array::from_fn(|side| {
            let logits: [f64; BINS] = std::array::from_fn(|bin| get(side * BINS + bin));
            let highest = logits.into_iter().fold(f64::MIN, f64::max);
            let odds = logits.map(|logit| (logit - highest).exp());
            (0..).zip(odds).map(|(bin, odds)| f64::from(bin) * odds).sum::<f64>() / odds.iter().sum::<f64>()
        });
        let [x, y] = [anchor % width, anchor / width].map(|cell| cell as f64 + 0.5);
        [x - left, y - top, left + right, top + bottom].map(|cells| cells * stride)
    }
}

/// The head that these outputs make if their channels come first, or `last`.
fn levels(outputs: &[Tensor], input: (u32, u32), classes: usize, last: bool) -> Option<Vec<Level<'_>>> {
    let mut maps: BTreeMap<Vec<usize>, Vec<Channels>> = BTreeMap::new();
    for output in outputs {
        let mut shape: Vec<usize> = output.shape.iter().skip(1).map(|size| *size as usize).collect();
        // Some runtimes give every output four dimensions.
        let is_padded = outputs.len() == 1 && shape.len() == 3;
        if is_padded && let Some(at) = shape.iter().position(|size| *size == 1) {
            shape.remove(at);
        }
        if !(2..=3).contains(&shape.len()) || shape.contains(&0) {
            return None;
        }
        let count = shape.remove(if last { shape.len() - 1 } else { 0 });
        let channels = Channels { values: &output.values, count, anchors: shape.iter().product(), last, first: 0 };
        maps.entry(shape).or_default().push(channels);
    }
    let mut levels = Vec::new();
    for (shape, mut all) in maps {
        let grid = match shape[..] {
            [height, width] if height * input.1 as usize == width * input.0 as usize => {
                Some((width, f64::from(input.1) / width as f64))
            }
            [_] => None,
            _ => return None,
        };
        let size = if grid.is_some() { 4 * BINS } else { 4 };
        let mut take = |count: usize| all.iter().position(|one: &Channels| one.count == count).map(|at| all.remove(at));
        let (boxes, scores) = match take(size + classes) {
            Some(both) => (both, Channels { first: size, ..both }),
            None => take(size).zip(take(classes))?,
        };
        // Rockchip's export adds the sum of the scores, as a shortcut.
        if all.iter().any(|other| other.count != 1) {
            return None;
        }
        levels.push(Level { boxes, scores, grid });
    }
    if levels.is_empty() || classes == 0 { None } else { Some(levels) }
}

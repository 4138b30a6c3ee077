//! Boxes from a YOLO model's outputs, with the thresholds that Ultralytics validates with.
//!
//! The reference stage has worked out the head from the float model's outputs, in `heads.py`, which lists the kinds.
//! The same reading is applied to the converted model's, whatever has become of their values.

use super::overlap;
use crate::metrics::accuracy::{Tensor, Values, outputs};
use boardrig_core::Result;
use serde::Deserialize;

const MIN_SCORE: f64 = 0.001;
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
    pub score: f64,
}

/// What follows each box.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HeadKind {
    /// An objectness, and a score for each class.
    Yolov5,
    /// A score for each class.
    Yolov8,
    /// A score and a class. The model has suppressed overlapping boxes itself.
    EndToEnd,
}

/// How a detector's outputs hold its boxes.
#[derive(Deserialize)]
pub struct Head {
    pub(super) kind: HeadKind,
    levels: Vec<Level>,
    /// Whether the scores still need their sigmoid.
    logits: bool,
    /// Whether decoded boxes are two corners, rather than a centre and a size.
    corners: bool,
    /// From decoded boxes to the input's pixels, along x and y.
    scale: [f64; 2],
}

#[derive(Deserialize)]
struct Level {
    boxes: Channels,
    scores: Channels,
    /// `None` if the boxes are decoded already. Otherwise they are 16 bins for the distance to each side.
    grid: Option<Grid>,
}

#[derive(Clone, Copy, Deserialize)]
struct Grid {
    width: usize,
    stride: f64,
}

/// An output's channels, from `first` on. It has `count` for each anchor, in its last dimension or its first.
#[derive(Clone, Copy, Deserialize)]
struct Channels {
    output: usize,
    count: usize,
    last: bool,
    first: usize,
}

/// Some channels of one sample.
struct Table<'a> {
    values: &'a [f32],
    anchors: usize,
    channels: Channels,
}

impl Channels {
    fn of<'a>(self, outputs: &[&'a Tensor], sample: usize) -> Table<'a> {
        let values = outputs[self.output].row(sample);
        Table { values, anchors: values.len() / self.count, channels: self }
    }
}

impl Table<'_> {
    fn get(&self, anchor: usize, channel: usize) -> f64 {
        let Channels { count, last, first, .. } = self.channels;
        let channel = first + channel;
        f64::from(self.values[if last { anchor * count + channel } else { channel * self.anchors + anchor }])
    }

    /// One channel's values, the largest first.
    fn sorted_column(&self, channel: usize) -> Vec<f32> {
        let mut column = Vec::from_iter((0..self.anchors).map(|anchor| self.get(anchor, channel) as f32));
        column.sort_by(|a, b| b.total_cmp(a));
        column
    }
}

impl Head {
    /// Whether this output is part of it.
    pub fn reads(&self, output: usize) -> bool {
        self.levels.iter().any(|level| level.boxes.output == output || level.scores.output == output)
    }

    /// Each sample's boxes, after suppressing those that overlap a better one of their class.
    pub(super) fn boxes(&self, outputs: &[&Tensor]) -> Result<Vec<Vec<Found>>> {
        let count = self.sample_count(outputs).ok_or_else(outputs::mismatch)?;
        Ok((0..count).map(|sample| self.suppress(self.candidates(outputs, sample))).collect())
    }

    /// `None` unless the outputs have every value that decoding reads.
    fn sample_count(&self, outputs: &[&Tensor]) -> Option<usize> {
        let count = outputs.get(self.levels.first()?.boxes.output)?.count;
        let score_channels = if self.kind == HeadKind::Yolov8 { 1 } else { 2 };
        for Level { boxes, scores, grid } in &self.levels {
            let box_channels = if grid.is_some() { 4 * BINS } else { 4 };
            let of_boxes = outputs.get(boxes.output)?;
            let of_scores = outputs.get(scores.output)?;
            let fits = boxes.count >= boxes.first + box_channels
                && scores.count >= scores.first + score_channels
                && of_boxes.width() / boxes.count == of_scores.width() / scores.count
                && [of_boxes.count, of_scores.count] == [count; 2]
                && grid.is_none_or(|grid| grid.width > 0);
            if !fits {
                return None;
            }
        }
        Some(count)
    }

    fn candidates(&self, outputs: &[&Tensor], sample: usize) -> Vec<Found> {
        let mut candidates = Vec::new();
        for level in &self.levels {
            let boxes = level.boxes.of(outputs, sample);
            let scores = level.scores.of(outputs, sample);
            for anchor in 0..scores.anchors {
                let mut bbox = None;
                for (class, score) in self.classes(&scores, anchor) {
                    let bbox = *bbox.get_or_insert_with(|| self.bbox(&boxes, level.grid, anchor));
                    candidates.push(Found { bbox, class, score });
                }
            }
        }
        candidates
    }

    /// The classes that an anchor may see, with their scores.
    fn classes(&self, scores: &Table, anchor: usize) -> Vec<(usize, f64)> {
        let (objectness, first_class) = match self.kind {
            HeadKind::Yolov5 => (self.probability(scores.get(anchor, 0)), 1),
            HeadKind::Yolov8 => (1.0, 0),
            HeadKind::EndToEnd => {
                let score = scores.get(anchor, 0);
                let class = scores.get(anchor, 1).round() as usize;
                return if score > MIN_SCORE { vec![(class, score)] } else { Vec::new() };
            }
        };
        let mut seen = Vec::new();
        for channel in first_class..scores.channels.count - scores.channels.first {
            let score = objectness * self.probability(scores.get(anchor, channel));
            if score > MIN_SCORE {
                seen.push((channel - first_class, score));
            }
        }
        seen
    }

    fn probability(&self, score: f64) -> f64 {
        if self.logits { 1.0 / (1.0 + (-score).exp()) } else { score }
    }

    fn bbox(&self, boxes: &Table, grid: Option<Grid>, anchor: usize) -> [f64; 4] {
        let Some(Grid { width, stride }) = grid else {
            let [x, y, third, fourth] = std::array::from_fn(|at| boxes.get(anchor, at) * self.scale[at % 2]);
            if self.corners {
                return [x, y, third - x, fourth - y];
            }
            return [x - third / 2.0, y - fourth / 2.0, third, fourth];
        };
        let [left, top, right, bottom] = std::array::from_fn(|side| {
            let logits: [f64; BINS] = std::array::from_fn(|bin| boxes.get(anchor, side * BINS + bin));
            let highest = logits.into_iter().fold(f64::MIN, f64::max);
            let odds = logits.map(|logit| (logit - highest).exp());
            (0..).zip(odds).map(|(bin, odds)| f64::from(bin) * odds).sum::<f64>() / odds.iter().sum::<f64>()
        });
        let [x, y] = [anchor % width, anchor / width].map(|cell| cell as f64 + 0.5);
        [x - left, y - top, left + right, top + bottom].map(|cells| cells * stride)
    }

    fn suppress(&self, mut candidates: Vec<Found>) -> Vec<Found> {
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        if self.kind == HeadKind::EndToEnd {
            return candidates;
        }
        let mut kept: Vec<Found> = Vec::new();
        for one in candidates.into_iter().take(MAX_CANDIDATES) {
            let mut better = kept.iter().filter(|better| better.class == one.class);
            if kept.len() < MAX_BOXES && !better.any(|better| overlap(&better.bbox, &one.bbox, false) > MAX_OVERLAP) {
                kept.push(one);
            }
        }
        kept
    }

    /// An end-to-end head's corners and its scores, with each column sorted by itself, since any rounding reorders the
    /// rows. The outputs are ones that `boxes` has taken.
    pub(super) fn sorted_columns(&self, outputs: &[&Tensor]) -> [Tensor; 2] {
        let level = &self.levels[0];
        let mut corners = Vec::new();
        let mut scores = Vec::new();
        let count = outputs[level.boxes.output].count;
        for sample in 0..count {
            let boxes = level.boxes.of(outputs, sample);
            corners.extend((0..4).flat_map(|channel| boxes.sorted_column(channel)));
            scores.extend(level.scores.of(outputs, sample).sorted_column(0));
        }
        [corners, scores].map(|values| Tensor { count, values: Values::new(values) })
    }
}

//! Scores a converted model's outputs against the float model's, and against labels.
//!
//! The reference stage has said what each output is (`outputs`). Every output is compared as numbers (`deviation`), and
//! its kind adds what a user of the model would notice: other `classes`, other `masks`, or other boxes (`detection`).

mod classes;
pub(super) mod deviation;
mod masks;
pub mod outputs;
mod tensor;
#[cfg(test)]
mod tests;

pub use tensor::{Pair, Tensor, Values};

use super::definitions::{
    AGREEMENT, BOX_IOU, MAP, MAP50, MASK_IOU, MetricDef, OUTPUT_COSINE, OUTPUT_ERROR, Role, TOP1, TOP5,
};
use super::detection::{self, Truth};
use super::stats::{self, Estimate};
use boardrig_core::{Error, Result};
use outputs::{Kind, Outputs};
use serde::{Deserialize, Serialize};

/// The scores that need labels.
pub const LABELLED: [&str; 2] = [TOP1.name, TOP5.name];
/// The scores that need annotated boxes.
pub const BOXES: [&str; 2] = [MAP.name, MAP50.name];
/// The scores that need only the float model.
pub const UNLABELLED: [&str; 5] = [OUTPUT_COSINE.name, OUTPUT_ERROR.name, AGREEMENT.name, BOX_IOU.name, MASK_IOU.name];

const RESAMPLES: usize = 200;
/// With fewer samples, resampling says little.
const MIN_FOR_RESAMPLING: usize = 10;

/// One score, and for a share of the samples, which of them count towards it.
pub struct Score {
    pub metric: MetricDef,
    pub estimate: Estimate,
    pub right: Option<Vec<bool>>,
    /// For an error: the output, or the part of one, that has it.
    pub place: Option<String>,
}

impl Score {
    /// A score that is no share of the samples.
    pub fn new(metric: MetricDef, estimate: Estimate) -> Score {
        Score { metric, estimate, right: None, place: None }
    }

    pub(super) fn share(metric: MetricDef, right: Vec<bool>) -> Score {
        let estimate = stats::proportion(right.iter().filter(|right| **right).count(), right.len());
        Score { metric, estimate, right: Some(right), place: None }
    }
}

/// Which samples a model got right, so that two results can be compared sample by sample.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hits {
    /// A digest of the samples, in their order.
    samples: String,
    /// One bit for each sample, in hexadecimal.
    right: String,
}

impl Hits {
    /// `samples` is their digest, and `right` has one entry for each.
    pub fn new(samples: String, right: &[bool]) -> Hits {
        let bytes = right.chunks(8).map(|bits| bits.iter().fold(0, |byte: u8, bit| byte << 1 | u8::from(*bit)));
        Hits { samples, right: hex::encode(Vec::from_iter(bytes)) }
    }
}

/// How many samples only the first got right, and how many only the second. `None` if they had other samples.
pub fn disagreements(first: &Hits, second: &Hits) -> Option<(usize, usize)> {
    if first.samples != second.samples {
        return None;
    }
    let first = hex::decode(&first.right).ok()?;
    let second = hex::decode(&second.right).ok()?;
    let lost = first.iter().zip(&second).map(|(a, b)| (a & !b).count_ones() as usize).sum();
    let won = first.iter().zip(&second).map(|(a, b)| (b & !a).count_ones() as usize).sum();
    Some((lost, won))
}

/// What is known of the samples that both models were given.
#[derive(Clone, Copy, Default)]
pub struct Samples<'a> {
    /// Whether they are random numbers, on which a trained network sees nothing and hardly varies.
    pub are_random: bool,
    pub labels: Option<&'a [i64]>,
    pub truth: Option<&'a Truth>,
}

/// A model's scores. Where several outputs give the same one, it is the worst of them.
#[derive(Default)]
pub struct Scores {
    pub scores: Vec<Score>,
    /// What a reader of these scores should know.
    pub notes: Vec<String>,
}

impl Scores {
    /// The score of this metric, if the outputs gave it.
    pub fn get(&self, metric: MetricDef) -> Option<&Estimate> {
        self.scores.iter().find(|score| score.metric == metric).map(|score| &score.estimate)
    }

    /// Keeps it unless a worse one of its metric is known.
    pub(super) fn add(&mut self, score: Score) {
        let Some(known) = self.scores.iter_mut().find(|known| known.metric == score.metric) else {
            self.scores.push(score);
            return;
        };
        let is_worse = match score.metric.role {
            Role::Deviation => score.estimate.value > known.estimate.value,
            _ => score.estimate.value < known.estimate.value,
        };
        if is_worse {
            *known = score;
        }
    }

    pub(super) fn add_error(&mut self, place: String, error: Estimate) {
        self.add(Score { place: Some(place), ..Score::new(OUTPUT_ERROR, error) });
    }
}

/// Every score that these outputs and samples give. `pairs` has the values of each of `outputs`.
pub fn score(outputs: &Outputs, pairs: &[Pair], samples: Samples) -> Result<Scores> {
    if pairs.is_empty() {
        return Err(Error::failed("the float model gave no outputs"));
    }
    let mut scores = Scores::default();
    check_numbers(pairs, &mut scores)?;
    for pair in pairs {
        let output = pair.output;
        if outputs.head.as_ref().is_some_and(|head| head.reads(pair.index)) {
            continue;
        }
        if output.holds_class_numbers() {
            scores.add_error(pair.name(), classes::differing(pair));
        } else {
            scores.add(deviation::cosine(&pair.converted, &pair.float));
            deviation::add_errors(pair, samples.are_random, &mut scores)?;
        }
        // On noise every class is about as likely, and any rounding changes the winner.
        match output.kind {
            Kind::Classes | Kind::ClassNumbers if !samples.are_random => scores.add(classes::agreement(pair)),
            Kind::Mask if !samples.are_random => masks::add_scores(pair, &mut scores),
            _ => {}
        }
    }
    if let Some(head) = &outputs.head {
        detection::add_scores(head, pairs, samples, &mut scores)?;
    }
    if let Some((labelled, labels)) = outputs.labelled.as_ref().zip(samples.labels) {
        let pair = pairs.get(labelled.output).ok_or_else(outputs::mismatch)?;
        classes::add_accuracy(pair, labels, labelled.offset, &mut scores)?;
    }
    Ok(scores)
}

/// NaN and infinity may stand only where the float model has the very same, and cannot be all that it gives.
fn check_numbers(pairs: &[Pair], scores: &mut Scores) -> Result<()> {
    let mut total = 0;
    let mut total_nan = 0;
    for pair in pairs {
        pair.check_non_finite()?;
        let count = pair.float.values.len();
        let nan = pair.float.values.iter().filter(|value| value.is_nan()).count();
        if nan > 0 {
            scores
                .notes
                .push(format!("the float model itself gives NaN for {nan} of {count} values of {}", pair.name()));
        }
        total += count;
        total_nan += nan;
    }
    if total_nan > 0 && total_nan == total && pairs[0].float.count > 1 {
        let error = Error::failed("the float model gives only NaN for these samples, so nothing can be compared");
        return Err(error.help("give the model `accuracy` with a dataset of real inputs, and check its `input`"));
    }
    Ok(())
}

/// How often each of `n` samples is drawn, for each resample. They are the same at every call, so scores pair up.
pub(super) fn resamples(n: usize) -> impl Iterator<Item = Vec<u32>> {
    let mut random = fastrand::Rng::with_seed(0);
    let count = if n < MIN_FOR_RESAMPLING { 0 } else { RESAMPLES };
    (0..count).map(move |_| {
        let mut weights = vec![0; n];
        for _ in 0..n {
            weights[random.usize(..n)] += 1;
        }
        weights
    })
}

/// A score from `lowest` to 1, with an interval. Repeats can raise a resample's, so only their spread is taken.
pub(super) fn bootstrap(value: f64, resampled: &[f64], n: usize, lowest: f64) -> Estimate {
    let all = stats::sorted(resampled);
    let tail = all.len() / 40;
    let interval = stats::median(&all).map(|centre| {
        let low = value + (all[tail] - centre);
        let high = value + (all[all.len() - 1 - tail] - centre);
        (low.max(lowest), high.min(1.0))
    });
    Estimate { value, interval, n }
}

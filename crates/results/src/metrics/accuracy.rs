//! Scores a converted model's outputs against the float model's, and against labels.

use super::definitions::{AGREEMENT, FLOAT_TOP1, MAP, MAP50, MetricDef, OUTPUT_COSINE, TOP1, TOP1_LOSS, TOP5};
use super::stats::{self, Estimate};
use boardrig_core::{Error, Result};
use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The scores that need labels.
pub const LABELLED: [&str; 2] = [TOP1.name, TOP5.name];
/// The scores that need annotated boxes.
pub const BOXES: [&str; 2] = [MAP.name, MAP50.name];
/// The scores that need only the float model.
pub const UNLABELLED: [&str; 2] = [OUTPUT_COSINE.name, AGREEMENT.name];

/// One score, and for a share of the samples, which of them count towards it.
pub struct Score {
    pub metric: MetricDef,
    pub estimate: Estimate,
    pub right: Option<Vec<bool>>,
}

impl Score {
    /// A score that is no share of the samples.
    pub fn new(metric: MetricDef, estimate: Estimate) -> Score {
        Score { metric, estimate, right: None }
    }

    fn share(metric: MetricDef, right: Vec<bool>) -> Score {
        let estimate = stats::proportion(right.iter().filter(|right| **right).count(), right.len());
        Score { metric, estimate, right: Some(right) }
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

/// One output of a model for a number of samples.
pub struct Tensor {
    /// The first dimension counts the samples.
    pub shape: Vec<u64>,
    pub values: Values,
}

/// Floats in memory, or in a mapped file.
pub struct Values(Box<dyn AsRef<[f32]>>);

impl Values {
    /// Wraps whatever holds the floats.
    pub fn new(floats: impl AsRef<[f32]> + 'static) -> Values {
        Values(Box::new(floats))
    }
}

impl std::ops::Deref for Values {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        (*self.0).as_ref()
    }
}

impl Tensor {
    fn samples(&self) -> usize {
        self.shape.first().map_or(0, |count| *count as usize)
    }

    fn rows(&self) -> std::slice::Chunks<'_, f32> {
        self.values.chunks((self.values.len() / self.samples().max(1)).max(1))
    }

    /// `index` is its place among the model's outputs.
    pub(super) fn check_finite(&self, index: usize) -> Result<()> {
        let is_finite = self.values.iter().all(|value| value.is_finite());
        if is_finite { Ok(()) } else { Err(Error::failed(format!("output {index} holds NaN or infinity"))) }
    }

    fn is_constant(&self) -> bool {
        self.rows().zip(self.rows().skip(1)).all(|(a, b)| a == b)
    }
}

/// How many classes a model has, if it gives one list of class scores for each sample.
pub fn classes(outputs: &[Tensor]) -> Option<usize> {
    let [output] = outputs else { return None };
    let sizes = Vec::from_iter(output.shape.iter().skip(1).filter(|size| **size > 1));
    if let [size] = sizes[..] { Some(*size as usize) } else { None }
}

/// `output_cosine`, which is the mean over samples for the worst output; and for a classifier `agreement` with the
/// float model and, given labels, `top1`, `top5`, the float model's own `float_top1`, and `top1_loss`.
pub fn score(outputs: &[Tensor], float: &[Tensor], labels: Option<&[i64]>) -> Result<Vec<Score>> {
    if outputs.len() != float.len() {
        let message = format!("the model gave {} outputs, and the float model {}", outputs.len(), float.len());
        return Err(Error::failed(message));
    }
    let mut cosines = Vec::new();
    for (index, (output, float)) in outputs.iter().zip(float).enumerate() {
        if output.samples() != float.samples() || output.values.len() != float.values.len() || float.values.is_empty() {
            let why = format!("output {index} has shape {:?}, and the float model's {:?}", output.shape, float.shape);
            return Err(Error::failed(why));
        }
        output.check_finite(index)?;
        float.check_finite(index)?;
        let first = float.rows().next().unwrap_or_default();
        if output.is_constant() && float.rows().any(|row| cosine(row, first) < 0.99) {
            let what = if output.values.iter().all(|value| *value == 0.0) { "all zeros" } else { "the same" };
            let message =
                format!("output {index} is {what} for all {} samples, unlike the float model's", float.samples());
            return Err(Error::failed(message).help("the runner does not feed the input, or reads a stale result"));
        }
        cosines.push(mean(&output.rows().zip(float.rows()).map(|(a, b)| cosine(a, b)).collect::<Vec<_>>()));
    }
    let worst = cosines.into_iter().min_by(|a, b| a.value.total_cmp(&b.value));
    let worst = worst.ok_or_else(|| Error::failed("the float model gave no outputs"))?;
    let mut scores = vec![Score::new(OUTPUT_COSINE, worst)];
    let Some(width) = classes(float) else { return Ok(scores) };
    let [output, float] = [&outputs[0], &float[0]];
    scores.push(Score::share(AGREEMENT, among_best(output, &float.rows().map(best).collect::<Vec<_>>(), 1)));
    let Some(labels) = labels else { return Ok(scores) };
    let n = float.samples();
    if labels.len() != n || !labels.iter().all(|label| (0..width as i64).contains(label)) {
        return Err(Error::failed(format!("the labels do not fit: {n} numbers from 0 to {} are needed", width - 1)));
    }
    let classes = Vec::from_iter(labels.iter().map(|label| *label as usize));
    let [right, float_right] = [output, float].map(|tensor| among_best(tensor, &classes, 1));
    let loss = Score::new(TOP1_LOSS, paired_loss(&float_right, &right));
    scores.extend([Score::share(TOP1, right), Score::share(FLOAT_TOP1, float_right), loss]);
    if width > 5 {
        scores.push(Score::share(TOP5, among_best(output, &classes, 5)));
    }
    Ok(scores)
}

/// For each sample, whether its class is among the `top` highest scores.
fn among_best(tensor: &Tensor, classes: &[usize], top: usize) -> Vec<bool> {
    tensor.rows().zip(classes).map(|(row, class)| rank(row, *class) < top).collect()
}

/// The mean of some cosines, with Student's interval.
fn mean(values: &[f64]) -> Estimate {
    let n = values.len();
    let value = stats::mean(values);
    let error = (stats::variance(values) / n as f64).sqrt();
    let spread = StudentsT::new(0.0, 1.0, n as f64 - 1.0).ok().map(|t| t.inverse_cdf(0.975) * error);
    Estimate { value, interval: spread.map(|spread| ((value - spread).max(-1.0), (value + spread).min(1.0))), n }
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

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum()
}

/// An all-zero output is like nothing but another one.
fn cosine(a: &[f32], b: &[f32]) -> f64 {
    let norm = (dot(a, a) * dot(b, b)).sqrt();
    if norm > 0.0 { (dot(a, b) / norm).clamp(-1.0, 1.0) } else { f64::from(a == b) }
}

/// How many classes come before this one. Of equal scores the earlier class wins, as with `argmax`.
fn rank(scores: &[f32], class: usize) -> usize {
    let own = scores[class];
    scores.iter().enumerate().filter(|(other, score)| **score > own || **score == own && *other < class).count()
}

fn best(scores: &[f32]) -> usize {
    (0..scores.len()).fold(0, |best, class| if scores[class] > scores[best] { class } else { best })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tensor(values: &[f32]) -> [Tensor; 1] {
        [Tensor { shape: vec![values.len() as u64 / 2, 2], values: Values::new(Vec::from(values)) }]
    }

    #[test]
    fn scores_follow_their_definitions() {
        let float = tensor(&[1.0, 0.0, 0.0, 1.0, 3.0, 4.0, 1.0, 0.0]);
        let output = tensor(&[2.0, 0.0, 0.0, 0.0, 4.0, 3.0, 1.0, 0.0]);
        let scores = score(&output, &float, Some(&[0, 1, 1, 1])).unwrap();
        let values: Vec<_> = scores.iter().map(|score| (score.metric.name, score.estimate.value)).collect();
        let cosine = (1.0 + 0.0 + 0.96 + 1.0) / 4.0;
        assert_eq!(
            values,
            [("output_cosine", cosine), ("agreement", 0.5), ("top1", 0.25), ("float_top1", 0.75), ("top1_loss", 0.5)]
        );
    }

    #[test]
    fn outputs_that_cannot_be_compared_are_errors() {
        let float = tensor(&[1.0, 0.0, 0.0, 1.0]);
        assert!(score(&tensor(&[1.0, 0.0]), &float, None).is_err());
        assert!(score(&tensor(&[1.0, 0.0, f32::NAN, 1.0]), &float, None).is_err());
        assert!(score(&tensor(&[1.0, 0.0, 1.0, 0.0]), &float, None).is_err());
        assert!(score(&[], &float, None).is_err());
        assert!(score(&float, &float, Some(&[0, 2])).is_err());
    }
}

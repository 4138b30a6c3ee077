//! How far an output's numbers are from the float model's, whatever they mean.
//!
//! A cosine is blind to a wrong scale, and an offset or one large channel hides nearly anything from it. So the error
//! is also set against how much the float model's own values vary: at 1, giving their mean every time would do as well.

use super::tensor::{Pair, Tensor, Values, is_number};
use super::{Score, Scores};
use crate::metrics::definitions::OUTPUT_COSINE;
use crate::metrics::stats::{self, Estimate};
use boardrig_core::{Error, Result};

/// An output that is nearly the same for every sample, such as anchors, gets this share of the spread of its values.
const MIN_SHARE_OF_SPREAD: f64 = 0.1;
/// One number hardly varies on noise, so it gets this share of its size there.
const MIN_SHARE_OF_SIZE: f64 = 0.05;
/// An output that varies by less than this share of its size is a constant with rounding errors.
const ROUNDING: f64 = 1e-4;
/// Five of int8's steps, as a share of the output's range. What moves that far cannot be rounded to a constant.
const CLEAR_CHANGE: f64 = 0.02;
/// In a short output each place is a quantity of its own, such as a joint's angle, and losing one ruins the model.
const MAX_QUANTITIES: usize = 64;
/// With fewer samples, a sound quantity may round to one value in all.
const MIN_SAMPLES_FOR_QUANTITY: usize = 8;
/// Scores below this are the background.
pub const MIN_DETECTION: f64 = 0.25;
/// Where all scores are the background, their errors count against this, and not against their own tiny spread.
const BACKGROUND_SPREAD: f64 = 0.02;

/// The mean of some values from `lowest` to `highest`, with Student's interval.
pub fn mean(values: &[f64], lowest: f64, highest: f64) -> Estimate {
    let n = values.len();
    let value = stats::mean(values);
    let mut interval = None;
    if n > 1 {
        let reach = stats::student(0.975, n as f64 - 1.0) * (stats::variance(values) / n as f64).sqrt();
        interval = Some(((value - reach).max(lowest), (value + reach).min(highest)));
    }
    Estimate { value, interval, n }
}

/// The root of the samples' mean squared error, as a share of `spread`.
pub fn relative_error(squared_errors: &[f64], spread: f64) -> Estimate {
    let Estimate { value, interval, n } = mean(squared_errors, 0.0, f64::INFINITY);
    let interval = interval.map(|(low, high)| (low.sqrt() / spread, high.sqrt() / spread));
    Estimate { value: value.sqrt() / spread, interval, n }
}

/// `output_cosine`: the mean over the samples.
pub fn cosine(converted: &Tensor, float: &Tensor) -> Score {
    let cosines = Vec::from_iter(converted.rows().zip(float.rows()).map(|(a, b)| cosine_of_row(a, b)));
    Score::new(OUTPUT_COSINE, mean(&cosines, -1.0, 1.0))
}

/// An all-zero output is like nothing but another one.
fn cosine_of_row(converted: &[f32], float: &[f32]) -> f64 {
    let mut product = 0.0;
    let mut converted_square = 0.0;
    let mut float_square = 0.0;
    for (&converted, &float) in converted.iter().zip(float) {
        if is_number(float) {
            product += f64::from(converted) * f64::from(float);
            converted_square += f64::from(converted) * f64::from(converted);
            float_square += f64::from(float) * f64::from(float);
        }
    }
    let norm = (converted_square * float_square).sqrt();
    if norm > 0.0 { (product / norm).clamp(-1.0, 1.0) } else { f64::from(converted_square == float_square) }
}

/// Adds the error of each part of an output that is judged apart.
pub fn add_errors(pair: &Pair, are_random: bool, scores: &mut Scores) -> Result<()> {
    let whole = Deviation::new(&pair.converted, &pair.float, are_random);
    let name = pair.name();
    let index = pair.index;
    if let Some(apart) = &pair.output.apart {
        let (inside, outside): (Vec<usize>, Vec<usize>) = whole.places.iter().partition(|place| apart.has(**place));
        let what = if apart.are_probabilities { "scores" } else { "small values" };
        let small = Deviation { places: inside, are_probabilities: apart.are_probabilities, ..whole };
        let error = small.error(&format!("the part of output {index} with its {what}"))?;
        scores.add_error(format!("the {what} in {name}"), error);
        let rest = Deviation { places: outside, ..whole };
        let error = rest.error(&format!("the part of output {index} with its large values"))?;
        scores.add_error(format!("the large values in {name}"), error);
    } else {
        scores.add_error(name.clone(), whole.error(&format!("output {index}"))?);
        whole.check_each_alive(index)?;
    }
    // Padding would hide a missing zero.
    if let Some((converted, float)) = pair.converted_lengths.as_ref().zip(pair.output.lengths.as_ref()) {
        let converted = lengths_as_tensor(converted);
        let float = lengths_as_tensor(float);
        let sizes = Deviation::new(&converted, &float, are_random);
        scores.add_error(format!("the size of {name}"), sizes.error(&format!("the size of output {index}"))?);
    }
    Ok(())
}

fn lengths_as_tensor(lengths: &[usize]) -> Tensor {
    Tensor { count: lengths.len(), values: Values::new(Vec::from_iter(lengths.iter().map(|length| *length as f32))) }
}

/// Some places of an output's rows, which are judged together.
pub struct Deviation<'a> {
    converted: &'a Tensor,
    float: &'a Tensor,
    places: Vec<usize>,
    are_random: bool,
    /// Whether they are a detector's scores, most of which belong to the background.
    pub are_probabilities: bool,
}

/// How the float model's values vary. The first three are roots of mean squares.
struct Variation {
    /// Of each place's values around their own mean.
    between_samples: f64,
    /// Of all values around the mean of all.
    overall: f64,
    size: f64,
    lowest: f64,
    highest: f64,
    /// The most that any one place changes from the first sample to another.
    largest_change: f64,
}

/// A mean and the squared distances from it, updated as by Welford.
#[derive(Clone, Copy, Default)]
struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, value: f64) {
        self.count += 1.0;
        let distance = value - self.mean;
        self.mean += distance / self.count;
        self.squares += distance * (value - self.mean);
    }
}

impl<'a> Deviation<'a> {
    /// Of whole rows.
    pub fn new(converted: &'a Tensor, float: &'a Tensor, are_random: bool) -> Self {
        Deviation { converted, float, places: Vec::from_iter(0..float.width()), are_random, are_probabilities: false }
    }

    /// Their `output_error`. It fails, naming `what` they are, if the converted model does not follow its input at all.
    pub fn error(&self, what: &str) -> Result<Estimate> {
        let variation = self.variation();
        self.check_alive(&variation, what)?;
        let rows = self.converted.rows().zip(self.float.rows());
        let squared_errors = Vec::from_iter(rows.map(|(converted, float)| self.mean_squared_error(converted, float)));
        Ok(relative_error(&squared_errors, self.spread(&variation)))
    }

    fn mean_squared_error(&self, converted: &[f32], float: &[f32]) -> f64 {
        let mut sum = 0.0;
        let mut count = 0;
        for &place in &self.places {
            if is_number(float[place]) {
                sum += (f64::from(converted[place]) - f64::from(float[place])).powi(2);
                count += 1;
            }
        }
        sum / f64::from(count.max(1))
    }

    fn variation(&self) -> Variation {
        let mut of_places = vec![Moments::default(); self.places.len()];
        let mut of_all = Moments::default();
        let mut lowest = f64::INFINITY;
        let mut highest = f64::NEG_INFINITY;
        let mut largest_change = 0.0f64;
        let first = self.float.row(0);
        for row in self.float.rows() {
            for (moments, &place) in of_places.iter_mut().zip(&self.places) {
                if !is_number(row[place]) {
                    continue;
                }
                let value = f64::from(row[place]);
                moments.add(value);
                of_all.add(value);
                lowest = lowest.min(value);
                highest = highest.max(value);
                if is_number(first[place]) {
                    largest_change = largest_change.max((value - f64::from(first[place])).abs());
                }
            }
        }
        let count = of_all.count.max(1.0);
        let between_samples = (of_places.iter().map(|moments| moments.squares).sum::<f64>() / count).sqrt();
        let overall = (of_all.squares / count).sqrt();
        Variation { between_samples, overall, size: overall.hypot(of_all.mean), lowest, highest, largest_change }
    }

    /// What an error is set against. Only real samples show how much of an output is its answer to the input.
    fn spread(&self, variation: &Variation) -> f64 {
        let &Variation { between_samples, overall, size, highest, .. } = variation;
        if self.are_probabilities && highest < MIN_DETECTION {
            return overall.max(BACKGROUND_SPREAD);
        }
        if overall <= ROUNDING * size {
            return if size > 0.0 { size } else { 1.0 };
        }
        if !self.are_random && self.float.count > 1 {
            between_samples.max(MIN_SHARE_OF_SPREAD * overall)
        } else if self.places.len() == 1 {
            overall.max(MIN_SHARE_OF_SIZE * size)
        } else {
            overall
        }
    }

    /// Fails if one quantity of a short output has become a constant. The error of the others would outweigh it.
    fn check_each_alive(&self, output: usize) -> Result<()> {
        if self.are_random || self.places.len() > MAX_QUANTITIES || self.float.count < MIN_SAMPLES_FOR_QUANTITY {
            return Ok(());
        }
        let whole = self.variation();
        let clear_change = (CLEAR_CHANGE * (whole.highest - whole.lowest)).max(ROUNDING * whole.size);
        for &place in &self.places {
            let one = Deviation { places: vec![place], ..*self };
            let variation = one.variation();
            if variation.between_samples > clear_change.max(whole.between_samples / 2.0) {
                one.check_alive(&variation, &format!("value {place} of output {output}"))?;
            }
        }
        Ok(())
    }

    fn check_alive(&self, variation: &Variation, what: &str) -> Result<()> {
        let first = self.converted.row(0);
        let is_like_first =
            |row: &[f32]| self.places.iter().all(|&place| row[place] == first[place] || row[place].is_nan());
        if !self.converted.rows().all(is_like_first) {
            return Ok(());
        }
        let is_zero = self.places.iter().all(|&place| first[place] == 0.0);
        let clear_change = (CLEAR_CHANGE * (variation.highest - variation.lowest)).max(ROUNDING * variation.size);
        let has_lost_scores = self.are_probabilities && is_zero && variation.highest > 0.0;
        if variation.largest_change <= clear_change && !has_lost_scores {
            return Ok(());
        }
        let state = if is_zero { "all zeros" } else { "the same" };
        let message = format!("{what} is {state} for all {} samples, unlike the float model's", self.float.count);
        let help = if self.are_probabilities && variation.highest < MIN_DETECTION {
            "nothing shows that it still detects anything: give `accuracy` a dataset of images with objects"
        } else if self.are_probabilities {
            "it detects nothing: keep the scores in float, or in an output of their own"
        } else {
            "the conversion rounds the input away, or the runner does not feed it or reads a stale result"
        };
        Err(Error::failed(message).help(help))
    }
}

//! Where on a line of states the step is, going by the pairs so far, and which state would tell most about that.
//!
//! Each step of the line has a probability. A pair raises those of the steps between its two states if it shows a
//! difference, and lowers them if not. No pair is believed outright, since its turn may have stalled.

use std::collections::BTreeSet;

/// The sizes of the step that are considered, as shares of the one that the ends showed.
const SIZES: [f64; 6] = [0.55, 0.7, 0.85, 1.0, 1.15, 1.35];
/// Likewise for the noise.
const NOISES: [f64; 4] = [0.7, 1.0, 1.5, 2.2];
/// The least noise that is assumed, as a share of the step. Other commits change the figure a little too.
const MIN_NOISE: f64 = 0.1;
/// How likely a wild difference is, against a fitting one.
const WILD: f64 = 0.02;
/// Once one step is this likely, it is tried against its parent.
const SUSPICION: f64 = 0.85;
/// A state that is built already is measured again if it splits the probability no worse than this.
const GOOD_SPLIT: f64 = 0.25;
/// And no state is measured that splits it worse than this.
const USELESS_SPLIT: f64 = 0.04;
/// Broken commits come in runs. A state next to one counts as splitting this much worse.
const NEAR_BROKEN: f64 = 0.3;

/// What is known of a state of the line.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Untried,
    Built,
    Broken,
}

/// One pair, by the positions of its states on the line. A step makes its difference positive.
pub struct Observation {
    pub from: usize,
    pub to: usize,
    pub difference: f64,
}

/// What to do next, by positions on the line.
#[derive(Debug, PartialEq)]
pub enum Lead {
    /// Pair this state with the good end.
    Probe(usize),
    /// The step is likely between these two, which have only broken states between them.
    Suspect(usize, usize),
}

/// `size` is the step that the ends showed. An exact metric has no `noise`.
pub fn lead(line: &[Standing], observations: &[Observation], size: f64, noise: Option<f64>) -> Lead {
    let below = cumulative(line.len(), observations, size, noise);
    let usable = Vec::from_iter((0..line.len()).filter(|at| line[*at] != Standing::Broken));
    let likeliest =
        usable.windows(2).max_by(|a, b| (below[a[1]] - below[a[0]]).total_cmp(&(below[b[1]] - below[b[0]])));
    let &[from, to] = likeliest.unwrap_or(&[0, 0]) else { return Lead::Suspect(0, line.len() - 1) };
    if below[to] - below[from] >= SUSPICION {
        return Lead::Suspect(from, to);
    }
    let broken = Vec::from_iter((0..line.len()).filter(|at| line[*at] == Standing::Broken));
    let cost = |at: usize| {
        let unevenness = (below[at] - 0.5).abs();
        match (line[at], broken.iter().map(|other| other.abs_diff(at)).min()) {
            (Standing::Built, _) if unevenness <= 0.5 - GOOD_SPLIT => unevenness - 1.0,
            (Standing::Untried, Some(distance)) => unevenness + NEAR_BROKEN / distance as f64,
            _ => unevenness,
        }
    };
    let telling = usable.into_iter().filter(|at| (USELESS_SPLIT..=1.0 - USELESS_SPLIT).contains(&below[*at]));
    telling.min_by(|a, b| cost(*a).total_cmp(&cost(*b))).map_or(Lead::Suspect(from, to), Lead::Probe)
}

/// For each position, the probability that the step lies before it.
fn cumulative(states: usize, observations: &[Observation], size: f64, noise: Option<f64>) -> Vec<f64> {
    // All steps between two neighbouring states that were measured are equally likely.
    let measured = observations.iter().flat_map(|one| [one.from, one.to]).chain([0, states - 1]);
    let borders = Vec::from_iter(BTreeSet::from_iter(measured));
    let wild = if noise.is_some() { WILD } else { WILD.powi(3) };
    let noise = noise.unwrap_or_default().max(MIN_NOISE * size);
    let wild = wild / size.max(noise);
    let mut fits = Vec::new();
    for (step, deviation) in SIZES.iter().flat_map(|step| NOISES.map(|deviation| (step * size, deviation * noise))) {
        let mut fit = vec![0.0; borders.len() - 1];
        for one in observations {
            let [without, with] = [0.0, step].map(|expected| {
                let distance = (one.difference - expected) / deviation;
                ((-distance * distance / 2.0).exp() / deviation + wild).ln()
            });
            for (fit, start) in fit.iter_mut().zip(&borders) {
                *fit += if (one.from..one.to).contains(start) { with } else { without };
            }
        }
        fits.push(fit);
    }
    let best = fits.iter().flatten().copied().fold(f64::MIN, f64::max);
    let mut below = vec![0.0];
    for (stretch, ends) in borders.windows(2).enumerate() {
        let each: f64 = fits.iter().map(|fit| (fit[stretch] - best).exp()).sum();
        let before = below[ends[0]];
        below.extend((1..=ends[1] - ends[0]).map(|steps| before + each * steps as f64));
    }
    let total = below[states - 1];
    below.into_iter().map(|share| share / total).collect()
}

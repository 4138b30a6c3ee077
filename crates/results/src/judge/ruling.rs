//! The verdict on one gated figure of one cell.
//!
//! Its level is judged first. A figure whose level passes must also pass the checks in `hidden`. Whatever is left open
//! asks for another attempt, and never passes.

use super::noise::{self, Contrast, Drift};
use crate::metrics::shape::{self, TwoSpeeds};
use crate::metrics::stats::{self, Share};
use crate::{Figure, Metric, Verdict};
use boardrig_recipe::Better;

/// No drift and no noise excuses a loss that is beyond the gate by more than this share of the baseline.
pub(super) const MAX_EXCESS: f64 = 0.2;
/// A shift between two speeds that is less likely than this is looked into.
const SHIFT_WORTH_A_LOOK: f64 = 0.1;

/// Which attempts a figure comes from, which decides how much it can prove.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AttemptKind {
    /// It can only raise a suspicion, since among many cells some are slow by chance.
    First,
    /// All attempts but the first, taken together.
    Confirming,
    /// The same, when no more may follow.
    Last,
}

/// A verdict, with what explains it.
#[derive(Debug)]
pub struct Ruling {
    pub verdict: Verdict,
    /// Why the verdict is not what the change of the median suggests.
    pub reason: Option<String>,
    /// What would settle an inconclusive verdict.
    pub help: Option<String>,
    /// Whether another attempt could.
    pub wants_more: bool,
}

impl Ruling {
    /// A verdict that needs no explanation.
    pub fn plain(verdict: Verdict) -> Ruling {
        Ruling { verdict, reason: None, help: None, wants_more: false }
    }

    pub(super) fn because(verdict: Verdict, reason: String) -> Ruling {
        Ruling { reason: Some(reason), ..Ruling::plain(verdict) }
    }

    /// Inconclusive until another attempt settles it.
    pub(super) fn open(reason: String, help: &str) -> Ruling {
        Ruling { help: Some(help.to_owned()), wants_more: true, ..Ruling::because(Verdict::Inconclusive, reason) }
    }

    pub(super) fn passes(&self) -> bool {
        matches!(self.verdict, Verdict::Unchanged | Verdict::Improved)
    }

    /// Inconclusive, and no further attempt would help.
    pub fn not_comparable(why: &str, help: &str) -> Ruling {
        Ruling { wants_more: false, ..Ruling::open(format!("not comparable: {why}"), help) }
    }
}

/// How a level stands to its allowance.
pub(super) enum Standing {
    Better,
    Within,
    /// Beyond the allowance, and within this range of an unchanged night.
    Drifted(f64),
    Suspect,
    Worse,
    TooNoisy,
}

/// One gated figure against its baseline, with all that the verdict depends on.
pub struct Comparison<'a> {
    /// The baseline without its outliers, in tonight's unit.
    pub old: &'a Figure,
    pub new: &'a Figure,
    /// Tonight's metric, which formats the values.
    pub metric: &'a Metric,
    pub better: Better,
    /// The loss that the gate allows, in the metric's unit.
    pub allowed: f64,
    pub drift: Drift,
    /// The number of gated figures in the pipeline.
    pub tests: usize,
    pub attempt: AttemptKind,
}

pub(super) const CONFIRM: &str = "measure it again, or finish the run with `--resume`";

impl Comparison<'_> {
    /// The verdict.
    pub fn rule(&self) -> Ruling {
        let level = self.level();
        let hidden = if level.passes() { self.hidden_by_level() } else { self.deviations() };
        hidden.filter(|hidden| hidden.verdict < level.verdict).unwrap_or(level)
    }

    fn level(&self) -> Ruling {
        let speeds = self.common_speeds();
        let contrast = match speeds {
            Some((old, new)) => {
                let ratio = old.high / old.low;
                let runs: Vec<_> = self.old.runs.values().map(|run| at_one_speed(run, old.split, ratio)).collect();
                Contrast::new(&runs, &at_one_speed(&self.new.values(), new.split, ratio), self.drift)
            }
            None => Contrast::new(&self.old.observations(), &self.new.values(), self.drift),
        };
        let (from, to) = contrast.levels();
        // The lower of two speeds is held to the same share as the median.
        let allowed = if speeds.is_some() { self.allowed * from / self.old.value() } else { self.allowed };
        let median_loss = noise::loss(self.better, self.old.value(), self.new.value());
        let how = if speeds.is_some() { "speed by speed" } else { "on average" };
        let unlike_median = format!("{how}, the invocations moved by {}", self.metric.notation().difference(from, to));
        match self.standing(&contrast, allowed, allowed + MAX_EXCESS * from.abs()) {
            Standing::Better if median_loss < 0.0 => Ruling::plain(Verdict::Improved),
            Standing::Better => Ruling::because(Verdict::Improved, unlike_median),
            Standing::Within if median_loss <= self.allowed => Ruling::plain(Verdict::Unchanged),
            Standing::Within => Ruling::because(Verdict::Unchanged, unlike_median),
            Standing::Worse if self.attempt != AttemptKind::Last && self.was_as_slow_before() => {
                Ruling::open("as slow as some invocations of the baseline were".to_owned(), CONFIRM)
            }
            Standing::Worse if median_loss > self.allowed => Ruling::plain(Verdict::Regressed),
            Standing::Worse => Ruling::because(Verdict::Regressed, unlike_median),
            Standing::Drifted(range) => {
                let source =
                    if self.old.runs.len() == 1 { "that a baseline of one run assumes" } else { "between nights" };
                Ruling::because(Verdict::Unchanged, format!("within the drift {source} (±{})", self.amount(range)))
            }
            Standing::Suspect => Ruling::open("not confirmed by a second attempt on this board".to_owned(), CONFIRM),
            Standing::TooNoisy => {
                let noise = self.amount(contrast.resolution());
                let reason = if contrast.loss(self.better) > allowed {
                    format!("beyond the gate, but not clear of the noise (±{noise})")
                } else {
                    format!("the noise (±{noise}) could hide a regression")
                };
                Ruling::open(reason, self.cure_for_noise())
            }
        }
    }

    /// `limit` is the most that a pass may hide.
    pub(super) fn standing(&self, contrast: &Contrast, allowed: f64, limit: f64) -> Standing {
        let loss = contrast.loss(self.better);
        let is_sharp = loss.min(0.0) + contrast.resolution() <= limit;
        if loss <= allowed {
            if -loss > allowed && contrast.is_likely(self.tests) {
                return Standing::Better;
            }
            return if is_sharp { Standing::Within } else { Standing::TooNoisy };
        }
        let range = match self.attempt {
            AttemptKind::First => return Standing::Suspect,
            AttemptKind::Confirming => contrast.drift_range(self.tests, self.better),
            AttemptKind::Last => contrast.nightly_range(self.tests, self.better),
        };
        if contrast.is_real(self.tests) {
            Standing::Worse
        } else if is_sharp && loss <= range.min(limit) {
            Standing::Drifted(range.min(limit))
        } else {
            Standing::TooNoisy
        }
    }

    /// Whether tonight may only have met the slower of the baseline's speeds more often.
    fn was_as_slow_before(&self) -> bool {
        let tonight = self.new.value();
        self.old.values().iter().any(|value| (value - tonight).abs() <= self.allowed)
    }

    pub(super) fn cure_for_noise(&self) -> &'static str {
        if shape::two_speeds(&self.old.values()).is_some() || shape::two_speeds(&self.new.values()).is_some() {
            "the invocations ran at two speeds: pin the work to one kind of core, and fix the clocks with `settings`"
        } else if self.old.values().len() < 6 {
            "the baseline has too few invocations: raise `invocations`, and run with `--accept`"
        } else {
            "raise `invocations` or quieten the board, and set the baseline from five calm runs; or widen the gate"
        }
    }

    /// The two speeds of each side, if both have two, chance explains how often each occurs, and that costs little.
    fn common_speeds(&self) -> Option<(TwoSpeeds, TwoSpeeds)> {
        let new = shape::two_speeds(&self.new.values())?;
        let old = self.old.values();
        // A short baseline may have met one of the speeds only once.
        let old = shape::two_speeds(&old).or_else(|| TwoSpeeds::split_at(&old, new.split))?;
        let [before, now] = [old, new].map(|speeds| {
            let worse = if self.better == Better::Lower { speeds.high_count } else { speeds.low_count };
            Share { hits: worse, count: speeds.low_count + speeds.high_count }
        });
        let chance = stats::chance_of_larger_share(before, now);
        let whole = Contrast::new(&self.old.observations(), &self.new.values(), self.drift);
        if whole.loss(self.better) > self.allowed + MAX_EXCESS * whole.levels().0 {
            return None;
        }
        let level =
            if self.attempt == AttemptKind::Last { noise::significance(self.tests) } else { SHIFT_WORTH_A_LOOK };
        // Groups that moved apart or together are not the same two speeds.
        let ratio_change = (new.high / new.low).ln() / (old.high / old.low).ln();
        (chance > level && (0.8..1.25).contains(&ratio_change)).then_some((old, new))
    }

    pub(super) fn amount(&self, value: f64) -> String {
        self.metric.notation().amount(value)
    }
}

/// The values as they would be if all had run at the lower of two speeds.
fn at_one_speed(values: &[f64], split: f64, ratio: f64) -> Vec<f64> {
    values.iter().map(|value| if *value > split { value / ratio } else { *value }).collect()
}

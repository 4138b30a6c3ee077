//! What each metric is: its unit, its direction and its role. Apart from the unit that ends a name, which
//! `units` reads, no other module draws conclusions from a metric's name.
//!
//! A built-in metric is one entry in the table below, and its producer calls `MetricDef::entry`. A metric of a parser
//! is defined by its rule and its name, through `from_rule`. Either way the `Metric` carries the answer from then on.

use super::units;
use crate::Metric;
use boardrig_recipe::Better::{self, Higher, Lower};
use boardrig_recipe::{MetricRule, Parser};
use serde::{Deserialize, Serialize};

/// The part that a metric plays in summaries, rankings and reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The time of one piece of work, in ms: the headline, by which cells are compared.
    Latency,
    /// The time of a whole invocation, in ms.
    WallTime,
    /// Pieces of work in a second.
    Rate,
    Power,
    /// The usual accuracy of its kind of model, as a share.
    MainScore,
    /// The share of answers that are the float model's.
    Score,
    /// An accuracy against labels that stands in where there is no main one.
    ExtraScore,
    /// The float model's own accuracy, which no conversion changes.
    FloatScore,
    /// What a conversion loses against the float model.
    Loss,
    /// How far the outputs are from the float model's, from 0 upwards.
    Deviation,
    /// How close the outputs are to the float model's, at most 1.
    Similarity,
    /// What it takes to have a model ready: its size, its memory and the time to load it.
    Footprint,
    /// The share of a model's weights that its conversion quantised.
    Quantised,
    /// The time of what comes before or after the work that the latency covers, or of all together.
    Stage,
    /// A figure of a language model that is shown beside its rates.
    Language,
    /// A count of the operators on the CPU or on the accelerator.
    Placement,
    /// The number of parts on the accelerator.
    Subgraphs,
    /// What is left of the speed at the end of a soak.
    Sustained,
    /// A peak or a throttling figure, which is shown beside the sustained ones.
    SoakDetail,
    #[default]
    Other,
}

impl Role {
    /// The role of a metric that a parser or an earlier version gave this name.
    pub fn of(name: &str) -> Role {
        match find(name) {
            Some(definition) => definition.role,
            None if name.contains("sustained") => Role::Sustained,
            None if name.contains("peak") || name.contains("throttle") => Role::SoakDetail,
            None => Role::Other,
        }
    }

    /// Whether it is an accuracy: a share of a dataset, between 0 and 1.
    pub fn is_accuracy(self) -> bool {
        matches!(self, Role::MainScore | Role::Score | Role::ExtraScore | Role::FloatScore)
    }

    /// Whether scoring a model's outputs gives it.
    pub fn is_scored(self) -> bool {
        self.is_accuracy() || matches!(self, Role::Loss | Role::Deviation | Role::Similarity)
    }

    /// Whether it says where a model's operators run.
    pub fn is_placement(self) -> bool {
        matches!(self, Role::Placement | Role::Subgraphs)
    }
}

/// A metric that boardrig knows. The end of its name gives its unit, as for any other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MetricDef {
    pub name: &'static str,
    /// Its heading in a report, if that is not its name.
    pub title: Option<&'static str>,
    pub role: Role,
    /// `None` keeps it out of rankings and the default gate.
    pub better: Option<Better>,
    /// What one sample is, if not a single run.
    pub statistic: Option<&'static str>,
    /// Whether the default gate leaves it alone beside a headline.
    pub companion: bool,
}

const UNSTATED: MetricDef =
    MetricDef { name: "", title: None, role: Role::Other, better: None, statistic: None, companion: false };

/// Makes a constant of each definition, and lists them all in `BUILT_IN`.
macro_rules! built_in {
    ($($constant:ident = $name:literal { $($field:ident: $value:expr),* })*) => {
        $(#[doc = concat!("The definition of `", $name, "`.")]
        pub const $constant: MetricDef = MetricDef { name: $name, $($field: $value,)* ..UNSTATED };)*
        const BUILT_IN: &[MetricDef] = &[$($constant),*];
    };
}

// Scores are shown, and preferred, in this order.
built_in! {
    LATENCY = "latency_ms" { role: Role::Latency, better: Some(Lower), title: Some("Latency") }
    WALL_TIME = "wall_ms" { role: Role::WallTime, better: Some(Lower), title: Some("Wall time") }
    FPS = "fps" { role: Role::Rate, better: Some(Higher), title: Some("FPS") }
    COLD_START = "cold_start_ms" { better: Some(Lower), companion: true }
    POWER = "power_w" { role: Role::Power, better: Some(Lower), statistic: Some("mean"), companion: true }
    ENERGY = "energy_j" { better: Some(Lower), statistic: Some("mean"), companion: true }

    PEAK_FPS = "peak_fps" { role: Role::SoakDetail, better: Some(Higher) }
    SUSTAINED_FPS = "sustained_fps" { role: Role::Sustained, better: Some(Higher) }
    SUSTAINED_SHARE = "sustained_pct" { role: Role::Sustained, better: Some(Higher) }
    FIRST_THROTTLE = "first_throttle_s" { role: Role::SoakDetail, better: Some(Higher), companion: true }

    TOP1 = "top1" { role: Role::MainScore, better: Some(Higher), title: Some("Top-1") }
    FLOAT_TOP1 = "float_top1" { role: Role::FloatScore, better: Some(Higher), title: Some("In float") }
    TOP5 = "top5" { role: Role::ExtraScore, better: Some(Higher), title: Some("Top-5") }
    MAP = "map" { role: Role::MainScore, better: Some(Higher), title: Some("mAP") }
    FLOAT_MAP = "float_map" { role: Role::FloatScore, better: Some(Higher), title: Some("In float") }
    MAP50 = "map50" { role: Role::ExtraScore, better: Some(Higher), title: Some("mAP50") }
    AGREEMENT = "agreement" { role: Role::Score, better: Some(Higher), title: Some("Agreement with float") }
    BOX_IOU = "box_iou" { role: Role::Score, better: Some(Higher), title: Some("Box overlap with float") }
    MASK_IOU = "mask_iou" { role: Role::Score, better: Some(Higher), title: Some("Mask overlap with float") }
    OUTPUT_COSINE = "output_cosine" {
        role: Role::Similarity, better: Some(Higher), statistic: Some("mean"), title: Some("Output cosine")
    }
    // A share of a loss near zero means nothing, so it has no direction and gates go by the score itself.
    TOP1_LOSS = "top1_loss" { role: Role::Loss }
    MAP_LOSS = "map_loss" { role: Role::Loss }
    OUTPUT_ERROR = "output_error" { role: Role::Deviation, title: Some("Output error") }

    PREPROCESS = "preprocess_ms" { role: Role::Stage, better: Some(Lower), title: Some("Before") }
    NORMALISE = "normalise_ms" { role: Role::Stage, better: Some(Lower), title: Some("Normalising") }
    POSTPROCESS = "postprocess_ms" { role: Role::Stage, better: Some(Lower), title: Some("After") }
    END_TO_END = "end_to_end_ms" { role: Role::Stage, better: Some(Lower), title: Some("End to end") }
    LOAD_TIME = "load_ms" { role: Role::Footprint, better: Some(Lower), title: Some("Load") }
    PEAK_MEMORY = "peak_rss_mib" { role: Role::Footprint, better: Some(Lower), title: Some("Peak memory") }
    MODEL_BYTES = "model_bytes" { role: Role::Footprint, better: Some(Lower), title: Some("Model size") }

    PREFILL_TPS = "prefill_tps" { role: Role::Rate, better: Some(Higher), title: Some("Prompt tokens a second") }
    DECODE_TPS = "decode_tps" { role: Role::Rate, better: Some(Higher), title: Some("Generated tokens a second") }
    TIME_TO_FIRST_TOKEN = "ttft_ms" { role: Role::Language, better: Some(Lower), title: Some("Time to first token") }
    PERPLEXITY = "perplexity" { role: Role::Language, better: Some(Lower), title: Some("Perplexity") }
    TOP_TOKEN_AGREEMENT = "top_token_agreement" {
        role: Role::Score, better: Some(Higher), title: Some("Top token as in float")
    }
    KL_DIVERGENCE = "kl_divergence" { role: Role::Deviation, statistic: Some("mean"), title: Some("KL divergence") }

    CPU_OPS = "cpu_ops" { role: Role::Placement }
    NPU_OPS = "npu_ops" { role: Role::Placement }
    SUBGRAPHS = "subgraphs" { role: Role::Subgraphs }
    QUANTISED = "quantised_pct" { role: Role::Quantised }
}

impl MetricDef {
    /// These values as this metric, with the name to store it under.
    pub fn entry(&self, values: Metric) -> (String, Metric) {
        let MetricDef { role, better, companion, .. } = *self;
        let unit = units::of_name(self.name).map(str::to_owned);
        let statistic = self.statistic.map(str::to_owned);
        (self.name.to_owned(), Metric { unit, role, better, statistic, companion, ..values })
    }
}

/// The built-in metric of this name.
pub fn find(name: &str) -> Option<&'static MetricDef> {
    BUILT_IN.iter().find(|definition| definition.name == name)
}

/// The names of the built-in metrics whose role is wanted, in the order in which they are shown.
pub fn names<'a>(is_wanted: fn(Role) -> bool) -> impl Iterator<Item = &'a str> {
    BUILT_IN.iter().filter(move |definition| is_wanted(definition.role)).map(|definition| definition.name)
}

/// Whether a publication means the latency by this name: `latency`, alone or with a word such as a unit behind it.
pub(crate) fn is_latency(name: &str) -> bool {
    name.rsplit_once('_').map_or(name, |(stem, _)| stem) == "latency"
}

/// Whether a name says by itself that it is a metric's, as the title of a published column must.
pub(crate) fn is_metric(name: &str) -> bool {
    let role = Role::of(name);
    units::of_name(name).is_some() || role.is_accuracy() || role == Role::Similarity || name == "latency"
}

/// A metric's name as a heading.
pub fn heading(name: &str) -> &str {
    find(name).and_then(|definition| definition.title).unwrap_or(name)
}

/// The name under which a result holds the float model's own value of a score.
pub fn in_float(score: &str) -> String {
    format!("float_{score}")
}

/// The name of a metric from a model's own `score` step, where the cell has another of that name.
pub fn own(score: &str) -> String {
    format!("own_{score}")
}

/// These values as the metric that a parser's rule defines.
pub fn from_rule(name: &str, rule: &MetricRule, values: Metric) -> Metric {
    let companion = rule.companion.unwrap_or_default();
    let unit = units::stored(name, rule);
    // Where neither the parser nor the unit tells which way is better, nothing is ranked.
    let better = rule.better.or(match unit.as_deref().and_then(units::quantity) {
        Some("time" | "power" | "energy" | "size" | "temperature") => Some(Lower),
        Some("rate" | "throughput" | "work per power" | "work per energy") => Some(Higher),
        _ => None,
    });
    Metric { unit, better, role: Role::of(name), companion, ..values }
}

/// Unless its rule says, a timed metric accompanies the latency if it is one of the tool's extremes or percentiles.
pub fn is_companion(parser: &Parser, name: &str) -> bool {
    let Some(rule) = parser.metrics.get(name) else { return false };
    let is_extreme = rule.statistic.as_deref().is_some_and(|statistic| !["mean", "median"].contains(&statistic));
    let has_headline = name != LATENCY.name && parser.metrics.contains_key(LATENCY.name);
    rule.companion.unwrap_or(is_extreme && has_headline)
}

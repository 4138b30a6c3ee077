//! `kind: pipeline`: what to run together, and its gates.
//!
//! A [`Gate`] holds the [`Allowance`]s of one metric. The `results` crate judges measurements by them.

use super::{Better, Kind, is_http_url};
use crate::units::{Date, Duration};
use crate::{At, Axes, Reference, Secret, ShortOr, Text, is_name};
use boardrig_core::{Error, Span, units};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// Targets that run together, and the gates that judge their results.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Pipeline {
    /// What it runs.
    pub targets: Vec<Text>,
    /// The name of a file in `baselines/`.
    pub baseline: Option<Text>,
    /// How much worse each metric may get. With a baseline and no gates, every metric that has a direction may lose 5%.
    /// That leaves out cold start, power and energy from a sensor, and what a parser marks as a `companion`.
    pub gates: IndexMap<String, Gate>,
    /// The reports to write.
    pub reports: Vec<Text>,
    /// Outcomes that count as a failed gate, so that the run exits 3.
    pub fail_on: Vec<FailOn>,
    /// A URL, `{env: NAME}` or `{file: PATH}`. A run that exits 1, 3 or 4 posts JSON there, with `run`, `exit`,
    /// `targets`, `findings` and `text`. A refused connection or an answer of 408, 429 or 5xx is tried three times; a
    /// webhook that still fails gives only a warning.
    pub webhook: Option<ShortOr<Text, Secret>>,
    /// Looks for the pin or the commit behind each regression, before the reports are written.
    pub bisect: Option<AutoBisect>,
    /// Failures that are shown, and do not fail the run until their date has passed. That covers regressions, crashes,
    /// lost boards, and builds that only those cells need. JUnit reports show them as skipped.
    pub known_failures: Vec<KnownFailure>,
}

/// How a pipeline bisects its regressions.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AutoBisect {
    /// The board time for all of a run's regressions together, such as `30m`. The largest regression goes first.
    /// Flashing and waiting for the board count, and builds do not.
    pub budget: Duration,
}

/// Cells whose failure someone is dealing with.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KnownFailure {
    /// A reference to them, such as `detect[board=sbc-02]`.
    pub cells: Text,
    /// The last day on which they may fail, in UTC.
    pub until: Date,
    /// What is wrong, for the reports.
    pub reason: Text,
}

/// An outcome that a pipeline can count as a failed gate.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FailOn {
    Unsupported,
    Inconclusive,
    New,
}

/// How one metric is judged against the baseline.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Gate {
    /// How much worse the metric may get: `5%`, `0.5pp`, `2ms`, a count, or `off`.
    pub regression: At<Allowance>,
    /// Which direction is better, for a metric whose parser and unit do not say.
    pub better: Option<Better>,
    /// Other allowances for the cells that a reference such as `spin[threads=1]` picks. The last match wins.
    #[serde(default)]
    pub cells: IndexMap<String, At<Allowance>>,
}

/// How much worse a metric may get: `5%`, `0.5pp`, `2ms`, a count, or `off`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Allowance {
    pub written: String,
    /// `None` for `off`.
    pub amount: Option<(f64, String)>,
}

impl TryFrom<String> for Allowance {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        if written.eq_ignore_ascii_case("off") {
            return Ok(Allowance { written, amount: None });
        }
        let text = written.trim();
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let unit = unit.trim();
        match number.parse::<f64>() {
            Ok(amount) if amount.is_finite() && !unit.contains(|c: char| c.is_ascii_digit()) => {
                let unit = if unit.eq_ignore_ascii_case("pp") { "pp" } else { unit };
                Ok(Allowance { amount: Some((amount, unit.to_owned())), written })
            }
            _ => {
                Err(format!("`{written}` is not an allowance; write how much worse it may get: `5%`, `0.5pp` or `2ms`"))
            }
        }
    }
}

impl Allowance {
    /// The gate of a pipeline that states none.
    pub fn default_gate() -> Allowance {
        Allowance { written: "5%".to_owned(), amount: Some((5.0, "%".to_owned())) }
    }

    /// The allowance in the metric's own unit, next to a baseline's value. `None` if the units do not fit.
    pub fn around(&self, baseline: f64, unit: Option<&str>) -> Option<f64> {
        let (amount, stated) = self.amount.as_ref()?;
        match (stated.as_str(), unit) {
            ("%", _) => Some(baseline.abs() * amount / 100.0),
            ("pp", None) => Some(amount / 100.0),
            ("pp", Some("%")) | ("", None) => Some(*amount),
            ("", Some(_)) if *amount == 0.0 => Some(0.0),
            ("", Some(_)) => None,
            _ => units::convert(*amount, stated, unit?),
        }
    }
}

impl Gate {
    /// Whether a key of `cells` picks this cell.
    pub fn picks(key: &str, benchmark: &str, axes: &Axes) -> bool {
        Reference::parse(key).is_ok_and(|cells| {
            cells.name == benchmark && cells.axes.iter().all(|(axis, value)| axes.get(axis) == Some(value))
        })
    }

    /// The same, for the cell with this id.
    pub fn picks_id(key: &str, id: &str) -> bool {
        Reference::parse(id).is_ok_and(|cell| Gate::picks(key, &cell.name, &cell.axes))
    }

    /// The allowance of one cell.
    pub fn allowance(&self, benchmark: &str, axes: &Axes) -> &Allowance {
        let special = self.cells.iter().rfind(|(key, _)| Gate::picks(key, benchmark, axes));
        special.map_or(&self.regression, |(_, allowance)| allowance)
    }

    fn check(&self, metric: &str, errors: &mut Vec<Error>) {
        for (key, allowance) in &self.cells {
            errors.extend(check_cells(key, &allowance.span).err());
        }
        let Some(unit) = units::of_name(metric) else { return };
        for allowance in self.cells.values().chain([&self.regression]) {
            if allowance.amount.is_some() && allowance.around(1.0, Some(unit)).is_none() {
                let error =
                    allowance.error(format!("`{}` does not fit {metric}, which is in {unit}", allowance.written));
                errors.push(error.help(format!("write a share such as `5%`, or an amount such as `2{unit}`")));
            }
        }
    }
}

fn check_cells(written: &str, at: &Span) -> Result<(), Error> {
    match Reference::parse(written).map_err(|error| error.at(at))? {
        Reference { kind: None | Some(Kind::Benchmark), file: None, .. } => Ok(()),
        _ => Err(Error::usage(format!("`{written}` does not name cells of a benchmark")).at(at)),
    }
}

impl Pipeline {
    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        if self.targets.is_empty() {
            errors.push(name.error(format!("pipeline `{}` has no `targets`", name.value)).help("list what it runs"));
        }
        for (metric, gate) in &self.gates {
            gate.check(metric, errors);
        }
        if let Some(baseline) = self.baseline.as_ref().filter(|baseline| !is_name(baseline)) {
            errors.push(baseline.is_not("a baseline's name").help("write a word, like `main`"));
        }
        for known in &self.known_failures {
            errors.extend(check_cells(&known.cells, &known.cells.span).err());
            if known.reason.trim().is_empty() {
                errors.push(known.reason.error("a known failure needs a reason").help("say what is wrong"));
            }
        }
        if let Some(ShortOr::Short(address)) = &self.webhook
            && !is_http_url(address)
        {
            errors.push(address.error("the webhook is not an HTTP address").help("write a URL, or `{env: NAME}`"));
        }
    }
}

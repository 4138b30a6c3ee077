//! Format 1 of a measurement, which lists findings as sentences. This is the only module that looks at stored sentences.
//!
//! The database is at format 2, which stores `findings` instead; its older rows are migrated as they are read. The
//! export stays at format 1 for users' scripts and earlier versions, and adds `findings`, which an import prefers.

use crate::metrics::definitions::Role;
use crate::{Attempt, Category, Cause, Finding, Judgement, Measurement};
use serde::{Deserialize, Deserializer, Serialize};
use std::collections::BTreeMap;

/// Far more than any run makes. It keeps a damaged count from filling the memory.
const MAX_STORED_ATTEMPTS: u32 = 100;

/// The keys that format 1 has in place of `findings` and `earlier_attempts`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Sentences {
    unmet: Vec<String>,
    notes: Vec<String>,
    causes: Vec<String>,
    failed_gates: Vec<String>,
    unjudged: Vec<String>,
    /// 0 for a cell that was measured once.
    attempts: u32,
    first_attempt: BTreeMap<String, f64>,
}

/// A measurement as the export writes it.
#[derive(Serialize)]
pub(crate) struct Exported<'a> {
    #[serde(flatten)]
    cell: &'a Measurement,
    #[serde(flatten)]
    sentences: Sentences,
}

impl<'a> From<&'a Measurement> for Exported<'a> {
    fn from(cell: &'a Measurement) -> Self {
        let judgement = &cell.judgement;
        let first = judgement.earlier_attempts.first();
        let sentences = Sentences {
            unmet: judgement.sentences(Category::Unmet),
            notes: judgement.sentences(Category::Note),
            causes: judgement.sentences(Category::Cause),
            failed_gates: judgement.sentences(Category::FailedGate),
            unjudged: judgement.sentences(Category::Unjudged),
            attempts: if first.is_some() { judgement.attempts() } else { 0 },
            first_attempt: first.map(|first| first.values.clone()).unwrap_or_default(),
        };
        Exported { cell, sentences }
    }
}

/// A judgement in either format.
#[derive(Deserialize)]
pub(crate) struct StoredJudgement {
    baseline: Option<String>,
    findings: Option<Vec<Finding>>,
    #[serde(default)]
    earlier_attempts: Vec<Attempt>,
    #[serde(flatten)]
    sentences: Sentences,
}

impl From<StoredJudgement> for Judgement {
    fn from(stored: StoredJudgement) -> Judgement {
        let StoredJudgement { baseline, findings, mut earlier_attempts, sentences: old } = stored;
        if let Some(findings) = findings {
            return Judgement { baseline, findings, earlier_attempts };
        }
        let mut findings: Vec<Finding> = old.causes.into_iter().map(Cause::Text).map(Finding::Cause).collect();
        for (category, sentences) in [
            (Category::Unmet, old.unmet),
            (Category::Note, old.notes),
            (Category::FailedGate, old.failed_gates),
            (Category::Unjudged, old.unjudged),
        ] {
            findings.extend(sentences.into_iter().map(|text| Finding::Text { category, text }));
        }
        if old.attempts > 1 {
            earlier_attempts = vec![Attempt::default(); old.attempts.min(MAX_STORED_ATTEMPTS) as usize - 1];
            earlier_attempts[0].values = old.first_attempt;
        }
        Judgement { baseline, findings, earlier_attempts }
    }
}

/// Reads pins of either format. In format 1 a model's `infer` and `score` were tasks with pins of their own, whose
/// absence today would pass for the cause of a change.
pub(crate) fn pins<'de, D: Deserializer<'de>>(stored: D) -> Result<BTreeMap<String, String>, D::Error> {
    let mut pins = BTreeMap::new();
    for (name, pin) in BTreeMap::<String, String>::deserialize(stored)? {
        let is_models = name.starts_with("model/");
        if is_models
            && let Some((_, input)) = name.split_once("stage=score").and_then(|(_, rest)| rest.split_once("] "))
        {
            pins.insert(format!("score {input}"), pin);
        } else if !is_models || !(name.contains("stage=score") || name.contains("stage=infer")) {
            pins.insert(name, pin);
        }
    }
    Ok(pins)
}

/// The commits that the pins of git sources name by their first digits, which is all that format 1 has of them.
pub fn commits_in(pins: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let named = pins.iter().filter_map(|(id, pin)| Some((id.clone(), pin.rsplit_once(" from commit ")?.1.to_owned())));
    named.collect()
}

/// Completes a measurement that may be of format 1: gives its metrics their roles, and turns each sentence that states
/// one of its own verdicts into that finding. Any other sentence stays text.
pub(crate) fn migrate(cell: &mut Measurement) {
    for (name, metric) in cell.metrics.iter_mut().filter(|(_, metric)| metric.role == Role::Other) {
        metric.role = Role::of(name);
    }
    for movement in Vec::from_iter(cell.metrics.keys().filter_map(|name| cell.movement(name))) {
        let inconclusive = [true, false].map(|fails| Finding::Inconclusive { movement: movement.clone(), fails });
        for typed in inconclusive.into_iter().chain([Finding::Regressed(movement)]) {
            let text = Finding::Text { category: typed.category(), text: typed.to_string() };
            if let Some(finding) = cell.judgement.findings.iter_mut().find(|finding| **finding == text) {
                *finding = typed;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Setup;
    use serde_json::json;

    #[test]
    fn the_pins_of_infer_and_score_tasks_become_those_of_the_cell() {
        let pins = json!({
            "model/m[backend=a,stage=infer]": "1",
            "model/m[backend=a,stage=infer] input scripts": "2",
            "model/m[backend=a,stage=score,variant=v]": "3",
            "model/m[backend=a,stage=score,variant=v] input script": "4",
            "model/m[stage=float]": "5",
            "step/s[stage=score]": "6",
        });
        let setup: Setup = serde_json::from_value(json!({"pins": pins, "facts": {}})).unwrap();
        let expected = json!({"model/m[stage=float]": "5", "score input script": "4", "step/s[stage=score]": "6"});
        assert_eq!(json!(setup.pins), expected);
    }
}

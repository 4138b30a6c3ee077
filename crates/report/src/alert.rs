//! A failed run as the body of a webhook. Chat services show its `text`, which has the report's headline and first
//! findings; the other fields are for programs.

use super::view::Outcome;
use boardrig_results::{Measurement, Run};

/// Chat services cut longer messages.
const MAX_FINDINGS: usize = 15;

/// The JSON document to post about this run.
pub fn alert(run: &Run, cells: &[Measurement]) -> serde_json::Value {
    let outcome = Outcome::new(run, cells);
    let mut lines = vec![format!("boardrig run {}: {}", run.id, outcome.headline)];
    for finding in outcome.findings.iter().take(MAX_FINDINGS) {
        let first_line = finding.text.lines().next().unwrap_or_default();
        lines.push(format!("• {} {}: {first_line}", finding.label, finding.subject()));
    }
    // Slack reads `<…>` as a link or a mention.
    let text = lines.join("\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    serde_json::json!({
        "format": 1, "text": text, "run": run.id, "exit": run.exit, "targets": run.targets, "findings": outcome.findings,
    })
}

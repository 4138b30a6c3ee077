//! A failed run as a message for a chat service.

use super::view::Outcome;
use boardrig_results::{Measurement, Run};

/// Chat services cut longer messages.
const MAX_FINDINGS: usize = 15;

pub fn alert(run: &Run, cells: &[Measurement]) -> serde_json::Value {
    let outcome = Outcome::new(run, cells);
    let mut lines = vec![format!("boardrig run {}: {}", run.id, outcome.headline)];
    let findings = outcome.findings.iter().take(MAX_FINDINGS);
    lines.extend(
        findings
            .map(|one| format!("• {} {}: {}", one.label, one.subject(), one.text.lines().next().unwrap_or_default())),
    );
    // Slack reads `<…>` as a link or a mention.
    let text = lines.join("\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    serde_json::json!({
        "format": 1, "text": text, "run": run.id, "exit": run.exit, "targets": run.targets, "findings": outcome.findings,
    })
}

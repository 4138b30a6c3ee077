//! Tells a pipeline's webhook that a run failed. The address is often a secret, so no message repeats it.
//!
//! An alert is sent again only if the server turned it down or was not reached, so that nobody is told twice.

use boardrig_core::http::{self, Resend};
use boardrig_core::{Cancel, Context, Error, Log, Result, Retry, TaskContext, wait};
use boardrig_engine::Outcome;
use boardrig_engine::plan::{Plan, TaskIndex};
use boardrig_recipe::{Pipeline, ShortOr};
use boardrig_results::{Measurement, Run};
use std::time::Duration;

const RETRY: Retry = Retry::new(3, 500);
const CANNOT_CALL: &str = "cannot call the webhook";

/// Sends the run's alert. Does nothing for a pipeline without a webhook.
fn call(pipeline: &Pipeline, run: &Run, cells: &[Measurement]) -> Result<()> {
    let address = match &pipeline.webhook {
        None => return Ok(()),
        Some(ShortOr::Short(address)) => address.value.clone(),
        Some(ShortOr::Long(secret)) => secret.reveal(&Log::default())?,
    };
    let body = boardrig_report::alert(run, cells);
    let client = http::client().timeout(Duration::from_secs(15)).build().context(|| CANNOT_CALL)?;
    // A token of its own: only a signal from now on stops the alert.
    let cancel = Cancel::on_signals().unwrap_or_default();
    RETRY.run(&cancel, |_| {
        let response = wait(async { client.post(&address).json(&body).send().await }, &cancel)?
            .map_err(|cause| http::transport_error(cause, Resend::IfUndelivered).during(CANNOT_CALL))?;
        if response.status().is_success() {
            return Ok(());
        }
        let error = Error::lab(format!("the webhook answered {}", response.status()));
        Err(error.because(http::status_cause(&response)).help("check the pipeline's `webhook`"))
    })
}

/// Tells each pipeline's webhook if the run has failed, and warns of those that were not reached.
pub fn announce(plan: &Plan, run: &Run, outcomes: &[(TaskIndex, Outcome)], ctx: &TaskContext) {
    if !matches!(run.exit, Some(1..=4)) {
        return;
    }
    for one in plan.pipelines.iter().filter(|one| one.pipeline.webhook.is_some()) {
        let cells: Vec<_> =
            outcomes.iter().filter_map(|(_, outcome)| outcome.measurement.as_deref().cloned()).collect();
        if let Err(error) = call(&one.pipeline, run, &cells) {
            ctx.warn(format!("nobody was told that {} failed: {error}", one.recipe.id()));
        }
    }
}

//! Tells a pipeline's webhook that a run failed. The address is often a secret, so no message repeats it.

use boardrig_core::{Context, Error, Log, Result};
use boardrig_recipe::{Pipeline, ShortOr};
use boardrig_results::{Measurement, Run};
use std::time::Duration;

const ATTEMPTS: u64 = 3;

/// Does nothing for a pipeline without a webhook.
pub fn call(pipeline: &Pipeline, run: &Run, cells: &[Measurement]) -> Result<()> {
    let address = match &pipeline.webhook {
        None => return Ok(()),
        Some(ShortOr::Short(address)) => address.value.clone(),
        Some(ShortOr::Long(secret)) => secret.reveal(&Log::default())?,
    };
    let body = boardrig_report::alert(run, cells);
    // A redirect would turn the POST into a GET, which succeeds and delivers nothing.
    let client = reqwest::blocking::Client::builder()
        .timeout(Duration::from_secs(15))
        .redirect(reqwest::redirect::Policy::none());
    let client = client.build().context(|| "cannot call the webhook")?;
    let mut attempt = 0;
    loop {
        attempt += 1;
        match client.post(&address).json(&body).send().map(|response| response.status()) {
            Ok(status) if status.is_success() => return Ok(()),
            Ok(status) if attempt == ATTEMPTS || !status.is_server_error() => {
                return Err(Error::lab(format!("the webhook answered {status}")).help("check the pipeline's `webhook`"));
            }
            Err(cause) if attempt == ATTEMPTS || !cause.is_connect() => {
                return Err(cause.without_url()).context(|| "cannot call the webhook");
            }
            _ => std::thread::sleep(Duration::from_millis(500 * attempt)),
        }
    }
}

//! Follows one Job to its end, and tells the step's faults from the cluster's.
//!
//! The pod is polled. A fault of the step is an error; one of the cluster is an [`Ending`] that allows another Job.

use super::super::Run;
use super::super::ending::{self, KILLED, Report};
use super::api::{Api, MANY_TRIES, TIMEOUT};
use super::manifest::NO_OUTPUTS;
use super::output::Output;
use boardrig_core::{Digest, Error, Result, TaskContext, process, text};
use reqwest::Method;
use serde_json::Value;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_secs(1);

/// How a Job ended, unless it was with an error, which is final.
pub enum Ending {
    /// With the hash of the outputs' archive.
    Published(Digest),
    /// Why the cluster did not see the step through.
    Lost(String),
    /// Why the pod did not get its inputs.
    NoInputs(String),
}

/// A Job that has been created.
pub struct Watch<'a> {
    pub api: &'a Api,
    pub job: &'a str,
    pub run: &'a Run<'a>,
    /// How long the step may take to start.
    pub wait: Duration,
    pub ctx: &'a TaskContext,
}

impl Watch<'_> {
    /// Waits for the Job's end, and meanwhile copies the step's output into the log.
    pub fn follow(&self) -> Result<Ending> {
        let cancel = &self.ctx.cancel;
        let created = Instant::now();
        let mut output = Output::default();
        let mut started = None;
        let mut seen = false;
        let mut judged = false;
        loop {
            let pod = self.api.list(&format!("pods?labelSelector=job-name%3D{}", self.job), MANY_TRIES, cancel)?.pop();
            let Some(pod) = pod else {
                let job = self.api.request(Method::GET, &format!("jobs/{}", self.job));
                if seen || self.api.call(job, MANY_TRIES, cancel)?.is_null() {
                    return Ok(Ending::Lost("its job or pod was deleted".to_owned()));
                }
                self.keep_waiting(&self.refusal()?, created)?;
                continue;
            };
            seen = true;
            let name = text_of(&pod["metadata"]["name"]);
            let [fetch, step, publish] = states(&pod);
            if publish["terminated"]["exitCode"] != 0
                && let Some(cause) = disruption(&pod)
            {
                return Ok(Ending::Lost(cause));
            }
            if let Some(cause) = [fetch, step, publish].into_iter().find_map(obstacle) {
                return Ok(Ending::Lost(cause));
            }
            if let Some(cause) = failure(fetch) {
                return Ok(Ending::NoInputs(format!("its pod could not get its inputs: {cause}")));
            }
            if step["terminated"].is_object() && !judged {
                judged = true;
                for _ in 0..3 {
                    if output.is_whole() || output.copy(self.api, name, TIMEOUT, self.ctx)? && output.is_whole() {
                        break;
                    }
                }
                if let Some(lost) = self.judge(&step["terminated"], &output)? {
                    return Ok(lost);
                }
            }
            if publish["terminated"].is_object() {
                return published(publish);
            } else if pod["status"]["phase"] == "Failed" {
                return Ok(Ending::Lost(format!("its pod failed: {}", text_of(&pod["status"]["message"]))));
            } else if judged {
                self.ctx.status("collecting the outputs");
                cancel.sleep(POLL / 2)?;
            } else if step["running"].is_object() {
                self.ctx.status(format!("running on {}", text_of(&pod["spec"]["nodeName"])));
                let running = started.get_or_insert_with(Instant::now).elapsed();
                if let Some(limit) = self.run.timeout.filter(|limit| running > *limit) {
                    return Err(process::timed_out(limit));
                }
                if output.is_whole() || output.copy(self.api, name, POLL, self.ctx)? {
                    cancel.sleep(POLL / 2)?;
                }
            } else {
                let unplaced = condition(&pod, "PodScheduled", "False").map(|unplaced| text_of(&unplaced["message"]));
                self.keep_waiting(unplaced.unwrap_or("its pod is starting"), created)?;
            }
        }
    }

    fn keep_waiting(&self, cause: &str, since: Instant) -> Result<()> {
        if since.elapsed() > self.wait {
            let error =
                Error::lab(format!("the cluster did not start it within {}: {cause}", text::duration(self.wait)));
            return Err(error.help("check the step's `resources` against the nodes, or raise the cluster's `wait`"));
        }
        self.ctx.status(format!("waiting for the cluster: {cause}"));
        self.ctx.cancel.sleep((since.elapsed() / 4).clamp(POLL / 5, POLL * 2))
    }

    /// Why the Job has no pod. A full quota passes by itself, and any other refusal does not.
    fn refusal(&self) -> Result<String> {
        let events = format!("events?fieldSelector=reason%3DFailedCreate,involvedObject.name%3D{}", self.job);
        match self.api.list(&events, MANY_TRIES, &self.ctx.cancel)?.last().map(|event| text_of(&event["message"])) {
            Some(cause) if !cause.contains("exceeded quota") => {
                Err(Error::lab(format!("the cluster refuses its pod: {cause}")))
            }
            cause => Ok(cause.unwrap_or("it has no pod yet").to_owned()),
        }
    }

    /// `None` if the step succeeded.
    fn judge(&self, end: &Value, output: &Output) -> Result<Option<Ending>> {
        let message = text_of(&end["message"]).trim();
        let (exit, report) = message.split_once(':').map_or((message, None), |(exit, report)| (exit, Some(report)));
        let report = Report::parse(report);
        if end["reason"] == "OOMKilled" || report.ran_out_of_memory {
            return Err(ending::out_of_memory(self.run.limits.memory));
        }
        let Ok(exit) = exit.parse() else {
            if end["exitCode"] == KILLED {
                return Ok(Some(Ending::Lost("its container was killed".to_owned())));
            }
            return Err(Error::failed(format!("the container did not run the script: {message}"))
                .help("a toolchain's image needs a shell at /bin/sh"));
        };
        report.judge(exit).map_err(|error| ending::hint(error, self.run, false, self.ctx))?;
        if !output.is_whole() {
            let gap = Error::lab("a part of the step's output was lost in the cluster");
            self.ctx.warn(&gap.message);
            self.ctx.log.mark_gap(gap.help("make the tool print less, or raise the nodes' `containerLogMaxSize`"));
        }
        Ok(None)
    }
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// By name, since a cluster may add containers of its own.
fn states(pod: &Value) -> [&Value; 3] {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|list| pod["status"][list].as_array());
    ["fetch", "step", "publish"].map(|name| {
        let found = lists.into_iter().flatten().flatten().find(|status| status["name"] == name);
        found.map_or(&Value::Null, |status| &status["state"])
    })
}

fn condition<'a>(pod: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    pod["status"]["conditions"].as_array()?.iter().find(|one| one["type"] == kind && one["status"] == status)
}

fn disruption(pod: &Value) -> Option<String> {
    let by_node = Some(&pod["status"]).filter(|status| status["reason"] == "Evicted");
    match by_node.or_else(|| condition(pod, "DisruptionTarget", "True")) {
        Some(eviction) => Some(format!("its pod was evicted ({})", text_of(&eviction["message"]).trim())),
        None => pod["metadata"]["deletionTimestamp"].is_string().then(|| "its job or pod was deleted".to_owned()),
    }
}

/// Why a container cannot start, if it cannot.
fn obstacle(state: &Value) -> Option<String> {
    let reason = state["waiting"]["reason"].as_str()?;
    let is_final = ["Err", "BackOff", "Invalid"].iter().any(|sign| reason.contains(sign));
    is_final.then(|| format!("its pod cannot start ({reason}): {}", text_of(&state["waiting"]["message"])))
}

/// A failed helper's last words.
fn failure(state: &Value) -> Option<String> {
    let end = Some(&state["terminated"]).filter(|end| end.is_object() && end["exitCode"] != 0)?;
    Some(text_of(&end["message"]).trim().lines().last().unwrap_or(text_of(&end["reason"])).to_owned())
}

fn published(state: &Value) -> Result<Ending> {
    if state["terminated"]["exitCode"] == NO_OUTPUTS {
        return Err(ending::no_outputs());
    }
    let sha256 = text_of(&state["terminated"]["message"]).split(' ').next().and_then(|word| word.parse().ok());
    Ok(match (failure(state), sha256) {
        (None, Some(sha256)) => Ending::Published(sha256),
        (cause, _) => Ending::Lost(format!("its pod could not upload the outputs: {}", cause.unwrap_or_default())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_nodes_own_eviction_is_named_with_its_cause() {
        let pod =
            json!({"status": {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory. "}});
        assert_eq!(disruption(&pod).unwrap(), "its pod was evicted (The node was low on memory.)");
        assert_eq!(disruption(&json!({"status": {"phase": "Failed"}})), None);
    }
}

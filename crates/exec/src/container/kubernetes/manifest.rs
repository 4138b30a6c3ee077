//! A step as a Job. Its pod's containers run one after another: `fetch`, `step` and `publish`.
//!
//! Only the step's has the toolchain's image, which needs no more than it does on an engine. The pod gets signed
//! addresses for its own objects, and never the bucket's secret key.

use super::super::{Run, launch, owner};
use boardrig_core::{Digest, text::shell_word};
use boardrig_recipe::Kubernetes;
use serde_json::{Value, json};
use std::time::Duration;
use url::Url;

const HELPER: &str = "curlimages/curl:8.11.1";
/// The label on all of boardrig's Jobs and pods.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "boardrig");
/// Its value is `none` for a step that has not asked for the network.
pub const NETWORK: &str = "boardrig.network";
/// Stands before and after all that a step prints, to show that none of it is missing.
pub const MARK: &str = "\u{1e}boardrig\n";
/// The exit status of `publish` when there is no output folder.
pub const NO_OUTPUTS: i64 = 66;

const CURL: &str = "curl --fail --silent --show-error --retry 3 --connect-timeout 15 --speed-limit 1 --speed-time 60";

/// A compressed tar archive for the pod to unpack.
pub struct InputArchive {
    pub url: Url,
    /// Of the archive before compression.
    pub sha256: Digest,
    pub folder: String,
}

/// All that a Job's manifest is made from.
pub struct JobSpec<'a> {
    pub settings: &'a Kubernetes,
    pub run: &'a Run<'a>,
    /// The ids of a user and perhaps a group. None leaves it to the image.
    pub user: &'a [u32],
    pub archives: &'a [InputArchive],
    pub outputs: Url,
    pub deadline: Duration,
}

impl JobSpec<'_> {
    /// The manifest. `owner` tells a later run whether this process is still alive.
    pub fn job(&self, name: &str, owner: &str) -> Value {
        let JobSpec { run, settings, .. } = self;
        let labels = json!({MANAGED_BY.0: MANAGED_BY.1, NETWORK: run.network});
        let annotations = json!({owner::LABEL: owner, "boardrig.task": run.task});
        // An image of several platforms must give the one that was pinned.
        let architecture = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        let mut nodes = settings.node_selector.clone();
        nodes.insert("kubernetes.io/arch".to_owned(), architecture);
        let pod = json!({
            "restartPolicy": "Never",
            "hostname": run.hostname,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 5,
            "serviceAccountName": settings.service_account,
            "nodeSelector": nodes,
            "volumes": [{"name": "job", "emptyDir": {}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}],
            "initContainers": [self.helper("fetch", &self.fetch()), self.step(name)],
            "containers": [self.helper("publish", &self.publish())],
        });
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {
                "backoffLimit": 0,
                // These two clear up after a boardrig whose machine never comes back.
                "activeDeadlineSeconds": self.deadline.as_secs(),
                "ttlSecondsAfterFinished": 3600,
                "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
            },
        })
    }

    /// The step's secrets, which are deleted with their Job.
    pub fn secret(&self, job: &Value) -> Value {
        let name = &job["metadata"]["name"];
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]});
        let metadata = json!({"name": name, "ownerReferences": [owner]});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": self.run.secrets})
    }

    /// It leaves `EXIT[:REPORT]` as its termination message, and succeeds only if there are outputs to publish.
    fn step(&self, name: &str) -> Value {
        let Run { root, limits, .. } = self.run;
        let mark = shell_word(MARK);
        let status = format!("{root}/{}", launch::STATUS);
        let script = format!(
            r#"exec 2>&1; printf %s {mark}; "$@"; ending=$?
            [ $$ != 1 ] || kill -9 -1 2>/dev/null; printf %s {mark}
            if [ -f {status} ]; then read -r report <{status}; ending=$ending:$report; fi
            echo "$ending" >/dev/termination-log; [ "$ending" = "0:0 0" ]"#
        );
        let inner = self.run.settings.entrypoint.iter().cloned().chain(launch::command(self.run));
        let stated = [
            ("cpu", limits.cpus.map(|cpus| format!("{}m", (cpus * 1e3).ceil()))),
            ("memory", limits.memory.map(|bytes| bytes.to_string())),
        ];
        let limits: Value = stated.into_iter().filter_map(|(name, amount)| Some((name, amount?))).collect();
        let mut requests = limits.clone();
        if requests.get("cpu").is_none() {
            requests["cpu"] = "1".into();
        }
        let secrets = self.run.secrets.keys();
        let env = secrets.map(|key| json!({"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}));
        json!({
            "name": "step",
            "image": self.run.image,
            "command": command(&script, inner),
            "env": env.collect::<Value>(),
            "resources": {"limits": limits, "requests": requests},
            "securityContext": {"runAsUser": self.user.first(), "runAsGroup": self.user.get(1)},
            "volumeMounts": [
                {"name": "job", "mountPath": root, "subPath": &root[1..]},
                {"name": "job", "mountPath": format!("{root}/in"), "subPath": format!("{}/in", &root[1..]), "readOnly": true},
                {"name": "shm", "mountPath": "/dev/shm"},
            ],
        })
    }

    fn helper(&self, name: &str, script: &str) -> Value {
        json!({
            "name": name,
            "image": self.settings.helper_image.as_deref().unwrap_or(HELPER),
            "command": command(&format!("set -eu; cd /job\n{script}"), std::iter::empty()),
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
            // It has to read whatever the step's user writes.
            "securityContext": {"runAsUser": self.user.first().unwrap_or(&0), "runAsGroup": self.user.get(1)},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "job", "mountPath": "/job"}],
        })
    }

    fn fetch(&self) -> String {
        let mut script = format!(
            r#"get() {{
              {CURL} --output parcel "$1"
              [ "$(gzip -dc <parcel 2>/dev/null | sha256sum)" = "$2  -" ] || {{ echo "an input is damaged in the bucket"; exit 1; }}
              mkdir -p "$3"; tar -xpzf parcel -C "$3"; rm parcel
            }}"#
        );
        for InputArchive { url, sha256, folder } in self.archives {
            script += &format!("\nget {} {sha256} {}", shell_word(url.as_str()), shell_word(folder));
        }
        script + "\n"
    }

    /// It leaves the archive's hash as its termination message.
    fn publish(&self) -> String {
        let root = &self.run.root[1..];
        let url = shell_word(self.outputs.as_str());
        format!(
            "[ -d {root}/out ] && [ ! -L {root}/out ] || exit {NO_OUTPUTS}
            chmod -R u+rX {root}/out; tar -czf parcel -C {root} out
            {CURL} --upload-file parcel {url}
            sha256sum <parcel >/dev/termination-log"
        )
    }
}

/// Kubernetes expands `$(NAME)` in a command, and reads `$$` as `$`.
fn command(script: &str, arguments: impl Iterator<Item = String>) -> Vec<String> {
    let words = ["/bin/sh", "-c", script, "sh"].map(str::to_owned).into_iter().chain(arguments);
    words.map(|word| word.replace('$', "$$")).collect()
}

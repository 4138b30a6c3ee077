//! The Kubernetes API, through one `kubectl proxy`, so that every way of logging in to a cluster works.

use boardrig_core::{Cancel, Class, Context, Error, Result, TaskContext, fs, process, wait};
use boardrig_recipe::Kubernetes;
use reqwest::{Client, Method, Response, StatusCode};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub const PATIENCE: Duration = Duration::from_secs(30);
/// With the pauses between them, these outlast a restart of the API server.
pub const MANY_TRIES: u32 = 7;
/// The proxy ends when boardrig does, however that happens.
const KEEPER: &str = r#""$@" 2>&1 </dev/null & exec >/dev/null 2>&1; read -r _; kill $!; rm -rf "$0""#;

pub struct Api {
    client: Client,
    pub namespace: String,
    proxy: Child,
    _dir: tempfile::TempDir,
}

impl Api {
    pub fn connect(settings: &Kubernetes, ctx: &TaskContext) -> Result<Api> {
        let missing =
            || Error::lab("a Kubernetes cluster needs kubectl, which is not installed").help("put it on PATH");
        let kubectl = fs::find_program("kubectl").ok_or_else(missing)?;
        let context = settings.context.as_ref().map(|context| format!("--context={context}"));
        // Without a context kubectl would try a default address, so its absence is found out first.
        let mut view = Command::new(&kubectl);
        view.args(&context).args(["config", "view", "--minify", "--output=jsonpath={..namespace}"]);
        let quiet = TaskContext::quiet(&ctx.cancel);
        let usual = process::capture(view, Some(PATIENCE), &quiet).map_err(unusable)?;
        let namespaces = [settings.namespace.as_ref().map_or("", |stated| &stated.0), usual.trim()];
        let namespace = namespaces.into_iter().find(|name| !name.is_empty()).unwrap_or("default").to_owned();

        let starting = || "cannot start kubectl's proxy";
        let dir = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir().context(starting)?;
        let socket = dir.path().join("socket");
        let client = Client::builder().no_proxy().unix_socket(socket.clone()).build().context(starting)?;
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", KEEPER])
            .arg(dir.path())
            .arg(kubectl)
            .args(&context)
            .args(["proxy", "--unix-socket"])
            .arg(socket);
        let proxy = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().context(starting)?;
        let mut api = Api { client, namespace, proxy, _dir: dir };
        let mut lines = BufReader::new(api.proxy.stdout.take().expect("it is piped")).lines().map_while(Result::ok);
        let mut last = String::new();
        if !lines.by_ref().inspect(|line| last.clone_from(line)).any(|line| line.starts_with("Starting to serve")) {
            return Err(unusable(Error::lab(format!("kubectl's proxy did not start: {last}"))));
        }
        // It goes on printing its errors, and must not be held up.
        std::thread::spawn(move || lines.for_each(drop));
        Ok(api)
    }

    fn request(&self, method: Method, resource: &str) -> reqwest::RequestBuilder {
        let group = match resource.split(['/', '?']).next() {
            Some("jobs") => "apis/batch",
            Some("networkpolicies") => "apis/networking.k8s.io",
            _ => "api",
        };
        self.client.request(method, format!("http://localhost/{group}/v1/namespaces/{}/{resource}", self.namespace))
    }

    /// The answer, or `Null` for something that is not there. What a repeated request has made already is no error.
    pub fn call(
        &self,
        method: Method,
        resource: &str,
        body: Option<&Value>,
        tries: u32,
        cancel: &Cancel,
    ) -> Result<Value> {
        let mut tried = 1;
        let (status, text) = loop {
            let request = self.request(method.clone(), resource).timeout(PATIENCE);
            let request = if let Some(body) = body { request.json(body) } else { request };
            let exchange = async {
                let response = request.send().await?;
                Ok::<_, reqwest::Error>((response.status(), response.text().await?))
            };
            let cause = match wait(exchange, cancel)?.map_err(reqwest::Error::without_url).context(|| "no answer") {
                Ok((status, text)) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                    format!("{status} {text}")
                }
                Ok(answer) => break answer,
                Err(error) => error.message,
            };
            if tried == tries {
                return Err(unusable(Error::lab(cause.trim())));
            }
            cancel.sleep(Duration::from_millis(250 << tried))?;
            tried += 1;
        };
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        match status {
            _ if status.is_success() => Ok(answer),
            StatusCode::NOT_FOUND if method != Method::POST => Ok(Value::Null),
            StatusCode::CONFLICT if tried > 1 => Ok(Value::Null),
            _ => Err(unusable(Error::lab(answer["message"].as_str().unwrap_or(status.as_str())))),
        }
    }

    pub fn list(&self, resource: &str, tries: u32, cancel: &Cancel) -> Result<Vec<Value>> {
        Ok(self.call(Method::GET, resource, None, tries, cancel)?["items"].as_array().cloned().unwrap_or_default())
    }

    /// An answer that goes on, if it can be had now.
    pub fn stream(&self, resource: &str, cancel: &Cancel) -> Result<Option<Response>> {
        let request = self.request(Method::GET, resource);
        let response = wait(async { tokio::time::timeout(PATIENCE, request.send()).await }, cancel)?;
        Ok(response.ok().and_then(Result::ok).filter(|response| response.status().is_success()))
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        // Waiting closes its stdin first.
        let _ = self.proxy.wait();
    }
}

fn unusable(error: Error) -> Error {
    if error.class == Class::Cancelled {
        return error;
    }
    let help = "see whether `kubectl get jobs` works, or build here with BOARDRIG_CLUSTER=off";
    error.during("cannot use the cluster").with_class(Class::Lab).help(help)
}

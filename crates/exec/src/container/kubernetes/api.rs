//! The Kubernetes API, through one `kubectl proxy`, so that every way of logging in to a cluster works.
//!
//! kubectl holds the credentials and speaks TLS to the cluster. boardrig speaks plain HTTP to it, on a private socket.

use boardrig_core::http::{self, Resend};
use boardrig_core::{Cancel, Class, Context, Error, Result, Retry, TaskContext, fs, process, wait, wait_timeout};
use boardrig_recipe::Kubernetes;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// How long an answer may take.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// Outlasts a restart of the API server.
pub const MANY_TRIES: Retry = Retry::new(7, 500);
/// For what should fail soon, or cannot be cancelled.
pub const TWO_TRIES: Retry = Retry::new(2, 500);
/// Runs the proxy so that it ends when boardrig does, however that happens.
const SUPERVISOR: &str = r#""$@" 2>&1 </dev/null & exec >/dev/null 2>&1; read -r _; kill $!; rm -rf "$0""#;

/// A connection to one namespace of a cluster.
pub struct Api {
    client: Client,
    pub namespace: String,
    proxy: Child,
    _dir: tempfile::TempDir,
}

impl Api {
    /// Starts the proxy, and waits until it listens.
    pub fn connect(settings: &Kubernetes, ctx: &TaskContext) -> Result<Api> {
        let Some(kubectl) = fs::find_program("kubectl") else {
            return Err(Error::lab("a Kubernetes cluster needs kubectl, which is not installed").help("put it on PATH"));
        };
        let context = settings.context.as_ref().map(|context| format!("--context={context}"));
        // Without a context kubectl would try a default address, so its absence is found out first.
        let mut view = Command::new(&kubectl);
        view.args(&context).args(["config", "view", "--minify", "--output=jsonpath={..namespace}"]);
        let quiet = TaskContext::quiet(&ctx.cancel);
        let usual = process::capture(view, Some(TIMEOUT), &quiet).map_err(unusable)?;
        let namespaces = [settings.namespace.as_ref().map_or("", |stated| &stated.0), usual.trim()];
        let namespace = namespaces.into_iter().find(|name| !name.is_empty()).unwrap_or("default").to_owned();

        let failed = "cannot start kubectl's proxy";
        let dir =
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir().context(|| failed)?;
        let socket = dir.path().join("socket");
        let client = http::client().no_proxy().unix_socket(socket.clone()).build().context(|| failed)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SUPERVISOR]).arg(dir.path());
        command.arg(kubectl).args(&context).args(["proxy", "--unix-socket"]).arg(socket);
        let proxy = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().context(|| failed)?;
        let mut api = Api { client, namespace, proxy, _dir: dir };
        let mut lines = BufReader::new(api.proxy.stdout.take().expect("it is piped")).lines().map_while(Result::ok);
        let mut last = String::new();
        while !last.starts_with("Starting to serve") {
            last =
                lines.next().ok_or_else(|| unusable(Error::lab(format!("kubectl's proxy did not start: {last}"))))?;
        }
        // It goes on printing its errors, and must not be held up.
        std::thread::spawn(move || lines.count());
        Ok(api)
    }

    /// A request about a resource of the namespace, for `call`.
    pub fn request(&self, method: Method, resource: &str) -> RequestBuilder {
        let group = match resource.split(['/', '?']).next() {
            Some("jobs") => "apis/batch",
            Some("networkpolicies") => "apis/networking.k8s.io",
            _ => "api",
        };
        self.client.request(method, format!("http://localhost/{group}/v1/namespaces/{}/{resource}", self.namespace))
    }

    /// The answer, or `Null` for something that is not there.
    ///
    /// Even a POST is safe to repeat: each object has a name, so a second one is refused, which then is no error.
    pub fn call(&self, request: RequestBuilder, retry: Retry, cancel: &Cancel) -> Result<Value> {
        let request = request.timeout(TIMEOUT).build().map_err(no_answer).map_err(unusable)?;
        let outcome = retry.run(cancel, |retry| {
            let again = request.try_clone().expect("its body is in memory");
            let response = wait(async { self.client.execute(again).await }, cancel)?.map_err(no_answer)?;
            let status = response.status();
            let cause = http::status_cause(&response);
            let text = wait(response.text(), cancel)?.map_err(no_answer)?;
            let answer: Value = serde_json::from_str(&text).unwrap_or_default();
            match status {
                _ if status.is_success() => Ok(answer),
                _ if cause.is_some() => Err(Error::lab(format!("{status} {text}").trim()).because(cause)),
                StatusCode::NOT_FOUND if request.method() != Method::POST => Ok(Value::Null),
                StatusCode::CONFLICT if retry.is_repeat() => Ok(Value::Null),
                _ => Err(Error::lab(answer["message"].as_str().unwrap_or(status.as_str()))),
            }
        });
        outcome.map_err(unusable)
    }

    /// The items of a collection.
    pub fn list(&self, resource: &str, retry: Retry, cancel: &Cancel) -> Result<Vec<Value>> {
        let answer = self.call(self.request(Method::GET, resource), retry, cancel)?;
        Ok(answer["items"].as_array().cloned().unwrap_or_default())
    }

    /// A response whose body goes on, if it can be had now.
    pub fn stream(&self, resource: &str, cancel: &Cancel) -> Result<Option<Response>> {
        let response = wait_timeout(self.request(Method::GET, resource).send(), TIMEOUT, cancel)?;
        Ok(response.and_then(Result::ok).filter(|response| response.status().is_success()))
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        // Waiting closes its stdin first.
        let _ = self.proxy.wait();
    }
}

fn no_answer(cause: reqwest::Error) -> Error {
    http::transport_error(cause, Resend::Always).during("no answer")
}

fn unusable(error: Error) -> Error {
    if error.class == Class::Cancelled {
        return error;
    }
    let help = "see whether `kubectl get jobs` works, or build here with BOARDRIG_CLUSTER=off";
    error.during("cannot use the cluster").with_class(Class::Lab).help(help)
}

//! HTTP requests that Ctrl-C can stop, with retries, and with credentials that stay with one host.
//!
//! The asynchronous client is used only because its waits can be cut short. Redirects are followed here, so that each
//! hop is compared with the origin that the credentials were given for.

use base64::Engine;
use boardrig_core::{Cause, Class, Context, Error, Result, TaskContext};
use boardrig_recipe::Source;
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, Response, StatusCode};
use std::cell::Cell;
use std::time::Duration;
use url::Url;

const TRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;

pub struct Http<'a> {
    client: Client,
    ctx: &'a TaskContext,
    /// `Authorization` headers, each with the one origin that may see it.
    credentials: Vec<(url::Origin, HeaderValue)>,
    /// How long the server last asked to be left alone.
    retry_after: Cell<Option<Duration>>,
}

pub struct Reply {
    pub response: Response,
    /// The headers of all hops; the earliest hop's win.
    pub headers: HeaderMap,
}

/// The client's usual settings. Proxies and certificate authorities are the machine's.
pub fn client() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("boardrig/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(Duration::from_secs(60))
}

/// An address for messages, without the parts that may be secret.
pub fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
}

/// An address with more path segments.
pub fn below<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}")))
}

/// The `Authorization` header that a place's `token` and `user` stand for.
pub fn authorization(place: &Source, default_user: Option<&str>, ctx: &TaskContext) -> Result<Option<String>> {
    let Some(token) = &place.token else { return Ok(None) };
    let token = token.reveal(&ctx.log)?;
    Ok(Some(match place.user.as_ref().map(|user| user.as_str()).or(default_user) {
        Some(user) => basic(user, token.trim()),
        None => format!("Bearer {}", token.trim()),
    }))
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl<'a> Http<'a> {
    pub fn new(client: ClientBuilder, ctx: &'a TaskContext) -> Result<Self> {
        let client = client.build().context(|| "cannot set up downloads")?;
        Ok(Http { client, ctx, credentials: Vec::new(), retry_after: Cell::new(None) })
    }

    /// Sends this header to the scheme, host and port of `url`, and nowhere else.
    pub fn authorize(&mut self, url: &Url, authorization: &str) -> Result<()> {
        self.ctx.log.hide(authorization.split_once(' ').map_or(authorization, |(_, secret)| secret));
        let mut value = HeaderValue::from_str(authorization).map_err(|_| {
            Error::usage("the token has a line break or a control character").help("give it as one line")
        })?;
        value.set_sensitive(true);
        self.credentials.push((url.origin(), value));
        Ok(())
    }

    /// Repeats work that fails for a fault of the network, with growing pauses. Work that got further than ever before
    /// says so through its argument, and is given all its tries anew.
    pub fn retrying<T>(&self, mut work: impl FnMut(&mut bool) -> Result<T>) -> Result<T> {
        let mut failures = 0;
        loop {
            let mut advanced = false;
            let error = match work(&mut advanced) {
                Err(error) if error.class == Class::Lab => error,
                outcome => return outcome,
            };
            failures = if advanced { 1 } else { failures + 1 };
            if failures == TRIES {
                return Err(Error { message: format!("{error} (tried {TRIES} times)"), ..error });
            }
            let pause = (FIRST_PAUSE * 2u32.pow(failures - 1)).mul_f64(1.0 + fastrand::f64() / 4.0);
            self.ctx.log.line(format!("{error}; trying again"));
            self.ctx.cancel.sleep(self.retry_after.take().unwrap_or_default().clamp(pause, LONGEST_PAUSE))?;
        }
    }

    /// One request and its redirects. The caller looks at the status, usually with `require_success`.
    pub fn send(&self, method: Method, url: &Url, headers: &HeaderMap) -> Result<Reply> {
        let (mut next, mut seen) = (url.clone(), HeaderMap::new());
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client.request(method.clone(), next.clone()).headers(headers.clone());
            if let Some((_, value)) = self.credentials.iter().find(|(origin, _)| *origin == next.origin()) {
                request = request.headers(HeaderMap::from_iter([(header::AUTHORIZATION, value.clone())]));
            }
            let response = self.wait(&next, async { request.send().await })?;
            for (name, value) in response.headers() {
                seen.entry(name).or_insert_with(|| value.clone());
            }
            let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok(Reply { response, headers: seen }) };
            let target = next.join(&String::from_utf8_lossy(location.as_bytes())).ok();
            let is_safe = |target: &Url| target.scheme() == "https" || target.scheme() == next.scheme();
            next = target.filter(is_safe).ok_or_else(|| {
                let error = Error::failed(format!("{} redirects to an insecure or unusable address", shown(&next)));
                error.help("if you trust the final address, put that in the recipe")
            })?;
        }
        Err(Error::failed(format!("{} redirects without end", shown(url))).help("the server may want a login"))
    }

    pub fn require_success(&self, reply: Reply) -> Result<Reply> {
        let status = reply.response.status();
        let message = format!("{} answered {status}", shown(reply.response.url()));
        let pause = reply.header("retry-after").and_then(|seconds| seconds.parse().ok());
        self.retry_after.set(pause.map(Duration::from_secs));
        match status {
            StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION | StatusCode::PARTIAL_CONTENT => Ok(reply),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::failed(message)
                .because(Cause::Denied)
                .help("check the address, and that the source has a `token: {env: NAME}` which may read it")),
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Err(Error::lab(message).help("put the proxy's user and password in HTTPS_PROXY and HTTP_PROXY"))
            }
            _ if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                Err(Error::lab(message).help("try again later, or give the source a second place"))
            }
            _ => Err(Error::failed(message).help("check the address and the file's name")),
        }
    }

    /// The next piece of a body, or `None` at its end.
    pub fn chunk(&self, reply: &mut Reply) -> Result<Option<bytes::Bytes>> {
        self.wait(&reply.response.url().clone(), reply.response.chunk())
    }

    fn wait<T>(&self, url: &Url, work: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        let outcome = boardrig_core::wait(work, &self.ctx.cancel)?;
        outcome.map_err(reqwest::Error::without_url).context(|| format!("cannot download {}", shown(url))).map_err(
            |error| {
                error.with_class(Class::Lab).help("check the network, HTTPS_PROXY and SSL_CERT_FILE, and run again")
            },
        )
    }
}

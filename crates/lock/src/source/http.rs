//! The HTTP requests of sources: retried, with messages that say what to check, and with credentials that stay with
//! one host. Redirects are followed here, so that each hop is compared with the origin that a credential is for.

use base64::Engine;
use boardrig_core::http::{self, Resend};
use boardrig_core::{Cause, Context, Error, Result, Retry, TaskContext};
use boardrig_recipe::Source;
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, Response, StatusCode};
use std::time::Duration;
use url::Url;

/// How long a server may stay silent, unless the user's settings say otherwise.
pub const READ_TIMEOUT: Duration = Duration::from_secs(60);
const TRIES: u32 = 5;
const MAX_REDIRECTS: usize = 10;

/// A client with the credentials of one source.
pub struct Http<'a> {
    client: Client,
    ctx: &'a TaskContext,
    /// `Authorization` headers, each with the one origin that may see it.
    credentials: Vec<(url::Origin, HeaderValue)>,
}

/// The response at the end of a request's redirects.
pub struct Reply {
    pub response: Response,
    /// The headers of all hops; the earliest hop's win.
    pub headers: HeaderMap,
}

/// The usual client for downloads.
pub fn client() -> ClientBuilder {
    http::client().read_timeout(READ_TIMEOUT)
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

/// A part of an address as plain text.
pub fn percent_decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The `Authorization` header for a user and password.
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
    /// A header of any hop, as text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The reply if it has content, and otherwise the error that its status stands for.
    pub fn require_success(self) -> Result<Reply> {
        let status = self.response.status();
        let message = format!("{} answered {status}", shown(self.response.url()));
        if let Some(cause) = http::status_cause(&self.response) {
            return Err(Error::lab(message).because(cause).help("try again later, or give the source a second place"));
        }
        match status {
            StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION | StatusCode::PARTIAL_CONTENT => Ok(self),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::failed(message)
                .because(Cause::Denied)
                .help("check the address, and that the source has a `token: {env: NAME}` which may read it")),
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Err(Error::lab(message).help("put the proxy's user and password in HTTPS_PROXY and HTTP_PROXY"))
            }
            _ => Err(Error::failed(message).help("check the address and the file's name")),
        }
    }
}

impl<'a> Http<'a> {
    /// Starts without credentials.
    pub fn new(client: ClientBuilder, ctx: &'a TaskContext) -> Result<Self> {
        let client = client.build().context(|| "cannot set up downloads")?;
        Ok(Http { client, ctx, credentials: Vec::new() })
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

    /// Repeats work that fails for a fault of the network or the server, and notes each failure in the log.
    pub fn retrying<T>(&self, mut work: impl FnMut(&mut Retry) -> Result<T>) -> Result<T> {
        Retry::new(TRIES, 200).run(&self.ctx.cancel, |retry| {
            let mut outcome = work(retry);
            if let Err(Error { cause: Some(Cause::Transient { .. }), message, .. }) = &mut outcome {
                if retry.is_last() {
                    *message += &format!(" (tried {TRIES} times)");
                } else {
                    self.ctx.log.line(format!("{message}; trying again"));
                }
            }
            outcome
        })
    }

    /// One request and its redirects. The caller looks at the status, usually with `require_success`.
    pub fn send(&self, method: Method, url: &Url, headers: &HeaderMap) -> Result<Reply> {
        let mut next = url.clone();
        let mut seen = HeaderMap::new();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client.request(method.clone(), next.clone()).headers(headers.clone());
            if let Some((_, value)) = self.credentials.iter().find(|(origin, _)| *origin == next.origin()) {
                request = request.headers(HeaderMap::from_iter([(header::AUTHORIZATION, value.clone())]));
            }
            let response = self.wait(&next, async { request.send().await })?;
            for (name, value) in response.headers() {
                seen.entry(name).or_insert_with(|| value.clone());
            }
            let target = match response.headers().get(header::LOCATION) {
                Some(location) if response.status().is_redirection() => String::from_utf8_lossy(location.as_bytes()),
                _ => return Ok(Reply { response, headers: seen }),
            };
            match next.join(&target) {
                Ok(target) if target.scheme() == "https" || target.scheme() == next.scheme() => next = target,
                _ => {
                    let error = Error::failed(format!("{} redirects to an insecure or unusable address", shown(&next)));
                    return Err(error.help("if you trust the final address, put that in the recipe"));
                }
            }
        }
        Err(Error::failed(format!("{} redirects without end", shown(url))).help("the server may want a login"))
    }

    /// The next piece of a body, or `None` at its end.
    pub fn chunk(&self, reply: &mut Reply) -> Result<Option<bytes::Bytes>> {
        self.wait(&reply.response.url().clone(), reply.response.chunk())
    }

    fn wait<T>(&self, url: &Url, work: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        boardrig_core::wait(work, &self.ctx.cancel)?.map_err(|cause| {
            let error = http::transport_error(cause, Resend::Always).during(format!("cannot download {}", shown(url)));
            error.help("check the network, HTTPS_PROXY and SSL_CERT_FILE, and run again")
        })
    }
}

//! The one way to build an HTTP client, and the one judgement of which failures are worth a retry.
//!
//! Clients are asynchronous only so that [`crate::wait`] can cut their waits short. The errors made here carry
//! [`Cause::Transient`] where another try may succeed, which is what [`crate::Retry`] goes by.
//!
//! TLS is OpenSSL, which libssh2 needs anyway, with the machine's certificate authorities, so a server that `curl` trusts is trusted here.

use super::{Cause, Class, Error, Result};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Certificate, Client, ClientBuilder, Response, StatusCode};
use std::time::{Duration, SystemTime};

/// A client that uses the machine's proxies and certificate authorities. It follows no redirect, since that could
/// leak a credential, or turn a POST into a GET that succeeds and delivers nothing.
pub fn client() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("boardrig/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(15))
}

/// The same, which also trusts the certificates in a PEM file.
pub fn client_trusting(path: &str) -> Result<ClientBuilder> {
    let pem = std::fs::read(path).map_err(|cause| Error::of(&cause))?;
    Ok(client().tls_certs_merge(Certificate::from_pem_bundle(&pem).map_err(|cause| Error::of(&cause))?))
}

/// When a request that got no answer may be sent again.
#[derive(Clone, Copy, PartialEq)]
pub enum Resend {
    /// Receiving it twice does no harm.
    Always,
    /// Only if no connection was made, so that it cannot have been delivered. This is the rule for a POST.
    IfUndelivered,
}

/// The error for a request that got no whole answer. It leaves out the address, which may hold a secret.
pub fn transport_error(cause: reqwest::Error, resend: Resend) -> Error {
    let may_resend = resend == Resend::Always || cause.is_connect();
    let error = Error::of(&cause.without_url()).with_class(Class::Lab);
    if may_resend { error.transient() } else { error }
}

/// [`Cause::Transient`] if the server says that it cannot serve the request now: 408, 429 or 5xx.
pub fn status_cause(response: &Response) -> Option<Cause> {
    let retry_after = retry_after(response.headers(), SystemTime::now()).unwrap_or_default();
    is_transient(response.status()).then_some(Cause::Transient { retry_after })
}

fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

/// `Retry-After`, which is a number of seconds or a date.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_or_failing_server_is_asked_again() {
        let transient = (100..500).filter(|code| is_transient(StatusCode::from_u16(*code).unwrap()));
        assert_eq!(Vec::from_iter(transient), [408, 429]);
        assert!((500..600).all(|code| is_transient(StatusCode::from_u16(code).unwrap())));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(crate::SOURCE_DATE_EPOCH);
        for (value, seconds) in [
            ("12", Some(12)),
            ("Wed, 01 Jan 2020 00:00:30 GMT", Some(30)),
            ("Wednesday, 01-Jan-20 00:01:00 GMT", Some(60)),
            ("Tue, 31 Dec 2019 23:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{value}");
        }
    }
}

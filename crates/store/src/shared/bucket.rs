//! An S3 bucket as named byte streams. A bucket that cannot be used at all gives errors of the lab's class.
//!
//! rusty-s3 signs each request into its address, which is also how a cluster's pods get at their objects.

use boardrig_core::http::{self, Resend};
use boardrig_core::stream::Chunks;
use boardrig_core::{Cancel, Cause, Context, Error, Result, Retry, TaskContext, wait_timeout};
use bytes::Bytes;
use reqwest::{Client, Method, Response, header};
use rusty_s3::actions::{CreateMultipartUpload, ListObjectsV2};
use rusty_s3::{Credentials, S3Action, UrlStyle};
use std::io::{self, Read, Write};
use std::sync::Once;
use std::time::Duration;
use url::Url;

const SIGNED_FOR: Duration = Duration::from_secs(3600);
const RETRY: Retry = Retry::new(3, 200);
/// How long an answer, or its next piece, may take. An upload also gets the time that it needs at 50 kB/s.
const TIMEOUT: Duration = Duration::from_secs(15);
/// A part is held in memory. Cloudflare's R2 wants all but the last to have one size.
const PART: usize = 8 << 20;
/// The most that S3 takes for one object.
const MAX_PARTS: usize = 10_000;

/// Where a bucket is. What is not given here comes from the usual AWS variables.
pub struct Address<'a> {
    pub endpoint: Option<&'a str>,
    pub bucket: &'a str,
    pub region: Option<&'a str>,
    pub prefix: &'a str,
}

/// The objects below one prefix of a bucket.
pub struct Bucket {
    bucket: rusty_s3::Bucket,
    credentials: Option<Credentials>,
    prefix: String,
    client: Client,
    denied: Once,
}

impl Bucket {
    /// Makes no request.
    pub fn new(address: &Address) -> Result<Bucket> {
        let region = setting(address.region, &["AWS_REGION", "AWS_DEFAULT_REGION"]).unwrap_or("us-east-1".to_owned());
        let endpoint = setting(address.endpoint, &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
        // Amazon's certificates do not cover a host name with a dot in the bucket's part.
        let style =
            if endpoint.is_some() || address.bucket.contains('.') { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let endpoint = endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let endpoint = endpoint.parse().context(|| "its endpoint is not usable")?;
        let bucket = rusty_s3::Bucket::new(endpoint, style, address.bucket.to_owned(), region);
        let client = match setting(None, &["AWS_CA_BUNDLE"]) {
            Some(path) => http::client_trusting(&path).context(|| "AWS_CA_BUNDLE")?,
            None => http::client(),
        };
        let folders = address.prefix.split('/').filter(|folder| !folder.is_empty());
        Ok(Bucket {
            bucket: bucket.context(|| "its endpoint is not usable")?,
            credentials: Credentials::from_env(),
            prefix: folders.map(|folder| format!("{folder}/")).collect(),
            client: client.connect_timeout(Duration::from_secs(5)).build().context(|| "cannot set up its client")?,
            denied: Once::new(),
        })
    }

    /// Where its objects are, without any credential.
    pub fn location(&self) -> String {
        format!("{}{}", self.bucket.base_url(), self.prefix)
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// An address at which anyone may read the object for this long.
    pub fn url_to_get(&self, name: &str, valid: Duration) -> Url {
        self.bucket.get_object(self.credentials.as_ref(), &self.key(name)).sign(valid)
    }

    /// An address at which anyone may write the object for this long.
    pub fn url_to_put(&self, name: &str, valid: Duration) -> Url {
        self.bucket.put_object(self.credentials.as_ref(), &self.key(name)).sign(valid)
    }

    /// The object's content, or `None` if it is not there.
    pub fn get<'a>(&self, name: &str, ctx: &'a TaskContext) -> Result<Option<impl Read + use<'a>>> {
        let cancel = &ctx.cancel;
        let response = self.send(Method::GET, self.url_to_get(name, SIGNED_FOR), Bytes::new(), cancel)?;
        match success(response, cancel) {
            Ok(response) => Ok(Some(body(response, cancel))),
            Err(error) if error.is(Cause::Missing) => Ok(None),
            // Amazon says this of a missing object too, to those who may not list the bucket.
            Err(error) if error.is(Cause::Denied) => {
                let help = "check the AWS variables, and that they may get objects and list the bucket";
                self.denied.call_once(|| ctx.warn(format!("the shared cache at {}: {error}; {help}", self.location())));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the object is there, and may be read.
    pub fn has(&self, name: &str, cancel: &Cancel) -> Result<bool> {
        let url = self.bucket.head_object(self.credentials.as_ref(), &self.key(name)).sign(SIGNED_FOR);
        Ok(self.send(Method::HEAD, url, Bytes::new(), cancel)?.status().is_success())
    }

    /// Removes an object.
    pub fn delete(&self, name: &str, cancel: &Cancel) -> Result<()> {
        let url = self.bucket.delete_object(self.credentials.as_ref(), &self.key(name)).sign(SIGNED_FOR);
        self.ask(Method::DELETE, url, Bytes::new(), cancel).map(drop)
    }

    /// The names below a folder, without it.
    pub fn list(&self, folder: &str, cancel: &Cancel) -> Result<Vec<String>> {
        let folder = self.key(folder);
        let mut names = Vec::new();
        let mut action = self.bucket.list_objects_v2(self.credentials.as_ref());
        action.with_prefix(folder.as_str());
        loop {
            let page = self.ask(Method::GET, action.sign(SIGNED_FOR), Bytes::new(), cancel)?;
            let page = ListObjectsV2::parse_response(&page).context(|| "cannot read its listing")?;
            names.extend(page.contents.iter().filter_map(|object| Some(object.key.strip_prefix(&folder)?.to_owned())));
            match page.next_continuation_token {
                Some(token) => action.with_continuation_token(token),
                None => return Ok(names),
            }
        }
    }

    /// Stores what `produce` writes. The object appears whole, and only if that succeeds.
    pub fn put(&self, name: &str, cancel: &Cancel, produce: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let mut upload = Upload { bucket: self, name, buffer: Vec::new(), id: None, etags: Vec::new(), cancel };
        let outcome = produce(&mut upload).and_then(|()| upload.finish());
        if let (Err(_), Some(id)) = (&outcome, &upload.id) {
            let url =
                self.bucket.abort_multipart_upload(self.credentials.as_ref(), &self.key(name), id).sign(SIGNED_FOR);
            let _ = wait_timeout(self.client.delete(url).send(), Duration::from_secs(2), &Cancel::default());
        }
        outcome
    }

    /// One request with its retries, and the last response whatever its status. A timeout is not retried.
    fn send(&self, method: Method, url: Url, body: Bytes, cancel: &Cancel) -> Result<Response> {
        let timeout = TIMEOUT + Duration::from_millis(body.len() as u64 / 50);
        let resend = if method == Method::POST { Resend::IfUndelivered } else { Resend::Always };
        RETRY.run(cancel, |retry| {
            let mut request = self.client.request(method.clone(), url.clone()).body(body.clone());
            // The client leaves out the length of an empty body, and Google Cloud Storage then answers 411.
            if matches!(method, Method::POST | Method::PUT) {
                request = request.header(header::CONTENT_LENGTH, body.len());
            }
            let response = wait_for_bucket(request.send(), timeout, resend, cancel)?;
            match http::status_cause(&response) {
                Some(cause) if !retry.is_last() => Err(Error::lab("it is busy").because(cause)),
                _ => Ok(response),
            }
        })
    }

    fn ask(&self, method: Method, url: Url, body: Bytes, cancel: &Cancel) -> Result<String> {
        text(success(self.send(method, url, body, cancel)?, cancel)?, cancel)
    }
}

/// The stated value, or else the first of these environment variables that is not empty.
fn setting(stated: Option<&str>, variables: &[&str]) -> Option<String> {
    let mut values = variables.iter().filter_map(|name| std::env::var(name).ok());
    stated.map(str::to_owned).or_else(|| values.find(|value| !value.is_empty()))
}

fn wait_for_bucket<T>(
    answer: impl Future<Output = reqwest::Result<T>>,
    timeout: Duration,
    resend: Resend,
    cancel: &Cancel,
) -> Result<T> {
    let outcome = wait_timeout(answer, timeout, cancel)?.ok_or_else(|| Error::lab("it does not answer"))?;
    outcome.map_err(|cause| {
        let timed_out = cause.is_timeout();
        let error = http::transport_error(cause, resend).during("no connection");
        if timed_out { error.because(None) } else { error }
    })
}

fn text(response: Response, cancel: &Cancel) -> Result<String> {
    io::read_to_string(body(response, cancel).take(16 << 20)).context(|| "cannot read its answer")
}

/// Of a refusal only the code is shown, since the rest may quote the request's signature.
fn success(response: Response, cancel: &Cancel) -> Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let answer = text(response, cancel)?;
    let code = error_code(&answer).unwrap_or_else(|| "not as S3 does".to_owned());
    let message = format!("it answered {status} ({code})");
    Err(match code.as_str() {
        "AccessDenied" => Error::failed(message).because(Cause::Denied),
        "NoSuchKey" => Error::lab(message).because(Cause::Missing),
        _ => Error::lab(message),
    })
}

fn error_code(answer: &str) -> Option<String> {
    let document = roxmltree::Document::parse(answer.trim_start()).ok()?;
    Some(document.descendants().find(|node| node.has_tag_name("Code"))?.text()?.to_owned())
}

fn body(mut response: Response, cancel: &Cancel) -> impl Read {
    Chunks::new(Bytes::new(), move || wait_for_bucket(response.chunk(), TIMEOUT, Resend::Always, cancel))
}

/// One request for a small object, and parts for a large one.
struct Upload<'a> {
    bucket: &'a Bucket,
    name: &'a str,
    buffer: Vec<u8>,
    id: Option<String>,
    etags: Vec<String>,
    cancel: &'a Cancel,
}

impl Upload<'_> {
    fn send_part(&mut self) -> Result<()> {
        if self.etags.len() == MAX_PARTS {
            return Err(Error::failed(format!("it takes no object over {} GiB", (PART * MAX_PARTS) >> 30)));
        }
        let Bucket { bucket, credentials, .. } = self.bucket;
        let key = self.bucket.key(self.name);
        let id = match &self.id {
            Some(id) => id,
            None => {
                let url = bucket.create_multipart_upload(credentials.as_ref(), &key).sign(SIGNED_FOR);
                let answer = self.bucket.ask(Method::POST, url, Bytes::new(), self.cancel)?;
                let answer = CreateMultipartUpload::parse_response(&answer).context(|| "cannot read its answer")?;
                self.id.insert(answer.upload_id().to_owned())
            }
        };
        let url = bucket.upload_part(credentials.as_ref(), &key, self.etags.len() as u16 + 1, id).sign(SIGNED_FOR);
        let part = std::mem::take(&mut self.buffer).into();
        let response = success(self.bucket.send(Method::PUT, url, part, self.cancel)?, self.cancel)?;
        let etag = response.headers().get(header::ETAG).and_then(|etag| etag.to_str().ok());
        self.etags.push(etag.ok_or_else(|| Error::failed("it gave a part no ETag"))?.to_owned());
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let Some(id) = self.id.clone() else {
            let url = self.bucket.url_to_put(self.name, SIGNED_FOR);
            return self.bucket.ask(Method::PUT, url, std::mem::take(&mut self.buffer).into(), self.cancel).map(drop);
        };
        self.send_part()?;
        let Bucket { bucket, credentials, .. } = self.bucket;
        let key = self.bucket.key(self.name);
        let etags = self.etags.iter().map(String::as_str);
        let action = bucket.complete_multipart_upload(credentials.as_ref(), &key, &id, etags);
        let answer = self.bucket.ask(Method::POST, action.sign(SIGNED_FOR), action.body().into(), self.cancel)?;
        // This request can fail after its status has been sent.
        error_code(&answer).map_or(Ok(()), |code| Err(Error::lab(format!("it answered {code}"))))
    }
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A full part waits for more bytes, since the last may not be empty.
        if self.buffer.len() == PART && !bytes.is_empty() {
            self.send_part().map_err(io::Error::other)?;
        }
        let taken = bytes.len().min(PART - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_part_is_as_large_as_the_first_and_none_follows_it() {
        let address = Address { endpoint: Some("http://127.0.0.1:1"), bucket: "b", region: None, prefix: "" };
        let mut upload = Upload {
            bucket: &Bucket::new(&address).unwrap(),
            name: "big",
            buffer: Vec::new(),
            id: Some("begun".to_owned()),
            etags: vec![String::new(); MAX_PARTS - 1],
            cancel: &Cancel::default(),
        };
        assert_eq!(upload.write(&vec![0; 2 * PART]).unwrap(), PART);
        upload.etags.push(String::new());
        assert_eq!(upload.finish().unwrap_err().message, "it takes no object over 78 GiB");
    }
}

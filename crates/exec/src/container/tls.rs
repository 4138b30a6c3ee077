//! The client for an engine behind TLS, with the docker command's `ca.pem`, `cert.pem` and `key.pem`.
//!
//! bollard's own needs rustls. This one is on OpenSSL, like every other connection, so all trust the same certificates.

use boardrig_core::{Context, Error, Result};
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use futures_util::TryFutureExt;
use hyper_tls::HttpsConnector;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use native_tls::{Certificate, Identity, TlsConnector};
use openssl::pkey::PKey;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The host and port of an address that is to be reached over TLS.
pub fn host(address: &str) -> Option<&str> {
    match address.split_once("://")? {
        ("https", host) => Some(host),
        ("tcp" | "http", host) if env::var("DOCKER_TLS_VERIFY").is_ok() => Some(host),
        _ => None,
    }
}

/// A client that trusts `ca.pem` beside the system's authorities. The caller sets its time limit.
pub fn client(host: &str) -> Result<Docker> {
    let stated = env::var("DOCKER_CERT_PATH").or_else(|_| env::var("DOCKER_CONFIG")).ok().map(PathBuf::from);
    let dir = stated.or_else(|| Some(env::home_dir()?.join(".docker")));
    let dir = dir.ok_or_else(|| Error::lab("this account has no home folder for the certificates"))?;
    let ca = dir.join("ca.pem");
    let pem = fs::read(&ca).context(|| format!("cannot read {}", ca.display()))?;
    let mut tls = TlsConnector::builder();
    for authority in Certificate::stack_from_pem(&pem).context(|| format!("cannot read {}", ca.display()))? {
        tls.add_root_certificate(authority);
    }
    if let Some(identity) = identity(&dir) {
        tls.identity(identity);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let connector = HttpsConnector::from((tcp, tls.build().context(|| "cannot set up TLS")?.into()));
    // An idle connection may have been closed by the time that it is used again.
    let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
    let transport = move |request: BollardRequest| client.request(request).err_into();
    Docker::connect_with_custom_transport(transport, Some(format!("https://{host}")), 0, API_DEFAULT_VERSION)
        .context(|| "cannot set up TLS")
}

/// The client's certificate and key. Without a usable pair none is shown, and the engine decides whether that will do.
fn identity(dir: &Path) -> Option<Identity> {
    // The empty passphrase keeps OpenSSL from asking for one. It reads PKCS#1 and SEC1 too, which `Identity` does not.
    let key = PKey::private_key_from_pem_passphrase(&fs::read(dir.join("key.pem")).ok()?, b"").ok()?;
    Identity::from_pkcs8(&fs::read(dir.join("cert.pem")).ok()?, &key.private_key_to_pem_pkcs8().ok()?).ok()
}

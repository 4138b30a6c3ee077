//! Which servers HTTPS trusts. TLS is rustls with ring, which the container engine's client uses too.
//!
//! reqwest's own verifier does not suit a lab. It reads the system's certificates even for plain HTTP and fails
//! without any, drops them when `SSL_CERT_FILE` is set, and refuses a server's self-signed certificate although the
//! user trusts it. The one here follows OpenSSL on these points, and leaves the checking to rustls.

use super::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use std::sync::{Arc, LazyLock};

pub type Certificates = Vec<CertificateDer<'static>>;

/// The system's certificates, with those of `SSL_CERT_FILE` and `SSL_CERT_DIR`. Read at the first handshake.
static SYSTEM: LazyLock<Certificates> = LazyLock::new(|| {
    let mut certificates = rustls_native_certs::load_native_certs().certs;
    if openssl_probe::has_ssl_cert_env_vars() || certificates.is_empty() {
        for dir in openssl_probe::candidate_cert_dirs() {
            certificates.extend(rustls_native_certs::load_certs_from_paths(None, Some(dir)).certs);
        }
    }
    certificates
});

/// The certificates in a PEM file.
pub fn read_certificates(path: &str) -> Result<Certificates> {
    let pem = std::fs::read(path).map_err(|cause| Error::of(&cause))?;
    CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>().map_err(|cause| Error::of(&cause))
}

/// Makes ring the process's provider, and returns it. reqwest panics if it has to set up TLS by itself before this.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is a second, large C library")]
pub fn install_provider() -> CryptoProvider {
    let provider = ring::default_provider();
    let _ = provider.clone().install_default();
    provider
}

/// A client's settings, which trust `extra` beside the system's certificates.
pub fn config(extra: Certificates) -> ClientConfig {
    let provider = install_provider();
    let verifier = Verifier { extra, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let builder = builder.expect("ring supports TLS 1.2 and 1.3");
    builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth()
}

#[derive(Debug)]
struct Verifier {
    extra: Certificates,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T = HandshakeSignatureValid> = Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        let mut trusted = SYSTEM.iter().chain(&self.extra);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.clone().cloned());
        let parsed = server.try_into()?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, self.algorithms.all) {
            // `openssl req -x509` marks a certificate as an authority's. Its dates are checked before that mark.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                if cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
            {
                trusted.find(|known| *known == server).ok_or(CertificateError::UnknownIssuer)?;
            }
            outcome => outcome?,
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, data: &[u8], by: &CertificateDer, signed: &DigitallySignedStruct) -> Verified {
        verify_tls12_signature(data, by, signed, &self.algorithms)
    }

    fn verify_tls13_signature(&self, data: &[u8], by: &CertificateDer, signed: &DigitallySignedStruct) -> Verified {
        verify_tls13_signature(data, by, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

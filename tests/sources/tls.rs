//! Which HTTPS servers are trusted, against OpenSSL's server on loopback.

use crate::support::Rig;
use crate::{fetch, go_cold, output, recipe, rig, sh};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// Makes `NAME.pem` and `NAME.key` for an authority, for a server that it vouches for, and for servers that vouch for
/// themselves.
const CERTIFICATES: &str = r#"
    request() { name=$1; shift; openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$name" -keyout "$name.key" "$@"; }
    here=subjectAltName=IP:127.0.0.1
    request authority -x509 -out authority.pem
    request signed -addext $here | openssl x509 -req -copy_extensions copy -CA authority.pem -CAkey authority.key -out signed.pem
    request own -x509 -addext $here -out own.pem
    request misnamed -x509 -addext subjectAltName=DNS:elsewhere.example -out misnamed.pem
    request localhost -x509 -out localhost.pem
    request p521 -pkeyopt ec_paramgen_curve:P-521 -x509 -addext $here -out p521.pem
    : > index; echo 01 > serial
    printf '[ca]\ndefault_ca=it\n[it]\ndatabase=index\nserial=serial\npolicy=any\ncopy_extensions=copy\n[any]\nCN=supplied\n' > ca.cnf
    request expired -addext $here -addext basicConstraints=CA:TRUE -out expired.csr
    openssl ca -batch -notext -config ca.cnf -selfsign -keyfile expired.key -md sha256 -outdir . -in expired.csr \
        -startdate 200101000000Z -enddate 200102000000Z -out expired.pem
    mkdir authorities; cp authority.pem authorities; openssl rehash authorities
    printf one > w.bin
    printf one > pkg-1.0.tar.gz; echo '<a href="pkg-1.0.tar.gz">pkg</a>' > links.html"#;

struct TlsServer {
    url: String,
    child: Child,
}

impl Drop for TlsServer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A project whose source is on a server that shows this certificate, and speaks this version of TLS.
fn serve(certificate: &str, version: &str) -> (TlsServer, Rig) {
    let rig = rig("");
    sh(rig.dir.path(), CERTIFICATES);
    let mut command = Command::new("openssl");
    command.args(["s_server", "-WWW", "-accept", "127.0.0.1:0", version]);
    command.args(["-cert", &format!("{certificate}.pem"), "-key", &format!("{certificate}.key")]);
    let mut child = command.current_dir(rig.dir.path()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let url = lines.find_map(|line| Some(format!("https://{}", line.strip_prefix("ACCEPT ")?))).unwrap();
    rig.recipes(&recipe(&format!("url: {url}/w.bin")));
    (TlsServer { url, child }, rig)
}

fn trust(rig: &mut Rig, variable: &str, file: &str) {
    rig.set_env(variable, rig.outside(file).display());
}

#[test]
fn a_private_authority_counts_once_a_variable_names_it() {
    for (variable, file, version) in
        [("SSL_CERT_FILE", "authority.pem", "-tls1_3"), ("SSL_CERT_DIR", "authorities", "-tls1_2")]
    {
        let (_server, mut rig) = serve("signed", version);
        fetch(&rig, 4).says("unable to get local issuer").says("SSL_CERT_FILE");
        trust(&mut rig, variable, file);
        assert_eq!(output(&rig, "w.bin"), "one");
    }
}

#[test]
fn a_self_signed_certificate_counts_only_if_that_very_one_is_trusted() {
    let (_server, mut rig) = serve("own", "-tls1_3");
    trust(&mut rig, "SSL_CERT_FILE", "misnamed.pem");
    fetch(&rig, 4).says("self-signed certificate");
    trust(&mut rig, "SSL_CERT_FILE", "own.pem");
    assert_eq!(output(&rig, "w.bin"), "one");
}

#[test]
fn a_certificate_may_name_the_server_only_in_its_common_name() {
    let (server, mut rig) = serve("localhost", "-tls1_3");
    trust(&mut rig, "SSL_CERT_FILE", "localhost.pem");
    fetch(&rig, 4).says("IP address mismatch");
    rig.recipes(&recipe(&format!("url: {}/w.bin", server.url.replace("127.0.0.1", "localhost"))));
    assert_eq!(output(&rig, "w.bin"), "one");
}

#[test]
fn a_server_may_have_a_p521_key() {
    let (_server, mut rig) = serve("p521", "-tls1_3");
    assert!(sh(rig.dir.path(), "openssl x509 -text -in p521.pem").contains("P-521"));
    trust(&mut rig, "SSL_CERT_FILE", "p521.pem");
    assert_eq!(output(&rig, "w.bin"), "one");
}

#[test]
fn a_trusted_certificate_must_still_be_current_and_name_the_server() {
    for (certificate, fault) in [("expired", "certificate has expired"), ("misnamed", "IP address mismatch")] {
        let (_server, mut rig) = serve(certificate, "-tls1_3");
        trust(&mut rig, "SSL_CERT_FILE", &format!("{certificate}.pem"));
        fetch(&rig, 4).says(fault);
    }
}

#[test]
fn pips_certificate_and_trusted_hosts_apply() {
    let (server, mut rig) = serve("signed", "-tls1_3");
    rig.recipes(&recipe("pypi: pkg"));
    rig.set_env("PIP_CONFIG_FILE", "/dev/null");
    rig.set_env("PIP_NO_INDEX", "1");
    rig.set_env("PIP_FIND_LINKS", format!("{}/links.html", server.url));
    trust(&mut rig, "PIP_CERT", "authority.pem");
    assert_eq!(output(&rig, "pkg-1.0.tar.gz"), "one");
    go_cold(&rig);
    trust(&mut rig, "PIP_CERT", "own.pem");
    fetch(&rig, 4).says("unable to get local issuer");
    rig.set_env("PIP_TRUSTED_HOST", "127.0.0.1");
    assert_eq!(output(&rig, "pkg-1.0.tar.gz"), "one");
}

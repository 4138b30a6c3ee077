//! An engine behind TLS, which socat provides on loopback, and which asks for a client certificate.

use crate::engines::{assert_round_trip, remote_engine, round_trip};
use crate::fixtures::{Daemon, Docker};
use crate::support::{Rig, wait_until};
use crate::{go_cold, run, sh};
use std::process::Command;

/// Makes the server's files, and a folder of client files for each form of key and for each fault.
const CERTIFICATES: &str = r#"
    authority() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" -keyout $1.key -out $1.pem; }
    sign() { openssl req -new -subj /CN=signed -key "$@" | openssl x509 -req -copy_extensions copy -CA ca.pem -CAkey ca.key; }
    authority ca; authority stranger
    mkdir pkcs1 sec1 pkcs8 wrong-ca no-key
    openssl genrsa -traditional -out pkcs1/key.pem 2048; grep -q 'BEGIN RSA PRIVATE KEY' pkcs1/key.pem
    openssl ecparam -genkey -name prime256v1 -out sec1/key.pem; grep -q 'BEGIN EC PRIVATE KEY' sec1/key.pem
    openssl genpkey -algorithm ed25519 -out pkcs8/key.pem; grep -q 'BEGIN PRIVATE KEY' pkcs8/key.pem
    for form in pkcs1 sec1 pkcs8; do sign $form/key.pem > $form/cert.pem; cp ca.pem $form; done
    cp pkcs8/* wrong-ca; cp stranger.pem wrong-ca/ca.pem
    cp ca.pem no-key
    openssl genrsa -out server.key 2048; sign server.key -addext subjectAltName=IP:127.0.0.1 > server.pem"#;

/// Starts the TLS server in front of an engine, and returns its port.
fn front(rig: &Rig, engine: &Docker) -> (Daemon, String) {
    sh(&rig.outside("tls"), CERTIFICATES);
    let listen = "OPENSSL-LISTEN:0,bind=127.0.0.1,fork,cert=server.pem,key=server.key,cafile=ca.pem,verify=1";
    let mut command = Command::new("socat");
    command.args(["-d", "-d", listen, &format!("UNIX-CONNECT:{}", engine.socket.display())]);
    let log = rig.outside("tls/log");
    let daemon = Daemon::start(command.current_dir(rig.outside("tls")), &log);
    let mut port = None;
    wait_until("socat listens", || {
        let said = std::fs::read_to_string(&log).unwrap();
        port = said.split_once("127.0.0.1:").and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
        port.is_some()
    });
    (daemon, port.unwrap())
}

#[test]
fn a_step_runs_over_tls_with_each_form_of_key_in_each_place() {
    let mut rig = round_trip("container: {image: remote}");
    let (_image, engine) = remote_engine(&rig);
    let (_front, port) = front(&rig, &engine.docker);
    sh(&rig.outside("home"), "cp -r ../tls/pkcs1 .docker");
    rig.set_env("DOCKER_HOST", format!("https://127.0.0.1:{port}"));
    assert_round_trip(&rig);

    // Each variable wins over the place before it, whose files are spoilt first.
    rig.set_env("DOCKER_HOST", format!("tcp://127.0.0.1:{port}"));
    rig.set_env("DOCKER_TLS_VERIFY", "1");
    for (variable, folder, earlier) in
        [("DOCKER_CONFIG", "tls/sec1", "home/.docker"), ("DOCKER_CERT_PATH", "tls/pkcs8", "tls/sec1")]
    {
        sh(rig.dir.path(), &format!("cp tls/stranger.pem {earlier}/ca.pem"));
        rig.set_env(variable, rig.outside(folder).display());
        go_cold(&rig);
        assert_round_trip(&rig);
    }

    // What a script prints comes back through the attached connection.
    rig.recipes(&crate::recipes("container: {image: remote}", "echo $((6 * 7)) apples >&3; exit 3", ""));
    run(&rig, 1).says("status 3");
    assert!(rig.read(".boardrig/logs/step/it.log").contains("42 apples"));
}

#[test]
fn an_engine_that_is_not_trusted_or_does_not_trust_the_client_runs_nothing() {
    let mut rig = round_trip("container: {image: remote}");
    let (_image, engine) = remote_engine(&rig);
    let (_front, port) = front(&rig, &engine.docker);
    rig.set_env("DOCKER_TLS_VERIFY", "1");
    for (host, folder, complaint) in [
        ("127.0.0.1", "wrong-ca", "certificate verify failed"),
        ("localhost", "pkcs8", "hostname mismatch"),
        ("127.0.0.1", "no-key", "the request failed"),
        ("127.0.0.1", "nowhere", "nowhere/ca.pem"),
    ] {
        rig.set_env("DOCKER_HOST", format!("tcp://{host}:{port}"));
        rig.set_env("DOCKER_CERT_PATH", rig.outside("tls").join(folder).display());
        run(&rig, 4).says("cannot reach the container engine").says(complaint);
    }
    assert!(!std::fs::read_to_string(rig.outside("tls/log")).unwrap().contains("starting data transfer"));
    rig.set_env("DOCKER_CERT_PATH", rig.outside("tls/pkcs8").display());
    assert_round_trip(&rig);
}

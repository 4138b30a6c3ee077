//! Logging in to servers that trust a certificate authority, and no key.

use crate::logins::{Agent, whoami};
use crate::servers::{Options, Server};
use crate::support::{Rig, sh};
use crate::{board_with, on_board};
use std::fs;

const KEY: &str = "user: root, key: {file: @SERVER@/id}";

/// A server that trusts only the authority `ca` in its folder, with more lines for `sshd_config`.
fn server(more: &str) -> Server {
    let config = format!("AuthorizedKeysFile none\nPasswordAuthentication no\n{more}");
    let boot = "ssh-keygen -q -t ed25519 -N '' -f ca; echo \"TrustedUserCAKeys $PWD/ca.pub\" >>sshd_config".to_owned();
    Server::with(Options { config, boot, ..Options::default() })
}

/// Makes the key `id` with these options, and `id-cert.pub` for root.
fn certify(server: &Server, key_options: &str) {
    let make = format!("rm -f id id.pub; ssh-keygen -q {key_options} -N '' -f id");
    sh(server.dir.path(), &format!("{make}; ssh-keygen -q -s ca -I test -n root -V -1h:+1h id.pub"));
}

#[test]
fn a_certificate_of_each_kind_logs_in_from_wherever_ssh_takes_it() {
    let server = server("");
    let dir = server.dir.path();
    for kind in ["-t ed25519", "-t ecdsa -b 384", "-t rsa -b 2048"] {
        certify(&server, kind);
        let mut rig = Rig::new(&board_with(&server, KEY));
        assert_eq!(whoami(&rig), "0", "{kind}: beside the stated key");

        rig.recipes(&board_with(&server, "user: root"));
        let identity = format!("IdentityFile {}/id\n", dir.display());
        rig.write("../home/.ssh/config", &identity);
        assert_eq!(whoami(&rig), "0", "{kind}: beside an IdentityFile");

        sh(dir, "mv id-cert.pub elsewhere");
        on_board(&rig, "true").exits(4).says("id was refused");
        let certificate = format!("CertificateFile {}/elsewhere\n", dir.display());
        rig.write("../home/.ssh/config", identity + &certificate);
        assert_eq!(whoami(&rig), "0", "{kind}: CertificateFile");

        let agent = Agent::start(&mut rig);
        agent.add(dir, "id");
        rig.write("../home/.ssh/config", certificate);
        assert_eq!(whoami(&rig), "0", "{kind}: CertificateFile, with its key in the agent");

        sh(dir, "mv elsewhere id-cert.pub");
        agent.add(dir, "id");
        rig.write("../home/.ssh/config", "");
        assert_eq!(whoami(&rig), "0", "{kind}: in the agent");

        sh(dir, "rm id-cert.pub");
        rig.recipes(&board_with(&server, KEY));
        assert_eq!(whoami(&rig), "0", "{kind}: in the agent, for the stated key");
    }
}

#[test]
fn a_certificate_from_a_variable_also_opens_the_jump_host_and_a_legacy_server() {
    let board = server("PubkeyAcceptedAlgorithms +ssh-rsa-cert-v01@openssh.com");
    let jump = server("");
    certify(&board, "-t rsa -b 2048 -m PEM");
    fs::copy(board.path("ca.pub"), jump.path("ca.pub")).unwrap();
    let login =
        format!("user: root, key: {{env: KEY}}, certificate: {{env: CERT}}, jump: 'root@127.0.0.1:{}'", jump.port);
    let mut rig = Rig::new(&board_with(&board, &login));
    rig.set_env("KEY", fs::read_to_string(board.path("id")).unwrap());
    rig.set_env("CERT", fs::read_to_string(board.path("id-cert.pub")).unwrap());
    assert_eq!(whoami(&rig), "0");
    assert!(jump.log().contains("RSA-CERT"), "{}", jump.log());
    rig.recipes(&board_with(&board, &format!("{login}, legacy: true")));
    assert_eq!(whoami(&rig), "0");

    rig.set_env("CERT", fs::read_to_string(board.path("id.pub")).unwrap());
    on_board(&rig, "true").exits(4).says("CERT is not an SSH certificate");
    rig.recipes(&board_with(&board, "key: {file: @SERVER@/key}, certificate: {file: @SERVER@/id-cert.pub}"));
    on_board(&rig, "true").exits(4).says("is not for the key");
    rig.recipes(&board_with(&board, "certificate: {env: CERT}"));
    on_board(&rig, "true").exits(2).says("needs the `key`");
}

#[test]
fn a_certificate_that_is_refused_says_why() {
    let server = server("");
    certify(&server, "-t ed25519");
    let rig = Rig::new(&board_with(&server, KEY));
    for (signing, why) in [
        ("-s ca -n root -V 20200101:20200102", "id-cert.pub expired at 2020-01-02T00:00:00Z"),
        ("-s ca -n root -V 21000101:21000102", "is not valid before 2100-01-01"),
        ("-s ca -n ci,lab", "it is for ci, lab, not for root"),
        ("-s ca -h", "is for a host"),
        ("-s key -n root", "must trust its authority"),
    ] {
        sh(server.dir.path(), &format!("TZ=UTC ssh-keygen -q -I test {signing} id.pub"));
        on_board(&rig, "true").exits(4).says(why);
    }
}

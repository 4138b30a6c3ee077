//! Getting in: keys, the agent, passwords, sudo, ssh_config, jump hosts and host keys.

use crate::servers::{BOTH, Options, PASSWORD, Port, Server};
use crate::support::{Rig, Running, sh, wait_for_file, wait_until};
use crate::{board_with, on_board};
use std::fs;
use std::path::Path;
use std::process::Command;

const KEY: &str = "user: root, key: {file: @SERVER@/key}";

pub fn whoami(rig: &Rig) -> String {
    on_board(rig, "id -u").exits(0).stdout.trim().to_owned()
}

/// An ssh-agent that a rig's commands find.
pub struct Agent {
    socket: String,
    _process: Running,
}

impl Agent {
    pub fn start(rig: &mut Rig) -> Agent {
        let socket = rig.outside("agent");
        let mut agent = Command::new("ssh-agent");
        agent.args(["-D", "-a"]).arg(&socket);
        let _process = Running::new(agent);
        wait_for_file(&socket);
        rig.set_env("SSH_AUTH_SOCK", socket.display());
        Agent { socket: socket.display().to_string(), _process }
    }

    /// Runs `ssh-add` in that folder.
    pub fn add(&self, dir: &Path, arguments: &str) {
        sh(dir, &format!("SSH_AUTH_SOCK={} ssh-add -q {arguments}", self.socket));
    }
}

#[test]
#[ignore = "slow"]
fn keys_of_every_usual_kind_log_in() {
    for daemon in BOTH {
        let server = Server::of(daemon);
        sh(
            server.dir.path(),
            "ssh-keygen -q -t rsa -b 2048 -N '' -f rsa; ssh-keygen -q -t rsa -b 2048 -m PEM -N '' -f pem
            ssh-keygen -q -t ecdsa -N '' -f ecdsa; sed 's/$/\r/' key >crlf
            cat rsa.pub pem.pub ecdsa.pub >>root/.ssh/authorized_keys",
        );
        for key in ["rsa", "pem", "ecdsa", "crlf"] {
            assert_eq!(whoami(&Rig::new(&board_with(&server, &KEY.replace("/key", &format!("/{key}"))))), "0");
        }
        let mut rig = Rig::new(&board_with(&server, "user: lab, key: {env: LAB_KEY}"));
        on_board(&rig, "true").exits(4).says("the secret LAB_KEY is not in the environment");
        rig.set_env("LAB_KEY", fs::read_to_string(server.key()).unwrap());
        assert_eq!(whoami(&rig), "4242");
    }
}

#[test]
fn a_key_that_does_not_work_says_why() {
    let server = Server::openssh();
    sh(
        server.dir.path(),
        "ssh-keygen -q -t ed25519 -N '' -f other; cp key locked; ssh-keygen -q -p -a 1 -N sesame -f locked",
    );
    let with = |key: &str, more: &str| {
        Rig::new(&board_with(&server, &format!("user: root, key: {{file: @SERVER@/{key}}}{more}")))
    };
    for (key, why) in [
        ("other", "was refused"),
        ("key.pub", "is a public key"),
        ("passwd", "is not a private key"),
        ("locked", "may need a `passphrase`"),
        ("absent", "cannot read"),
    ] {
        on_board(&with(key, ""), "true").exits(4).says(why);
    }
    let mut rig = with("locked", ", passphrase: {env: PHRASE}");
    rig.set_env("PHRASE", "barley");
    on_board(&rig, "true").exits(4).says("cannot be opened with that passphrase");
    rig.set_env("PHRASE", "sesame");
    assert_eq!(whoami(&rig), "0");
}

#[test]
fn the_agent_and_the_default_key_files_are_tried() {
    let server = Server::openssh();
    let mut rig = Rig::new(&board_with(&server, "user: root"));
    on_board(&rig, "true").exits(4).says("there is no key to try");
    let agent = Agent::start(&mut rig);
    agent.add(server.dir.path(), "key");
    sh(server.dir.path(), "ssh-keygen -q -p -a 1 -N sesame -f key");
    assert_eq!(whoami(&rig), "0");
    rig.recipes(&board_with(&server, KEY));
    assert_eq!(whoami(&rig), "0", "a locked key that the agent holds");

    let rig = Rig::new(&board_with(&server, "user: root"));
    sh(
        server.dir.path(),
        &format!(
            "ssh-keygen -q -p -P sesame -N '' -f key; install -D key {}/.ssh/id_ed25519",
            rig.outside("home").display()
        ),
    );
    assert_eq!(whoami(&rig), "0");
}

#[test]
fn a_configured_key_goes_before_the_agents_others_and_too_many_tries_are_named() {
    let server = Server::openssh();
    let dir = server.dir.path();
    let mut rig = Rig::new(&board_with(&server, "user: root"));
    let agent = Agent::start(&mut rig);
    sh(dir, "for n in $(seq 7); do ssh-keygen -q -t ed25519 -N '' -C other$n -f other$n.key; done");
    agent.add(dir, "other*.key key");
    let refused = on_board(&rig, "true").exits(4).says("hung up after too many tries").says("IdentitiesOnly");
    assert!(refused.stderr.contains("other6 was refused") && !refused.stderr.contains("other7"), "{refused:?}");

    // Locked and with no `.pub`, so that only the agent can sign, and only the file's own header names the key.
    sh(dir, "rm key.pub; ssh-keygen -q -p -a 1 -N sesame -f key");
    rig.write("../home/.ssh/config", format!("IdentityFile {}\n", server.key().display()));
    assert_eq!(whoami(&rig), "0");
}

#[test]
fn an_expired_password_is_named() {
    let boot = "mkdir -p pam; printf '%s required pam_unix.so\\n' auth account password session >pam/sshd
        mount --bind pam /etc/pam.d; sed 's/:19000:/:0:/' shadow >expired; mount --bind expired /etc/shadow";
    let config = "UsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication yes";
    let server = Server::with(Options { config: config.to_owned(), boot: boot.to_owned(), ..Options::default() });
    for login in ["key: {file: @SERVER@/key}", "password: {file: @SERVER@/password}"] {
        let rig = Rig::new(&board_with(&server, &format!("user: lab, {login}")));
        on_board(&rig, "true").exits(4).says("password has expired").says("choose a new password");
    }
}

#[test]
fn passwords_log_in_and_stay_secret() {
    for daemon in BOTH {
        let server = Server::of(daemon);
        let mut rig = Rig::new(&board_with(&server, "user: lab, password: {env: PW}"));
        rig.set_env("PW", "not-the-password");
        let refused = on_board(&rig, "true").exits(4).says("the password was refused");
        assert!(!refused.stderr.contains("not-the-password"));
        rig.set_env("PW", PASSWORD);
        assert_eq!(whoami(&rig), "4242");
    }
}

#[test]
fn an_account_without_a_password_needs_none() {
    let boot = "echo root::19000:::::: >shadow".to_owned();
    let server = Server::with(Options { daemon: BOTH[1], config: "-B".to_owned(), boot, ..Options::default() });
    assert_eq!(whoami(&Rig::new(&board_with(&server, "user: root"))), "0");
}

#[test]
fn sudo_runs_as_root_with_or_without_a_password() {
    let server = Server::openssh();
    let board = board_with(&server, "user: lab, key: {file: @SERVER@/key}");
    let plain = Rig::new(&format!("{board}sudo: true\n"));
    on_board(&plain, "true").exits(4).says("sudo gave no shell").says("password is required");
    let mut asked = Rig::new(&format!("{board}sudo: {{password: {{env: PW}}}}\n"));
    asked.set_env("PW", PASSWORD);
    assert_eq!(whoami(&asked), "0");
    asked.run(&["boards", "shell", "b", "--timeout", "1s", "sleep 600 & wait"]).exits(1);
    assert!(!server.runs("sleep 600"));
    wait_until("no sudo is left", || server.processes().len() == 1);
    // A password that sudo does not ask for must not reach the shell as a command.
    asked.set_env("PW", format!("touch {}", server.path("lab/leaked").display()));
    on_board(&asked, "true").exits(4).says("sudo refused the password");
    fs::write(server.path("sudoers"), "Defaults !fqdn\nlab ALL=(ALL) NOPASSWD: ALL\n").unwrap();
    assert_eq!([whoami(&plain), whoami(&asked)], ["0", "0"]);
    assert!(!server.path("lab/leaked").exists());
}

#[test]
fn ssh_config_gives_address_user_key_and_the_way_there() {
    let (board, jump) = (Server::dropbear(), Server::openssh());
    let rig = Rig::new("kind: board\nname: b\nworkdir: ~/work\nssh: {host: bench}\n");
    let config = |way: &str| {
        let text = format!(
            "Host gate\n  HostName 127.0.0.1\n  Port {}\n  User root\n  IdentityFile {}\n\
             Match originalhost bench\n  HostName 127.0.0.1\n  Port {}\n  User lab\n  IdentityFile ~/keys/%r\n  {way}\n",
            jump.port,
            jump.key().display(),
            board.port,
        );
        rig.write("../home/.ssh/config", text);
    };
    rig.write("../home/keys/lab", fs::read(board.key()).unwrap());
    config("");
    assert_eq!(whoami(&rig), "4242");
    assert!(!jump.log().contains("Accepted"));
    config("ProxyJump gate");
    assert_eq!(whoami(&rig), "4242");
    assert!(jump.log().contains("Accepted"));
    config(&format!("ProxyCommand socat -r {} - TCP:%h:%p", rig.outside("relayed").display()));
    assert_eq!(whoami(&rig), "4242");
    assert!(rig.outside("relayed").exists());
    config("Prot 22");
    on_board(&rig, "true").exits(4).says("Bad configuration option: prot");
}

#[test]
fn jump_hosts_chain_and_their_failures_are_named() {
    let (mut board, inner, outer) = (Server::openssh(), Server::dropbear(), Server::openssh());
    sh(board.dir.path(), &format!("cat key.pub >>{}", outer.path("root/.ssh/authorized_keys").display()));
    let jump = format!(
        "{{host: 127.0.0.1, port: {}, user: lab, password: {{file: {}}}, jump: 'root@127.0.0.1:{}'}}",
        inner.port,
        inner.path("password").display(),
        outer.port
    );
    let rig = Rig::new(&board_with(&board, &format!("{KEY}, jump: {jump}")));
    assert_eq!(on_board(&rig, "head -c 3000000 /dev/zero").exits(0).stdout.len(), 3_000_000);
    assert!(outer.log().contains("Accepted publickey") && inner.log().contains("Password auth succeeded"));
    board.stop();
    on_board(&rig, "true").exits(4).says(&format!("the jump host cannot reach 127.0.0.1:{}", board.port));
    drop(outer);
    on_board(&rig, "true").exits(4).says("jump host 127.0.0.1").says("Connection refused");
}

#[test]
fn a_changed_host_key_is_refused_until_it_is_trusted_again() {
    for daemon in BOTH {
        let mut server = Server::of(daemon);
        let rig = Rig::new(&server.board("b"));
        rig.write("../home/.ssh/known_hosts", "# mine\n");
        let fingerprint = |server: &Server| sh(server.dir.path(), "ssh-keygen -l -f host.pub | cut -d' ' -f2");
        let old = fingerprint(&server);
        on_board(&rig, "true").exits(0).says(&old);
        assert_eq!(on_board(&rig, "true").exits(0).stderr, "");
        server.change_host_key();
        let new = fingerprint(&server);
        let logins = server.log().matches("ssh2").count() + server.log().matches("auth succeeded").count();
        assert!(logins > 0, "{}", server.log());
        on_board(&rig, "true").exits(4).says(&format!("changed from {old} to {new}")).says("boardrig boards trust b");
        assert_eq!(server.log().matches("ssh2").count() + server.log().matches("auth succeeded").count(), logins);
        rig.run(&["boards", "trust", "b"]).exits(0).says(&format!("b: trusting {new}"));
        on_board(&rig, "true").exits(0);
        assert_eq!(rig.read("../home/.ssh/known_hosts"), "# mine\n");
    }
}

#[test]
fn a_stated_host_key_is_the_only_one_that_counts() {
    let boot =
        "[ -e second ] || ssh-keygen -q -t rsa -b 2048 -N '' -f second; echo \"HostKey $PWD/second\" >>sshd_config";
    let mut server = Server::with(Options { boot: boot.to_owned(), ..Options::default() });
    let stating = |server: &Server, key: &str| Rig::new(&board_with(server, &format!("{KEY}, host_key: '{key}'")));
    let spellings =
        ["cat host.pub", "ssh-keygen -l -f host.pub", "cat second.pub", "ssh-keygen -l -f second.pub | cut -d' ' -f2"];
    let rigs = spellings.map(|spelling| stating(&server, &sh(server.dir.path(), spelling)));
    rigs.iter().for_each(|rig| drop(on_board(rig, "true").exits(0)));
    let any = stating(&server, "any");
    on_board(&any, "true").exits(0);
    server.change_host_key();
    on_board(&any, "true").exits(0);
    for rig in &rigs[..2] {
        on_board(rig, "true").exits(4).says("but its recipe states");
        rig.run(&["boards", "trust", "b"]).exits(4).says("correct `host_key:`");
    }
    on_board(&stating(&server, "ssh-ed25519 nonsense"), "true").exits(2).says("this is not a host key");
}

#[test]
fn a_board_that_is_down_or_gives_no_shell_is_a_lab_error() {
    let port = Port::reserve();
    let rig = Rig::new(&format!("kind: board\nname: b\nssh: {{host: 'root@127.0.0.1:{}'}}\n", port.number));
    on_board(&rig, "true")
        .exits(4)
        .says(&format!("cannot reach board b: 127.0.0.1:{}: Connection refused", port.number));
    let server = Server::with(Options { config: "ForceCommand internal-sftp".to_owned(), ..Options::default() });
    on_board(&Rig::new(&server.board("b")), "true").exits(4).says("sftp connections only").says("limited to SFTP");
    on_board(&Rig::new("kind: board\nname: b\nssh: {host: '-oProxyCommand=x'}\n"), "true")
        .exits(2)
        .says("is not a host");
}

#[test]
fn ctrl_c_ends_the_wait_for_a_silent_server() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let rig = Rig::new(&format!("kind: board\nname: b\nssh: {{host: 'root@{}'}}\n", silent.local_addr().unwrap()));
    let running = crate::start_on_board(&rig, "true");
    let _connection = silent.accept().unwrap();
    running.signal("INT");
    running.wait().exits(130);
}

#[test]
fn a_server_with_only_sha1_needs_the_opt_in_and_its_key_is_still_checked() {
    let config = "HostKeyAlgorithms ssh-rsa\nPubkeyAcceptedAlgorithms ssh-rsa\nKexAlgorithms diffie-hellman-group14-sha1\n\
                  Ciphers aes128-ctr\nMACs hmac-sha1";
    let boot = "grep -q ssh-rsa host.pub || { rm host; ssh-keygen -q -t rsa -b 2048 -N '' -f host; }";
    let mut server = Server::with(Options { config: config.to_owned(), boot: boot.to_owned(), ..Options::default() });
    sh(server.dir.path(), "ssh-keygen -q -t rsa -b 2048 -N sesame -f rsa; cat rsa.pub >>root/.ssh/authorized_keys");
    let login = "user: root, key: {file: @SERVER@/rsa}, passphrase: {env: PHRASE}";
    let mut rig = Rig::new(&board_with(&server, login));
    rig.set_env("PHRASE", "sesame");
    on_board(&rig, "true").exits(4).says("add `legacy: true`");
    rig.recipes(&board_with(&server, &format!("{login}, legacy: true")));
    assert_eq!(whoami(&rig), "0");
    on_board(&rig, "kill -KILL $$").exits(137);

    let jump = Server::openssh();
    let way = format!("jump: {{host: 'root@127.0.0.1:{}', key: {{file: {}}}}}", jump.port, jump.key().display());
    rig.recipes(&board_with(&server, &format!("user: lab, password: {{env: PW}}, legacy: true, {way}")));
    rig.set_env("PW", "wrong");
    on_board(&rig, "true").exits(4).says("as lab: it was refused");
    rig.set_env("PW", PASSWORD);
    assert_eq!(whoami(&rig), "4242");
    let running = crate::start_on_board(&rig, "sleep 600");
    crate::support::wait_until("it runs", || server.runs("sleep 600"));
    server.change_host_key();
    running.wait().exits(4).says("board b was lost");
    on_board(&rig, "true").exits(4).says("the host key of b changed");
}

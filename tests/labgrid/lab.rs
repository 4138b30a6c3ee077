//! A real labgrid coordinator and two exporters on loopback, whose places are boards on real SSH servers.

use crate::servers::{PASSWORD, Port, Server};
use crate::support::{Rig, Running, sh, wait_until};
use std::path::PathBuf;
use std::process::{Command, Output};

const LABGRID: &str = "labgrid==26.0.1";

/// The folder with labgrid's programs, installed once for all tests.
fn programs() -> PathBuf {
    let tmp = &crate::support::kept_dir();
    let turn = std::fs::File::create(tmp.join("labgrid.lock")).unwrap();
    turn.lock().unwrap();
    let install = format!(
        "[ ! -e labgrid/{LABGRID} ] || exit 0; python3 -m venv --clear labgrid; labgrid/bin/pip install -q {LABGRID}; touch labgrid/{LABGRID}"
    );
    sh(tmp, &install);
    tmp.join("labgrid/bin")
}

/// Places `p0`, `p1` and so on, tagged `board=sbc`, each with a server of its own. The even ones are on the exporter
/// `near`, and the odd ones on `far`, which is isolated: they can be reached only through `gate`.
pub struct Lab {
    pub boards: Vec<Server>,
    pub gate: Server,
    pub switch: tiny_http::Server,
    pub coordinator: Option<Running>,
    _exporters: Vec<Running>,
    port: Port,
    bin: PathBuf,
}

impl Lab {
    pub fn new(places: usize) -> Lab {
        // Each board has a /var/tmp of its own, as real ones do.
        let own_disk =
            crate::servers::Options { boot: "mount -t tmpfs none /var/tmp".to_owned(), ..Default::default() };
        let boards: Vec<Server> = (0..places).map(|_| Server::with(own_disk.clone())).collect();
        let (bin, port, gate) = (programs(), Port::reserve(), Server::openssh());
        let switch = tiny_http::Server::http("127.0.0.1:0").unwrap();
        let address = format!("127.0.0.1:{}", port.number);
        let start = |program: &str, arguments: &[&str]| {
            let mut command = Command::new(bin.join(program));
            command.args(arguments).current_dir(gate.dir.path());
            Running::new(command)
        };
        let (mut saved, mut exported) = (String::new(), [String::from("{"), String::from("{")]);
        for (at, board) in boards.iter().enumerate() {
            let exporter = ["near", "far"][at % 2];
            saved += &format!(
                "p{at}: {{matches: [{{exporter: {exporter}, group: g{at}, cls: '*'}}], tags: {{board: sbc}}}}\n"
            );
            let service =
                format!("{{address: 127.0.0.1, port: {}, username: lab, password: \"{PASSWORD}\"}}", board.port);
            let power = format!(
                "{{model: simplerest, host: 'http://{}/{{index}}/{{value}}', index: {at}}}",
                switch.server_addr()
            );
            exported[at % 2] += &format!("g{at}: {{NetworkService: {service}, NetworkPowerPort: {power} }}, ");
        }
        std::fs::write(gate.path("places.yaml"), saved).unwrap();
        let coordinator = start("labgrid-coordinator", &["-l", &address]);
        wait_until("the coordinator listens", || std::net::TcpStream::connect(&address).is_ok());
        let exporter = |(name, groups): (&str, &String)| {
            std::fs::write(gate.path(name), format!("{groups} }}\n")).unwrap();
            let arguments = ["-c", &address, "-n", name, "--hostname", "127.0.0.1", name, "--isolated"];
            start("labgrid-exporter", &arguments[..arguments.len() - usize::from(name == "near")])
        };
        let _exporters = ["near", "far"].into_iter().zip(&exported).take(places).map(exporter).collect();
        let lab = Lab { boards, gate, switch, coordinator: Some(coordinator), _exporters, port, bin };
        wait_until("all is exported", || lab.ask(&["resources"]).lines().count() == 2 * places);
        lab
    }

    /// Runs labgrid's own client as the user `colleague`.
    pub fn client(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(self.bin.join("labgrid-client"));
        command.args(["-x", &format!("127.0.0.1:{}", self.port.number)]).args(arguments);
        command.env("LG_USERNAME", "colleague").env("LG_HOSTNAME", "desk").output().unwrap()
    }

    #[track_caller]
    pub fn ask(&self, arguments: &[&str]) -> String {
        let output = self.client(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Each acquired place, as `USER PLACE`.
    pub fn holders(&self) -> Vec<String> {
        let holder = |line: &str| line.split_whitespace().step_by(2).take(2).collect::<Vec<_>>().join(" ");
        self.ask(&["who"]).lines().skip(1).map(holder).collect()
    }

    pub fn is_all_free(&self) -> bool {
        self.holders().is_empty() && self.ask(&["reservations"]).is_empty()
    }

    /// A project with the board `pool`, which has these settings under `labgrid:`, and more recipes.
    pub fn rig(&self, choice: &str, more: &str) -> Rig {
        let (client, port) = (self.bin.join("labgrid-client"), self.port.number);
        let mut rig = Rig::new(&format!(
            "kind: board\nname: pool\nlabgrid: {{{choice}, coordinator: '127.0.0.1:{port}', client: {}}}\n{more}",
            client.display()
        ));
        // The exporter names itself by this machine's name, whatever that is.
        let gate = format!(
            "  HostName 127.0.0.1\n  Port {}\n  User root\n  IdentityFile {}\n",
            self.gate.port,
            self.gate.key().display()
        );
        rig.write("../home/.ssh/config", format!("Host * !127.0.0.1\n{gate}"));
        ["NO_PROXY", "no_proxy"].iter().for_each(|name| rig.set_env(name, "127.0.0.1"));
        rig
    }
}

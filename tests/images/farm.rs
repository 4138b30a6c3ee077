//! A benchmark's `image:` on a board with a flasher. The board is a real SSH server whose `/etc/boardrig` comes from
//! its card, a file, each time that it is switched on.

use crate::servers::{Options, Server};
use crate::support::{Outcome, Rig};
use crate::*;

const BOOT: &str = r#"mkdir -p upper work; mount -t overlay overlay -o lowerdir=/etc,upperdir=upper,workdir=work /etc
    for file in passwd shadow shells; do mount --bind $file /etc/$file; done
    mkdir -p /etc/boardrig
    /sbin/debugfs -R 'cat /etc/boardrig/manifest.json' 'card?offset=1048576' > /etc/boardrig/manifest.json || :"#;

struct Lab {
    rig: Rig,
    server: Server,
}

impl Lab {
    fn new() -> Lab {
        let server = Server::with(Options { boot: BOOT.to_owned(), ..Options::default() });
        std::fs::write(server.path("card"), vec![0xFF; 25 << 20]).unwrap();
        Lab { rig: Rig::new(""), server }
    }

    fn describe(&self, motd: &str, flash: &str) {
        let switch = "power: {off_for: 10ms, command: {off: 'echo off >> @TMP@/events', on: 'echo on >> @TMP@/events; touch @TMP@/on; while [ -e @TMP@/on ]; do sleep 0.05; done'}}";
        self.rig.recipes(&format!(
            "{}---\n{}{switch}\nboot_timeout: 20s\n{}\n---\n{{kind: benchmark, name: job, boards: [sbc], image: card, invocations: 1, run: 'true'}}",
            root_recipe(&format!("{{text: {motd}, to: /etc/motd}}"), ""),
            self.server.board("sbc"),
            flash.replace("CARD", self.server.path("card").to_str().unwrap()),
        ));
    }

    /// Runs boardrig, and boots the board with a new host key whenever it is switched on.
    fn run(&mut self, args: &[&str]) -> Outcome {
        let mut running = self.rig.start(args);
        support::wait_until("the run ends", || {
            if self.rig.outside("on").exists() {
                self.server.change_host_key();
                std::fs::remove_file(self.rig.outside("on")).unwrap();
            }
            running.child.try_wait().unwrap().is_some()
        });
        running.wait()
    }

    fn file_on_card(&self, path: &str) -> String {
        let root = format!("'{}?offset=1048576'", self.server.path("card").display());
        debugfs(&self.rig, &root, &format!("cat {path}"))
    }

    fn events(&self) -> String {
        self.rig.sh("cat ../events 2>/dev/null | xargs; rm -f ../events")
    }
}

const MUX: &str = "flash: {before: 'echo host >> @TMP@/events', device: CARD, after: 'echo board >> @TMP@/events'}";

#[test]
fn a_board_is_flashed_only_when_it_reports_another_image_and_its_new_host_key_is_accepted() {
    let mut lab = Lab::new();
    lab.describe("one", "");
    lab.run(&["run", "job"]).exits(4).says("has no flasher");
    lab.describe("one", MUX);
    lab.run(&["run", "job"]).exits(0).says("flashing it").says("trusting the host key");
    assert_eq!(lab.events(), "off host board on");
    lab.run(&["run", "job"]).exits(0);
    assert_eq!(lab.events(), "");
    lab.rig.write("recipes/token", "t");
    lab.describe("two", &MUX.replace("device:", "hostname: sbc-2, files: [/etc/token=./token], device:"));
    lab.run(&["run", "job"]).exits(0).says("runs image card (");
    assert_eq!(lab.file_on_card("/etc/hostname") + &lab.file_on_card("/etc/token"), "sbc-2t");
    assert_eq!(lab.events(), "off host board on");
    lab.server.change_host_key();
    lab.run(&["run", "job"]).exits(4).says("boardrig boards trust sbc");
}

#[test]
fn bisection_flashes_the_earlier_image_back_and_blames_it() {
    let mut lab = Lab::new();
    let night = |lab: &Lab, motd: &str| {
        lab.describe(motd, MUX);
        let card = lab.server.path("card").display().to_string();
        let run = format!("run: \"echo took $(/sbin/debugfs -R 'cat /etc/motd' '{card}?offset=1048576') ms\"");
        let parse = "parse: {metrics: {latency_ms: {regex: 'took ([0-9]+) ms'}}}";
        lab.rig.write(
            "recipes/main.yaml",
            lab.rig.read("recipes/main.yaml").replace("run: 'true'", &format!("{run}, {parse}")),
        );
    };
    for motd in ["'10'", "'15'"] {
        night(&lab, motd);
        lab.run(&["run", "job"]).exits(0);
    }
    lab.events();
    let found = lab.run(&["bisect", "job", "--good", "previous", "--json"]).exits(0).json();
    assert_eq!([&found["culprit"]["pin"], &found["culprit"]["change"]], ["image/card", "+50%"]);
    let pairs = found["steps"].as_array().unwrap().len();
    assert_eq!(lab.events().matches("host").count(), pairs + 1, "once for the first turn, and once for each pair");
}

#[test]
fn a_flasher_that_fails_or_changes_nothing_is_a_lab_error() {
    let mut lab = Lab::new();
    lab.describe("one", "flash: {run: 'echo no card in the mux >&2; exit 1', after: 'echo board >> @TMP@/events'}");
    lab.run(&["run", "job"]).exits(4).says("no card in the mux");
    assert_eq!(lab.events(), "board");
    lab.describe("one", "flash: {run: 'true'}");
    lab.run(&["run", "job"]).exits(4).says("after flashing").says("without boardrig's manifest");
    lab.describe("one", r#"flash: {run: 'bmaptool -q copy --bmap "$BMAP" "$IMAGE" CARD'}"#);
    lab.run(&["flash", "card", "--board", "sbc"]).exits(2).says("--yes");
    lab.run(&["flash", "card", "--board", "sbc", "--yes"]).exits(0).says("up again");
    lab.events();
    lab.run(&["run", "job"]).exits(0);
    assert_eq!(lab.events(), "");
    lab.run(&["flash", "card", "--board", "sbc", "--yes", "--hostname", "sbc-9", "--log", "log"]).exits(0);
    assert_eq!(lab.file_on_card("/etc/hostname"), "sbc-9");
    assert!(lab.rig.read("log").contains(r#""to":{"board":"sbc"}"#));
}

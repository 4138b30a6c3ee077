//! SSH boards with a life of their own: each has its own boot id, its own `/mnt`, a cable and a power switch.

use crate::servers::{Cable, Daemon, Options, Server};
use crate::support::Rig;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

/// Like a real governor, the setting that the boards' type changes. Unlike one, it outlasts a reboot.
pub const BOARD_TYPE: &str =
    "kind: board-type\nname: sbc\nsettings: {/mnt/governor: performance}\nsensors: {soc: {file: /mnt/temp, unit: C}}\n";

const BOOT: &str = "[ -d mnt ] || { mkdir mnt; echo ondemand >mnt/governor; echo 40 >mnt/temp; }; mount --bind mnt /mnt\n\
    cat /proc/sys/kernel/random/uuid >boot_id; mount --bind boot_id /proc/sys/kernel/random/boot_id\n";

pub struct Board {
    pub name: String,
    pub cable: Arc<Cable>,
    server: Arc<Mutex<Server>>,
    is_gone: Arc<AtomicBool>,
    switch: Option<JoinHandle<()>>,
}

impl Board {
    pub fn new(name: &str, daemon: Daemon) -> Board {
        Board::booting(name, daemon, "")
    }

    /// Its work folder is a disk of 1 MiB.
    pub fn with_small_disk(name: &str, daemon: Daemon) -> Board {
        Board::booting(name, daemon, &format!("mkdir -p work-{name}; mount -t tmpfs -o size=1m none work-{name}"))
    }

    fn booting(name: &str, daemon: Daemon, more: &str) -> Board {
        let server = Server::with(Options { daemon, boot: format!("{BOOT}{more}"), ..Options::default() });
        fs::write(server.path("mnt/name"), name).unwrap();
        let (cable, request) = (Arc::new(Cable::to(server.port)), server.path("switch"));
        let (server, is_gone) = (Arc::new(Mutex::new(server)), Arc::new(AtomicBool::new(false)));
        let shared = (server.clone(), cable.clone(), is_gone.clone());
        let switch = std::thread::spawn(move || {
            let (server, cable, is_gone) = shared;
            while !is_gone.load(SeqCst) {
                if let Ok(state) = fs::read_link(&request) {
                    let mut server = server.lock().unwrap();
                    server.stop();
                    cable.cut();
                    cable.thaw();
                    if state.as_os_str() == "on" {
                        server.start();
                    }
                    fs::remove_file(&request).unwrap();
                }
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        Board { name: name.to_owned(), cable, server, is_gone, switch: Some(switch) }
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock().unwrap()
    }

    /// Its recipe, with more lines.
    pub fn recipe(&self, more: &str) -> String {
        format!("---\n{}type: sbc\n{more}\n", self.server().board_at(&self.name, self.cable.port))
    }

    /// The lines for a power switch, which logs to `@TMP@/power`.
    pub fn power(&self) -> String {
        let (request, name) = (self.server().path("switch").display().to_string(), &self.name);
        let switch = |state| {
            format!(
                "'echo {name}-{state} >>@TMP@/power; ln -sf {state} {request}; while [ -L {request} ]; do sleep 0.05; done'"
            )
        };
        format!("power: {{command: {{on: {}, off: {}}}, off_for: 10ms}}", switch("on"), switch("off"))
    }

    pub fn reboot(&self) {
        let mut server = self.server();
        server.stop();
        server.start();
    }

    /// Takes all the room on its disk.
    pub fn fill_disk(&self) {
        let server = self.server();
        let (daemon, _) = server.processes().into_iter().min().unwrap();
        let filler = format!("/proc/{daemon}/root{}/filler", server.workdir(&self.name).display());
        assert_eq!(fs::write(filler, vec![1; 2 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    }

    /// Its setting is as it was, and nothing runs on it but its SSH server.
    #[track_caller]
    pub fn assert_clean(&self) {
        let server = self.server();
        assert_eq!(fs::read_to_string(server.path("mnt/governor")).unwrap(), "ondemand\n", "on {}", self.name);
        assert!(!server.runs("sleep 600"), "on {}: {:?}", self.name, server.processes());
        crate::support::wait_until(&format!("nothing runs on {}", self.name), || server.processes().len() <= 1);
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.is_gone.store(true, SeqCst);
        self.switch.take().map(JoinHandle::join);
    }
}

/// A project with the boards' type, these boards, and the benchmark `b`.
pub fn project(boards: &[String], lines: &str) -> Rig {
    Rig::new(&format!("{BOARD_TYPE}{}{}", boards.concat(), crate::benchmark(lines)))
}

//! A stand-in for an Android device: the real adbd, with mksh and toybox behind it, and the real `adb` in front.
//!
//! This adbd asks for no key and listens on every address. So it, the adb server and boardrig run in a [`Network`] that has
//! only loopback and no vsock. Nothing can be downloaded in there: fetch what a run needs before `Network::admit`.
//!
//! Use it with `#[path = "../support/adb.rs"] mod adb;`, beside `mod userland;`. It needs root.
//!
//! ```ignore
//! let phone = Phone::new();
//! let mut rig = Rig::empty();
//! phone.network.admit(&mut rig);
//! rig.run(&["bench", "model.onnx", "--board", &format!("adb:{}", phone.serial)]).exits(0);
//! ```
#![allow(dead_code, reason = "each test program uses a part of this")]

use crate::support::{Outcome, Rig, Running, sh, wait_until};
use crate::userland::{Userland, debian};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

/// Android's account `shell`, which adbd has until `adb root`.
pub const SHELL: u32 = 2000;
pub const ROOT: u32 = 0;

/// The folder with `adb`, `adbd`, their `libraries` and `no-vsock`. Debian 12 has an adbd only among its backports.
fn tools() -> PathBuf {
    let fetch = r#"use_archive "deb $archive $release main" "deb $archive $release-backports main"
        apt_get install --download-only --reinstall --no-install-recommends -t "$release-backports" adb adbd
        for package in apt/archives/*.deb; do dpkg -x "$package" apt/unpacked; done
        mkdir libraries
        find apt/unpacked -name '*.so.*' -exec cp -a {} libraries \;
        cp apt/unpacked/usr/lib/android-sdk/platform-tools/adb apt/unpacked/usr/lib/android-sdk/platform-tools/adbd .
        chmod -R a+rX ."#;
    let compile = "cc -Wall -Wextra -Werror -o no-vsock -x c -";
    debian::prepared("adb", &format!("{fetch}\n{compile} <<'END'\n{}END", include_str!("no_vsock.c")))
}

/// The live processes in a namespace, given as the target of its link in `/proc`, with their command lines.
fn processes_in(kind: &str, namespace: &Path) -> Vec<(i32, String)> {
    let mut found = Vec::new();
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok())
            && fs::read_link(entry.path().join("ns").join(kind)).is_ok_and(|its| its == namespace)
            && let Ok(line) = fs::read(entry.path().join("cmdline"))
            && !line.is_empty()
        {
            found.push((pid, String::from_utf8_lossy(&line).replace('\0', " ").trim().to_owned()));
        }
    }
    found
}

fn signal(processes: &[(i32, String)], signal: Signal) {
    for pid in processes.iter().filter_map(|(pid, _)| Pid::from_raw(*pid)) {
        let _ = kill_process(pid, signal);
    }
}

/// A network namespace with only loopback. All that runs in it ends with it, the adb server too.
pub struct Network {
    dir: tempfile::TempDir,
    namespace: PathBuf,
    /// Keeps the namespace, so that no other gets its number.
    handle: fs::File,
}

impl Network {
    pub fn new() -> Arc<Network> {
        crate::support::need_root();
        let dir = tempfile::Builder::new().prefix("boardrig-adb-").tempdir().unwrap();
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; touch up; exec sleep 600"]);
        command.current_dir(dir.path());
        let mut first = Running::new(command);
        wait_until("loopback is up", || {
            assert!(first.child.try_wait().unwrap().is_none(), "there is no namespace: {}", first.stderr());
            dir.path().join("up").exists()
        });
        let link = format!("/proc/{}/ns/net", first.child.id());
        let namespace = fs::read_link(&link).unwrap();
        assert_ne!(namespace, fs::read_link("/proc/self/ns/net").unwrap());
        let network = Network { dir, namespace, handle: fs::File::open(link).unwrap() };
        network.write_scripts();
        Arc::new(network)
    }

    /// `enter` runs a program in the namespace, and is the only way to an `adb`.
    fn write_scripts(&self) {
        let handle = format!("/proc/{}/fd/{}", std::process::id(), self.handle.as_raw_fd());
        let tools = tools().display().to_string();
        let dir = self.dir.path().display();
        let enter = format!(
            "export PATH='{dir}/bin':$PATH ADB_MDNS=0 ADB_EMU=0 ADB_USB=0\nexec nsenter --net={handle} '{tools}/no-vsock' \"$@\""
        );
        let adb = format!(
            "HOME='{dir}/home' TMPDIR='{dir}/home' LD_LIBRARY_PATH='{tools}/libraries' exec '{tools}/adb' \"$@\""
        );
        sh(self.dir.path(), "mkdir bin home");
        for (name, script) in [("enter", enter), ("bin/adb", adb)] {
            sh(self.dir.path(), &format!("cat >{name} <<'END'\n#!/bin/sh\n{script}\nEND\nchmod +x {name}"));
        }
    }

    /// From now on the rig's boardrig runs in this network, with `adb` on its PATH.
    pub fn admit(&self, rig: &mut Rig) {
        rig.launcher = Some(self.dir.path().join("enter"));
    }

    /// A program that is to run in this network.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.dir.path().join("enter"));
        command.arg(program);
        command
    }

    /// Runs `adb` itself.
    pub fn adb(&self, arguments: &[&str]) -> Outcome {
        let mut command = self.command("adb");
        command.args(arguments);
        Running::new(command).wait()
    }

    /// Whether a program listens on this TCP port.
    pub fn has_listener(&self, port: u16) -> bool {
        let listed = self.command("ss").args(["-Hltn", &format!("sport = :{port}")]).output().unwrap();
        assert!(listed.status.success(), "{listed:?}");
        !listed.stdout.is_empty()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        while let processes @ [_, ..] = &processes_in("net", &self.namespace)[..] {
            signal(processes, Signal::KILL);
        }
    }
}

/// A device that listens on a TCP port.
pub struct Phone {
    pub serial: String,
    /// The account of adbd, from the next `start`.
    pub uid: u32,
    port: u16,
    running: Option<Running>,
    /// What makes its adbd pass for an old one.
    proxy: Option<Running>,
    pub network: Arc<Network>,
    dir: tempfile::TempDir,
}

impl Phone {
    /// In a network of its own.
    pub fn new() -> Phone {
        Phone::on(Network::new(), 5555)
    }

    pub fn on(network: Arc<Network>, port: u16) -> Phone {
        Phone::with(Userland::Toybox, network, port)
    }

    /// A Linux board with BusyBox, whose adbd does not offer `shell_v2`. So each shell gets a terminal, as before Android 7.
    pub fn legacy() -> Phone {
        let mut board = Phone::with(Userland::Yocto, Network::new(), 5601);
        let mut proxy = board.network.command("python3");
        proxy.args(["-c", include_str!("legacy_adbd.py"), "5555", "5601"]);
        board.proxy = Some(Running::new(proxy));
        board.serial = "127.0.0.1:5555".to_owned();
        wait_until("the proxy listens", || board.network.has_listener(5555));
        board
    }

    fn with(userland: Userland, network: Arc<Network>, port: u16) -> Phone {
        let dir = tempfile::Builder::new().prefix("boardrig-phone-").tempdir().unwrap();
        sh(dir.path(), &userland.install("root/system/bin"));
        fs::write(dir.path().join("boot"), include_str!("android.sh")).unwrap();
        let serial = format!("127.0.0.1:{port}");
        let mut phone = Phone { serial, uid: SHELL, port, running: None, proxy: None, network, dir };
        phone.start();
        phone
    }

    /// A board's recipe, ending in a newline, so that more keys can follow.
    pub fn board(&self, name: &str) -> String {
        format!("kind: board\nname: {name}\nadb: {{serial: '{}'}}\n", self.serial)
    }

    /// A project in this device's network.
    pub fn rig(&self, recipes: &str) -> Rig {
        let mut rig = Rig::new(recipes);
        self.network.admit(&mut rig);
        rig
    }

    /// Where a file of the device is on this machine.
    pub fn path(&self, on_device: &str) -> PathBuf {
        self.dir.path().join("root").join(on_device.trim_start_matches('/'))
    }

    /// Boots it, with a new boot id and the files that it had.
    pub fn start(&mut self) {
        assert!(self.running.is_none(), "the device runs already");
        let mut command = self.network.command("unshare");
        command.args(["--mount", "--pid", "--fork", "--kill-child", "sh", "boot"]).current_dir(self.dir.path());
        command.arg(tools()).arg(self.uid.to_string()).arg(self.port.to_string());
        let running = self.running.insert(Running::new(command));
        wait_until("adbd listens", || {
            assert!(running.child.try_wait().unwrap().is_none(), "the device ended: {}", running.stderr());
            self.network.has_listener(self.port)
        });
    }

    /// Cuts its power: nothing on it gets to clean up.
    pub fn stop(&mut self) {
        self.freeze();
        self.running = None;
        wait_until("adbd is gone", || !self.network.has_listener(self.port));
    }

    /// Hangs it, with its connections left open. Twice, for what was forked meanwhile.
    pub fn freeze(&self) {
        for _ in 0..2 {
            signal(&self.processes(), Signal::STOP);
        }
    }

    /// Every live process on it, with its command line.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let Some(running) = &self.running else { return Vec::new() };
        let Ok(namespace) = fs::read_link(format!("/proc/{}/ns/pid_for_children", running.child.id())) else {
            return Vec::new();
        };
        assert_ne!(namespace, fs::read_link("/proc/self/ns/pid").unwrap());
        processes_in("pid", &namespace)
    }

    /// Whether a process with exactly this command line runs on it.
    pub fn runs(&self, line: &str) -> bool {
        self.processes().iter().any(|(_, its)| its == line)
    }
}

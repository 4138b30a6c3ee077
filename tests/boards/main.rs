//! Reaching boards: logins, commands, leases, transfers, power and consoles, against real SSH servers and adbd.

#[path = "../support/adb.rs"]
mod adb;
#[path = "../support/servers.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/userland.rs"]
mod userland;

mod android;
mod certificates;
mod commands;
mod equipment;
mod leases;
mod logins;
mod probe;
mod stock;
mod tools;
mod transfers;
mod vanishing;
mod workdir;

use support::{Outcome, Rig, Running};

/// Runs a script on the board `b`.
fn on_board(rig: &Rig, script: &str) -> Outcome {
    start_on_board(rig, script).wait()
}

fn start_on_board(rig: &Rig, script: &str) -> Running {
    rig.start(&["boards", "shell", "b", script])
}

/// The board `b` at a server's port, with these settings under `ssh:`.
fn board_with(server: &servers::Server, settings: &str) -> String {
    let settings = settings.replace("@SERVER@", server.dir.path().to_str().unwrap());
    format!("kind: board\nname: b\nworkdir: ~/work\nssh: {{host: 127.0.0.1, port: {}, {settings}}}\n", server.port)
}

/// Bytes that do not compress and hold every value.
fn noise(size: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

//! A reservation and the place that it gets, given back on every way out.
//!
//! labgrid's locks never expire, so there are two guards. A small process waits for this one to end, however it does,
//! and then gives back. If that is killed too, a record in the user's cache, which is locked for as long as we live, tells
//! the next run what to give back. Both act as the reservation's own labgrid user, and so can free nobody else's place.

use super::Acquired;
use super::client::{Client, TIMEOUT, field};
use boardrig_core::{Cancel, Context, Error, Result, TaskContext, fs, process};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::Instant;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    coordinator: String,
    host: String,
    user: String,
}

/// Our turn in labgrid's queue, and then the place. Dropping it gives both back.
pub struct Reservation {
    pub client: Client,
    token: Option<String>,
    /// The place that the reservation has been given.
    allocated: Option<String>,
    /// `labgrid-client wait`, which keeps the reservation alive, and the reader of its output.
    waiter: Option<(Child, JoinHandle<Option<String>>)>,
    /// Who was in the way when the wait began.
    pub blocked_by: Option<String>,
    pub acquired: Option<Acquired>,
    /// `give_back.sh`, waiting for its input.
    guardian: Child,
    _record: File,
}

fn records() -> Result<PathBuf> {
    Ok(fs::user_cache()?.join("labgrid"))
}

fn give_back(client: &Client, record: &Path) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", include_str!("give_back.sh"), "boardrig-labgrid"]).arg(&client.program).arg(record);
    client.impersonate(&mut command);
    command
}

/// Gives back what dead runs of this user left at the client's coordinator, and returns how many there were.
pub fn sweep(client: &Client, ctx: &TaskContext) -> Result<usize> {
    let mut swept = 0;
    for path in std::fs::read_dir(records()?).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Ok(file) = File::options().read(true).write(true).open(&path) else { continue };
        // Read first: a record is locked before it is written, so an empty one must be left alone.
        let record = serde_json::from_reader(&file).ok();
        let Some(Record { format: FORMAT, coordinator, host, user }) = record else { continue };
        if coordinator == client.coordinator && file.try_lock().is_ok() && path.exists() {
            ctx.info(format!("giving back to labgrid what a crashed run held as {host}/{user}"));
            let dead = Client { host, user, ..client.clone() };
            match process::capture(give_back(&dead, &path), Some(TIMEOUT), ctx) {
                Ok(_) => swept += 1,
                Err(_) if ctx.cancel.is_cancelled() => return Err(Error::cancelled()),
                Err(error) => ctx.warn(format!("labgrid did not take it back: {error}")),
            }
        }
    }
    Ok(swept)
}

impl Reservation {
    /// Queues for a place. `filters` are `TAG=VALUE`.
    pub fn new(client: Client, filters: &[String], ctx: &TaskContext) -> Result<Reservation> {
        let path = records()?.join(format!("{}.json", client.user));
        let mut record = fs::lock(&path, "a labgrid record", ctx)?;
        let Client { coordinator, host, user, .. } = client.clone();
        let content = serde_json::json!(Record { format: FORMAT, coordinator, host, user }).to_string();
        let written = record.write_all(content.as_bytes()).and_then(|()| record.sync_all());
        written.context(|| format!("cannot write {}", path.display()))?;
        let mut guardian = give_back(&client, &path);
        guardian.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/").process_group(0);
        let guardian = guardian.spawn().context(|| "cannot start /bin/sh")?;
        let mut reservation = Reservation {
            client,
            token: None,
            allocated: None,
            waiter: None,
            blocked_by: None,
            acquired: None,
            guardian,
            _record: record,
        };
        let arguments: Vec<&str> = ["reserve"].into_iter().chain(filters.iter().map(String::as_str)).collect();
        let answer = reservation.client.call(&arguments, ctx)?;
        let token = field(&answer, "token").ok_or_else(|| Error::lab("labgrid-client gave no reservation token"))?;
        reservation.token = Some(token.to_owned());
        reservation.allocated = allocation(&answer);
        if reservation.allocated.is_none() {
            let mut wait = reservation.client.command(&["wait", token]);
            wait.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
            let mut child = wait.spawn().context(|| "cannot run labgrid-client")?;
            let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines().map_while(Result::ok);
            reservation.waiter =
                Some((child, std::thread::spawn(|| lines.filter_map(|line| allocation(&line)).last())));
        }
        Ok(reservation)
    }

    /// The place, once it is our turn.
    pub fn allocated(&mut self) -> Result<Option<String>> {
        if let Some((mut child, reader)) = self.waiter.take_if(|(_, reader)| reader.is_finished()) {
            let _ = child.wait();
            self.allocated = reader.join().ok().flatten();
            if self.allocated.is_none() {
                return Err(Error::lab(format!("labgrid at {} dropped the reservation", self.client.coordinator)));
            }
        }
        Ok(self.allocated.clone())
    }
}

/// The line `main: PLACE` of a reservation. Its filters have such a line too, with `=`.
fn allocation(text: &str) -> Option<String> {
    text.lines().find_map(|line| field(line, "main").filter(|place| !place.contains('='))).map(str::to_owned)
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some((mut child, _)) = self.waiter.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
        if let (Some(mut input), Some(place), Some(token)) = (self.guardian.stdin.take(), &self.allocated, &self.token)
        {
            let _ = writeln!(input, "{place} {token}");
        }
        let start = Instant::now();
        while matches!(self.guardian.try_wait(), Ok(None)) && start.elapsed() < TIMEOUT * 2 {
            std::thread::sleep(Cancel::POLL / 2);
        }
    }
}

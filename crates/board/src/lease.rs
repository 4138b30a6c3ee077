//! Keeps two runs off one board.
//!
//! The lease lives on the board, where every project and machine can see it: `sh/lease.sh` has the protocol. The shell
//! that holds it ends it when our heartbeats stop. We give up sooner than that when its answers stop, and the board
//! refuses our commands once it has ended, so a holder that was only paused cannot disturb the next.

use super::Session;
use super::session::{Link, STOP};
use super::shell::{Channel, STDERR, last_words};
use super::worker::Worker;
use boardrig_core::{Cancel, Digest, Error, Result, TaskContext, locked, text};
use std::collections::VecDeque;
use std::sync::Mutex;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const LEASE: &str = include_str!("sh/lease.sh");

const HEARTBEAT: Duration = Duration::from_secs(2);
/// A board that leaves a heartbeat unanswered for this long is lost. The board's own patience is 20 s.
const SILENCE: Duration = Duration::from_secs(15);
/// How long claiming may take, with the clean-up after a holder that died.
const CLAIMING: Duration = Duration::from_secs(60);
/// How long a claim that is being made or given up may stand in the way before it counts as a holder.
const CONTEST: Duration = Duration::from_secs(10);

pub(super) const ENDED: &str = "its lease ended, because this run was paused or somebody released the board";

/// The lease on the board. Dropping it ends the lease.
pub(super) struct Claim {
    /// A file on the board that exists only while the lease does.
    pub fence: String,
    release: Cancel,
    keeper: Option<JoinHandle<()>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.release.cancel();
        self.keeper.take().inspect(|keeper| keeper.thread().unpark()).map(JoinHandle::join);
    }
}

/// Tells a run that waits for a board who holds it, until it gives up.
#[derive(Default)]
pub struct Waiter {
    named: Option<String>,
}

impl Waiter {
    pub fn tell(&mut self, board: &str, holder: &str, ctx: &TaskContext) {
        if self.named.replace(holder.to_owned()).as_deref() != Some(holder) {
            ctx.info(format!("waiting for board {board}, which is held by {holder}"));
        }
    }

    pub fn give_up(board: &str, holder: &str) -> Error {
        Error::lab(format!("board {board} is held by {holder}"))
            .help(format!("allow a longer `--wait`, or end that lease with `boardrig boards release {board}`"))
    }
}

impl Session {
    /// An empty folder that goes away with the lease.
    pub fn scratch(&self) -> String {
        format!("{}/boardrig-scratch", self.workdir)
    }

    /// A script that the board runs, if it exists, however the lease ends. It is deleted once it has succeeded.
    pub fn undo_file(&self) -> String {
        format!("{}/boardrig-undo.sh", self.workdir)
    }

    /// Takes the lease, waiting for it at most `wait`.
    pub fn lease(&mut self, run: &str, wait: Option<Duration>, ctx: &TaskContext) -> Result<()> {
        let (start, mut waiter) = (Instant::now(), Waiter::default());
        while let Some(holder) = self.try_lease(run, ctx)? {
            let left = wait.map_or(Duration::MAX, |wait| wait.saturating_sub(start.elapsed()));
            if left.is_zero() {
                return Err(Waiter::give_up(self.name(), &holder));
            }
            waiter.tell(self.name(), &holder, ctx);
            ctx.cancel.sleep(left.min(Duration::from_millis(fastrand::u64(500..1000))))?;
        }
        Ok(())
    }

    /// Takes the lease, or returns who has it.
    pub fn try_lease(&mut self, run: &str, ctx: &TaskContext) -> Result<Option<String>> {
        if self.claim.is_some() {
            return self.lost().map_or(Ok(None), Err);
        }
        let mut worker = match self.waiting.take() {
            Some(worker) => worker,
            None => self.start_worker('k', ctx)?,
        };
        let script = format!("{{ {}\nkeep; }}\n", self.lease_script(&holder(run)));
        let start = Instant::now();
        let holder = loop {
            let answer = self.converse(&mut worker.channel, script.as_bytes(), ctx)?;
            match answer.split_once(' ').unwrap_or((&answer, "")) {
                ("held", fence) => {
                    let release = Cancel::default();
                    let (link, parked, released) = (self.link.clone(), self.parked.clone(), release.clone());
                    let keeper = std::thread::spawn(move || keep(worker.channel, &link, &parked, &released));
                    self.claim = Some(Claim { fence: fence.to_owned(), release, keeper: Some(keeper) });
                    return Ok(None);
                }
                ("contested", _) if start.elapsed() < CONTEST => {
                    ctx.cancel.sleep(Duration::from_millis(fastrand::u64(20..200)))?;
                }
                ("busy" | "contested", holder) => break named(holder),
                (verdict, why) => return Err(self.unfit(verdict, why)),
            }
        };
        self.waiting = Some(worker);
        Ok(Some(holder))
    }

    /// Who holds the board now.
    pub fn holder(&self, ctx: &TaskContext) -> Result<Option<String>> {
        let answer = self.ask(&format!("set +e\n{}\nlook", self.lease_script("")), ctx)?;
        let answer = answer.trim();
        Ok((!answer.is_empty()).then(|| named(answer.split_once(' ').unwrap_or_default().1)))
    }

    /// Ends another's lease as its holder would have, and returns whose it was.
    pub fn evict(&self, ctx: &TaskContext) -> Result<Option<String>> {
        let Some(holder) = self.holder(ctx)? else { return Ok(None) };
        self.ask(&format!("{}\neach_rival end_rival", self.lease_script("")), ctx)
            .map_err(|error| error.help("only the holder's account on the board, or root, can end a lease"))?;
        let start = Instant::now();
        while self.holder(ctx)?.is_some_and(|now| now == holder || now == named("")) {
            if start.elapsed() > CLAIMING {
                return Err(Error::lab(format!("the lease of {holder} on {} does not end", self.name())));
            }
            ctx.cancel.sleep(Duration::from_millis(100))?;
        }
        Ok(Some(holder))
    }

    fn lease_script(&self, holder: &str) -> String {
        // Projects may give one board different work folders, so there is a second claim in a place that they share.
        let shared = self.login.port.map(|port| format!("/tmp/.boardrig-lease-{port}")).unwrap_or_default();
        let family = Digest::of(format!("{} {}", host_name(), self.access.state_dir.display())).short();
        let values = [
            ("workdir", self.workdir()),
            ("shared", &shared),
            ("family", &family),
            ("token", &self.token),
            ("holder", holder),
        ];
        let values = values.map(|(name, value)| format!("{name}={}\n", text::shell_word(value)));
        format!("{}{STOP}{LEASE}", values.concat())
    }

    /// Sends a script, and waits for a line.
    fn converse(&self, channel: &mut Channel, mut script: &[u8], ctx: &TaskContext) -> Result<String> {
        let start = Instant::now();
        loop {
            script = &script[channel.exchange(script, Cancel::POLL)..];
            if let Some(line) = channel.line() {
                return Ok(line);
            }
            ctx.cancel.check()?;
            if channel.has_ended() || start.elapsed() > CLAIMING {
                let cause = format!("it did not answer a claim{}", last_words(&channel.received[STDERR]));
                return Err(self.lost().unwrap_or_else(|| self.link.lose(&cause)));
            }
        }
    }

    fn unfit(&self, verdict: &str, why: &str) -> Error {
        let place = format!("the work folder {} on {}", self.workdir, self.name());
        let error = match verdict {
            "unwritable" => Error::lab(format!("{place} cannot be written ({why}); change the board's `workdir`")),
            "noexec" => {
                Error::lab(format!("{place} cannot run programs (it is mounted noexec); change the board's `workdir`"))
            }
            "lacks" => {
                return Error::lab(format!("board {} has no `{why}`", self.name())).help("enable that BusyBox applet");
            }
            _ => return Error::lab(format!("what an earlier run left on {} cannot be stopped: {why}", self.name())),
        };
        let error = error.help("choose a folder on a writable file system that allows programs");
        self.access.board.workdir.iter().fold(error, |error, workdir| error.at(&workdir.span))
    }
}

fn named(holder: &str) -> String {
    let holder = text::plain(holder.as_bytes());
    if holder.trim().is_empty() { "another run".to_owned() } else { holder }
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(super) fn login_name() -> Option<String> {
    ["USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok())
}

pub(super) fn user_name() -> String {
    login_name().unwrap_or_else(|| format!("uid{}", rustix::process::getuid().as_raw()))
}

fn holder(run: &str) -> String {
    let user = user_name();
    let since = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M:%S UTC");
    format!("{user}@{} (run {run}, pid {}, since {since})", host_name(), std::process::id()).replace('\n', " ")
}

/// Sends heartbeats until the lease is released or lost.
fn keep(mut channel: Channel, link: &Link, parked: &Mutex<Vec<Worker>>, released: &Cancel) {
    let mut unanswered = VecDeque::new();
    // The board's patience runs from its last heartbeat, which it got after this moment.
    let mut confirmed = Instant::now();
    let mut sent = confirmed;
    while !released.is_cancelled() {
        let beat: &[u8] = if sent.elapsed() >= HEARTBEAT { b"\n" } else { b"" };
        if channel.exchange(beat, Duration::ZERO) > 0 {
            sent = Instant::now();
            unanswered.push_back(sent);
        }
        let mut ended = channel.has_ended();
        while let Some(line) = channel.line() {
            ended |= line == "ended";
            confirmed = unanswered.pop_front().unwrap_or(confirmed);
        }
        channel.received[STDERR].clear();
        for worker in locked(parked).iter_mut() {
            worker.channel.exchange(&[], Duration::ZERO);
            worker.channel.received.iter_mut().for_each(Vec::clear);
        }
        if link.lost().is_some() {
            return;
        } else if ended {
            link.lose(ENDED);
            return;
        } else if confirmed.elapsed() > SILENCE {
            let paused = unanswered.front().is_none_or(|oldest| oldest.elapsed() < SILENCE / 2);
            link.lose(&if paused { ENDED.to_owned() } else { format!("it was silent for {} s", SILENCE.as_secs()) });
            return;
        }
        std::thread::park_timeout(Cancel::POLL);
    }
    channel.end_input();
    let start = Instant::now();
    while !channel.has_ended() && start.elapsed() < SILENCE {
        channel.exchange(&[], Cancel::POLL);
        if std::iter::from_fn(|| channel.line()).any(|line| line == "ended") {
            break;
        }
    }
}

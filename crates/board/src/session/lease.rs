//! Keeps two runs off one board.
//!
//! The lease lives on the board, where every project and machine can see it: `sh/lease.sh` has the protocol. A shell of
//! its own makes the claim, and then holds the lease for as long as the `heartbeat` goes on.

use super::holder::{self, Holder, WaitNotice};
use super::remote_shell::RemoteShell;
use super::shell_pool::{STOP_SCRIPT, ShellPool};
use super::workdir::{FIRST_CHOICE, Workdir};
use super::{Session, heartbeat, tools};
use crate::transport::channel::{Channel, STDERR, last_line};
use crate::{Access, background::Background};
use boardrig_core::{Cancel, Cause, Digest, Error, Result, Span, TaskContext, text::shell_word};
use std::time::{Duration, Instant};

const LEASE_SCRIPT: &str = include_str!("sh/lease.sh");

/// How long claiming may take, with the clean-up after a holder that died.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a claim that is being made or given up may stand in the way before it counts as a holder.
const CONTEST_TIMEOUT: Duration = Duration::from_secs(10);

/// A session's side of the lease.
pub struct Lease {
    /// While the lease is ours. Dropping it ends the lease.
    heartbeat: Option<Background>,
    /// The shell that will hold the lease, between attempts to get it.
    claimant: Option<RemoteShell>,
    /// The assignments that `sh/lease.sh` needs, but for `holder` and `missing`.
    variables: String,
    /// Where the recipe states `workdir`.
    workdir_span: Option<Span>,
}

impl Lease {
    /// Claims nothing yet.
    pub fn new(access: &Access, workdir: &Workdir, shells: &ShellPool) -> Lease {
        // Projects may give one board different work folders, so there is a second claim in a place that they share.
        let port = shells.login.port.map(|port| port.to_string()).unwrap_or_default();
        let server = shells.connection.server_name().unwrap_or(&port);
        let family = Digest::of(format!("{} {}", holder::host_name(), access.state_dir.display())).short();
        let variables = [
            ("workdir", workdir.path.as_str()),
            ("server", server),
            ("first_choice", if workdir.is_stated { "" } else { FIRST_CHOICE }),
            ("family", &family),
            ("token", &shells.token),
        ];
        let variables = variables.map(|(name, value)| format!("{name}={}\n", shell_word(value))).concat();
        let workdir_span = access.board.workdir.as_ref().map(|stated| stated.span.clone());
        Lease { heartbeat: None, claimant: None, variables, workdir_span }
    }

    /// The protocol's functions, ready to be called. `record` is what a claim would write about its holder.
    fn script(&self, record: &str) -> String {
        format!("{}holder={}\n{STOP_SCRIPT}{LEASE_SCRIPT}", self.variables, shell_word(record))
    }
}

/// The folder that the end of a lease removes.
pub fn scratch_in(workdir: &str) -> String {
    format!("{workdir}/boardrig-scratch")
}

impl Session {
    /// An empty folder that goes away with the lease.
    pub fn scratch(&self) -> String {
        scratch_in(self.workdir())
    }

    /// A script that the board runs, if it exists, however the lease ends. It is deleted once it has succeeded.
    pub fn undo_file(&self) -> String {
        format!("{}/boardrig-undo.sh", self.workdir())
    }

    /// Takes the lease, waiting for it at most `wait`.
    pub fn lease(&mut self, run: &str, wait: Option<Duration>, ctx: &TaskContext) -> Result<()> {
        let start = Instant::now();
        let mut notice = WaitNotice::default();
        while let Some(holder) = self.try_lease(run, ctx)? {
            let left = wait.map_or(Duration::MAX, |wait| wait.saturating_sub(start.elapsed()));
            if left.is_zero() {
                return Err(holder.wait_timed_out(self.name()));
            }
            notice.show(self.name(), &holder, ctx);
            ctx.cancel.sleep(left.min(Duration::from_millis(fastrand::u64(500..1000))))?;
        }
        Ok(())
    }

    /// Takes the lease for the run with this id, or returns who has it.
    pub fn try_lease(&mut self, run: &str, ctx: &TaskContext) -> Result<Option<Holder>> {
        if self.lease.heartbeat.is_some() {
            return self.lost().map_or(Ok(None), Err);
        }
        let mut claimant = self.lease.claimant.take().map_or_else(|| self.shells.start('k', ctx), Ok)?;
        let script = format!("{{ {}{}\nkeep; }}\n", tools::find_missing(), self.lease.script(&holder::record(run)));
        let start = Instant::now();
        loop {
            let answer = send_claim(&self.shells, &mut claimant.channel, script.as_bytes(), ctx)?;
            match answer.split_once(' ').unwrap_or((&answer, "")) {
                ("held", fence) => {
                    let _ = self.shells.fence.set(fence.to_owned());
                    let shells = self.shells.clone();
                    let heartbeat = Background::spawn(move |stop| heartbeat::run(claimant.channel, &shells, stop));
                    self.lease.heartbeat = Some(heartbeat);
                    return Ok(None);
                }
                ("contested", _) if start.elapsed() < CONTEST_TIMEOUT => {
                    ctx.cancel.sleep(Duration::from_millis(fastrand::u64(20..200)))?;
                }
                ("busy" | "contested", record) => {
                    self.lease.claimant = Some(claimant);
                    return Ok(Some(Holder::parse(record, run)));
                }
                (verdict, detail) => return Err(self.claim_refused(verdict, detail)),
            }
        }
    }

    /// Names who holds the board now. This claims nothing.
    pub fn holder(&self, ctx: &TaskContext) -> Result<Option<String>> {
        Ok(self.holder_record(ctx)?.as_deref().map(holder::describe))
    }

    fn holder_record(&self, ctx: &TaskContext) -> Result<Option<String>> {
        match self.ask(&format!("set +e\n{}\nlook", self.lease.script("")), ctx)?.trim() {
            "" => Ok(None),
            answer => Ok(Some(answer.split_once(' ').unwrap_or_default().1.to_owned())),
        }
    }

    /// Ends another's lease as its holder would have, and returns whose it was.
    pub fn evict(&self, ctx: &TaskContext) -> Result<Option<String>> {
        let Some(record) = self.holder_record(ctx)? else { return Ok(None) };
        let holder = holder::describe(&record);
        self.ask(&format!("set +e\n{}\nset -e\neach_rival end_rival", self.lease.script("")), ctx)
            .map_err(|error| error.help("only the holder's account on the board, or root, can end a lease"))?;
        let start = Instant::now();
        // A lease that is ending drops its record first.
        while self.holder_record(ctx)?.is_some_and(|now| now == record || now.is_empty()) {
            if start.elapsed() > CLAIM_TIMEOUT {
                return Err(Error::lab(format!("the lease of {holder} on {} does not end", self.name())));
            }
            ctx.cancel.sleep(Duration::from_millis(100))?;
        }
        Ok(Some(holder))
    }

    /// The error for an answer of `sh/lease.sh` that waiting would not change.
    fn claim_refused(&self, verdict: &str, detail: &str) -> Error {
        let board = self.name();
        let problem = match verdict {
            "unwritable" => format!("cannot be written ({detail})"),
            "noexec" => "cannot run programs (it is mounted noexec)".to_owned(),
            "lacks" => return tools::lacking(board, detail),
            _ => return Error::lab(format!("what an earlier run left on {board} cannot be stopped: {detail}")),
        };
        let message = format!("the work folder {} on {board} {problem}; change the board's `workdir`", self.workdir());
        let error = Error::lab(message).help("choose a folder on a writable file system that allows programs");
        Error { span: self.lease.workdir_span.clone(), ..error.because(Cause::Denied) }
    }
}

/// Sends the script, and waits for its one line of answer.
fn send_claim(shells: &ShellPool, channel: &mut Channel, mut script: &[u8], ctx: &TaskContext) -> Result<String> {
    let start = Instant::now();
    loop {
        script = &script[channel.exchange(script, Cancel::POLL)..];
        if let Some(line) = channel.line() {
            return Ok(line);
        }
        ctx.cancel.check()?;
        if channel.has_ended() || start.elapsed() > CLAIM_TIMEOUT {
            let cause = format!("it did not answer a claim{}", last_line(&channel.received[STDERR]));
            return Err(shells.lost().unwrap_or_else(|| shells.lose(&cause)));
        }
    }
}

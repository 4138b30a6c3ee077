//! Rewrites a script so that no command in it can fail unseen in a pipe or in a background job.
//!
//! `set -o pipefail` will not do: dash lacks it, and where it exists `yes | head` fails and `if tool | grep -q ERROR`
//! takes the wrong branch. So each stage of a pipeline runs in a subshell that reports its status, and each job is
//! noted as it starts. Text is only inserted, and never a line break, so here-documents and the line numbers in the
//! shell's messages stay as they are. A script with neither a pipe nor a job is left alone.
//!
//! What is inserted for bash also works without the prelude, since `export -f` takes it to another shell.

#[cfg(test)]
mod tests;

use super::Shell;
use super::outline::{Command, OnSigpipe, Outline, Pipeline, outline};
use boardrig_core::{Error, Result, text};
use std::ops::Range;
use std::sync::LazyLock;

static PIPES: LazyLock<String> = LazyLock::new(|| text::shell_line(include_str!("../sh/pipes.sh")));
static JOBS: LazyLock<String> = LazyLock::new(|| text::shell_line(include_str!("../sh/jobs.sh")));
const CLOSE_STAGE: &str = " ) )";
/// Keeps `$?` and `$_` for a stage that reads them.
const SAVE: &str = "_boardrig_was=$? _boardrig_word=${_-}";
/// Fails the script from a process whose status it will never see.
const SIGNAL_FAILURE: &str = r#"[ -z "${_boardrig_prefix-}" ] || _boardrig_signal $_boardrig_code"#;

/// What becomes of the jobs that are still running when a script ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Jobs {
    /// They fail it.
    MustEnd,
    /// They are meant to outlive it, as those of a `setup` are.
    MayStay,
}

struct Rewrite<'a> {
    script: &'a str,
    shell: Shell,
    jobs: Jobs,
    outline: &'a Outline,
    /// Text to insert, each at a byte offset. Those at one offset keep their order.
    insertions: Vec<(usize, String)>,
}

/// The script as it is to be run. It fails if its syntax cannot be followed far enough to check it.
pub fn guard(script: &str, shell: Shell, jobs: Jobs) -> Result<String> {
    if !script.contains(['|', '&']) {
        return Ok(script.to_owned());
    }
    let outline = match outline(script, shell) {
        Ok(outline) => outline,
        // bash has more syntax than is followed here, and its own `pipefail`.
        Err(_) if shell == Shell::Bash && !may_start_job(script) => return Ok(script.to_owned()),
        Err(offset) => return Err(syntax_error(script, shell, offset)),
    };
    let mut rewrite = Rewrite { script, shell, jobs, outline: &outline, insertions: Vec::new() };
    let orphans = Vec::from_iter(outline.jobs.iter().filter(|job| rewrite.is_orphan(job)));
    for job in &outline.jobs {
        rewrite.insert(job.end + 1, format!(" {}; ", quietly("_boardrig_started || :")));
    }
    for job in &orphans {
        rewrite.open_stage(job, &format!("{SAVE}; {}", exit_trap("", SIGNAL_FAILURE)), "");
    }
    for pipeline in &outline.pipelines {
        rewrite.check_pipeline(pipeline)?;
    }
    for job in &orphans {
        rewrite.insert(job.end, CLOSE_STAGE);
    }
    if !outline.jobs.is_empty() {
        rewrite.keep_exit_trap();
    }
    Ok(rewrite.finish())
}

/// Whether the script has a pipeline, as far as can be told.
pub fn has_pipeline(script: &str, shell: Shell) -> bool {
    outline(script, shell).is_ok_and(|outline| !outline.pipelines.is_empty())
}

/// Whether there is an `&` that is no part of another operator.
fn may_start_job(script: &str) -> bool {
    script
        .match_indices('&')
        .any(|(at, _)| !script[..at].ends_with(['&', '<', '>', '|', ';']) && !script[at + 1..].starts_with(['&', '>']))
}

fn syntax_error(script: &str, shell: Shell, offset: usize) -> Error {
    let line = script.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
    match shell {
        Shell::Sh => Error::failed(format!("the script has a syntax error at line {line}"))
            .help("correct it; a script that uses bash's syntax needs `shell: bash`"),
        Shell::Bash => {
            Error::failed(format!("cannot follow the script at line {line}, so its background jobs cannot be checked"))
                .help("correct its syntax; if bash accepts it, move that part into a file among the `inputs`")
        }
    }
}

impl Rewrite<'_> {
    fn insert(&mut self, at: usize, text: impl Into<String>) {
        self.insertions.push((at, text.into()));
    }

    fn finish(mut self) -> String {
        let mut guarded = self.prelude();
        self.insertions.sort_by_key(|(at, _)| *at);
        let mut copied = 0;
        for (at, text) in &self.insertions {
            guarded += &self.script[copied..*at];
            guarded += text;
            copied = *at;
        }
        guarded + &self.script[copied..]
    }

    fn prelude(&self) -> String {
        let mut prelude = String::new();
        if self.shell == Shell::Sh && !self.outline.pipelines.is_empty() {
            prelude += &PIPES;
        }
        if !self.outline.jobs.is_empty() {
            let sources = self.outline.commands.iter().any(|command| matches!(command.name(), "." | "source" | "eval"));
            let settings = [
                ("daemons", self.jobs == Jobs::MayStay),
                ("kills", self.script.contains("kill")),
                ("sources", sources),
                ("trap_exits", self.outline.commands.iter().any(|command| self.sets_trap_that_exits(command))),
            ];
            for (name, is_set) in settings {
                prelude += &format!("_boardrig_{name}={}; ", if is_set { "yes" } else { "no" });
            }
            prelude += &JOBS;
        }
        prelude
    }

    fn sets_trap_that_exits(&self, command: &Command) -> bool {
        if !command.sets_exit_trap() {
            return false;
        }
        let action = command.words[1..command.words.len() - 1].join(" ");
        let mut functions = self.outline.functions.iter();
        action.contains("exit")
            || functions.any(|(name, body)| action.contains(name) && self.script[body.clone()].contains("exit"))
    }

    /// Keeps the script's own `trap` and `exec` from displacing the exit trap that collects its jobs.
    fn keep_exit_trap(&mut self) {
        for command in &self.outline.commands {
            let Range { start, end } = command.range;
            if command.sets_exit_trap() && self.script[start..].starts_with("trap") {
                self.insert(start, r#""${_boardrig_prefix-}""#);
            }
            let replaces_shell = command.words.len() > 1 && command.words[0] == "exec";
            if replaces_shell && self.jobs == Jobs::MustEnd && self.outline.is_in_main_shell(start) {
                self.insert(start, "{ _boardrig_on_exit=''; ( ");
                self.insert(end, " ); exit; }");
            }
        }
    }

    /// Whether a job starts in a stage of a pipeline that ends without a look at it.
    fn is_orphan(&self, job: &Range<usize>) -> bool {
        let mut stages = self.outline.pipelines.iter().flat_map(|pipeline| &pipeline.stages);
        let Some(stage) = stages.find(|stage| stage.start < job.start && job.end < stage.end) else { return false };
        let is_handled =
            ["$!", "${!}", "wait", "kill", "setsid"].iter().any(|word| self.script[stage.clone()].contains(word));
        self.jobs == Jobs::MustEnd && !is_handled
    }

    fn check_pipeline(&mut self, pipeline: &Pipeline) -> Result<()> {
        // `jobs` would list nothing from a subshell of its own, and a daemon has no script left to tell.
        let lists_jobs = self.outline.commands_in(&pipeline.stages[0]).any(|command| command.name() == "jobs");
        if lists_jobs || pipeline.is_background && self.jobs == Jobs::MayStay {
            return Ok(());
        }
        // bash's `pipefail` has always failed `tool | grep -q OK || exit 1` with the tool.
        let keeps_pipefail = self.shell == Shell::Bash && self.outline.is_assertion(pipeline);
        let is_question = self.outline.is_question(pipeline);
        let only_last_counts = is_question && !keeps_pipefail;
        let last = pipeline.stages.len() - 1;
        let may_be_killed = pipeline.is_background && self.may_be_killed(pipeline.stages[last].end);
        if self.shell == Shell::Sh && !only_last_counts && !may_be_killed {
            return self.collect_statuses(pipeline);
        }
        // A script that reads each stage's status, or kills each stage, gets the stages themselves.
        let needs_bare_stages = self.script.contains("PIPESTATUS") || may_be_killed && self.kills_by_job_number();
        let has_tee = pipeline.stages.iter().any(|stage| self.outline.on_sigpipe(stage) == OnSigpipe::LosesOutput);
        let is_own_job = pipeline.is_background && !may_be_killed;
        if is_own_job {
            self.insert(pipeline.stages[0].start, " ( ");
        }
        for (number, stage) in pipeline.stages.iter().enumerate() {
            let sigpipe_arm = self.sigpipe_arm(pipeline, stage, is_question);
            let trap = if number == last && only_last_counts && has_tee {
                // An answer that comes early must not cut the copy short.
                Some(exit_trap("", "cat >/dev/null; exit $_boardrig_code"))
            } else if number == last || needs_bare_stages || may_be_killed && self.only_sleeps(stage) {
                None
            } else if may_be_killed {
                Some(exit_trap(sigpipe_arm, SIGNAL_FAILURE))
            } else if self.shell == Shell::Sh {
                None
            } else if only_last_counts {
                Some(exit_trap("", "exit 0"))
            } else if sigpipe_arm.is_empty() {
                None
            } else {
                Some(exit_trap(sigpipe_arm, "exit $_boardrig_code"))
            };
            if let Some(trap) = trap {
                self.open_stage(stage, &format!("{SAVE}; {trap}"), "");
                self.insert(stage.end, CLOSE_STAGE);
            } else if self.outline.jobs.iter().any(|job| stage.start < job.start && job.end < stage.end) {
                // bash runs the exit trap that collects a stage's jobs only in an explicit subshell.
                self.insert(stage.start, " ( ");
                self.insert(stage.end, " )");
            }
        }
        if is_own_job {
            self.insert(pipeline.stages[last].end, " )");
        }
        Ok(())
    }

    /// Whether `$!` has to stay the last stage of the background pipeline that ends here.
    fn may_be_killed(&self, end: usize) -> bool {
        let next = self.script[end..].trim_start_matches([' ', '\t', '\n', '&']);
        self.script.contains("kill") && !next.starts_with("wait")
    }

    /// A `sleep` may be left over, but not a subshell around it.
    fn only_sleeps(&self, stage: &Range<usize>) -> bool {
        self.outline.commands_in(stage).all(|command| command.name() == "sleep")
    }

    fn kills_by_job_number(&self) -> bool {
        let kills = self.outline.commands.iter().filter(|command| command.name() == "kill");
        kills.flat_map(|command| &command.words).any(|word| word.starts_with('%'))
    }

    /// The arm of a `case` that corrects the status of a stage whose reader has left early.
    fn sigpipe_arm(&self, pipeline: &Pipeline, stage: &Range<usize>, is_question: bool) -> &'static str {
        match self.outline.on_sigpipe(stage) {
            OnSigpipe::LosesNothing => "141) _boardrig_code=0",
            OnSigpipe::XargsReportsIt => "125 | 141) _boardrig_code=0",
            OnSigpipe::Unknown if self.shell == Shell::Sh || is_question => "141) _boardrig_code=0",
            // A job as a whole is forgiven 141.
            OnSigpipe::Unknown | OnSigpipe::LosesOutput if pipeline.is_background => "141) _boardrig_code=1",
            OnSigpipe::Unknown | OnSigpipe::LosesOutput => "",
        }
    }

    /// Has every stage write its status to one descriptor, while the pipeline's output goes around by another:
    /// `{ ( exec 9>&1; A | B >&8 ) | _boardrig_pipe 2; } 8>&1`. Without `exec`, BusyBox would close the first before
    /// the stages' traps run.
    fn collect_statuses(&mut self, pipeline: &Pipeline) -> Result<()> {
        let [statuses, output] = free_descriptors(self.script)?;
        let count = pipeline.stages.len();
        self.insert(pipeline.stages[0].start, format!(" {{ ( {};", quietly(&format!("{SAVE}; exec {statuses}>&1"))));
        for (number, stage) in pipeline.stages.iter().enumerate() {
            let mut restore = String::new();
            let outer = if number + 1 == count {
                restore = format!(">&{output}");
                exit_trap("", &format!("echo last:$_boardrig_code >&{statuses}"))
            } else {
                exit_trap(self.sigpipe_arm(pipeline, stage, false), &format!("echo :$_boardrig_code >&{statuses}"))
            };
            let inner = quietly(&format!("exec {restore} {statuses}>&- {output}>&-")) + "; ";
            self.open_stage(stage, &outer, &inner);
            self.insert(stage.end, CLOSE_STAGE);
        }
        self.insert(pipeline.stages[count - 1].end, format!(" ) | _boardrig_pipe {count}; }} {output}>&1 "));
        Ok(())
    }

    /// Two subshells: the outer one keeps its trap whatever the stage does, and `set -e` holds in the inner one as
    /// before. A stage that looks at `$?` or `$_` gets back the value from before the pipeline.
    fn open_stage(&mut self, stage: &Range<usize>, outer: &str, inner: &str) {
        let text = &self.script[stage.clone()];
        let mut restore = String::new();
        if text.contains("$_") || text.contains("${_") {
            restore += r#": "$_boardrig_word"; "#;
        }
        if text.contains("$?") || text.contains("${?") {
            restore += r#"(exit "$_boardrig_was") && : "$_boardrig_word"; "#;
        }
        self.insert(stage.start, format!(" ( {}; ( {inner}{restore}", quietly(outer)));
    }
}

/// Sets a trap that runs `report` with the shell's status in `_boardrig_code`, as the `case` arm `correct` leaves it.
fn exit_trap(correct: &str, report: &str) -> String {
    let correction =
        if correct.is_empty() { String::new() } else { format!("case $_boardrig_code in ({correct} ;; esac; ") };
    // The backslash keeps an alias off. `_boardrig_signal` writes its message to descriptor 1.
    format!(r"\trap '{{ _boardrig_code=$?; {correction}{report}; }} >&2 2>/dev/null' EXIT")
}

/// Keeps commands out of what `set -x` prints.
fn quietly(commands: &str) -> String {
    format!("{{ {commands}; }} 2>/dev/null")
}

/// Two descriptors that the script does not use. dash has none above 9.
fn free_descriptors(script: &str) -> Result<[u8; 2]> {
    let mut free = (3..=9).rev().filter(|fd| !uses_descriptor(script, *fd));
    match [free.next(), free.next()] {
        [Some(first), Some(second)] => Ok([first, second]),
        _ => Err(Error::failed("the script uses so many file descriptors that its pipes cannot be checked")
            .help("leave two of 3 to 9 unused, or set `shell: bash`")),
    }
}

fn uses_descriptor(script: &str, fd: u8) -> bool {
    script.match_indices(char::from(b'0' + fd)).any(|(at, _)| {
        script[at + 1..].starts_with(['>', '<']) || script[..at].ends_with('&') || script[..at].ends_with("/fd/")
    })
}

//! A step that runs on a board.
//!
//! The board is asked what it is first. A cached result holds only while it gives the same answers.

use super::leased_board::LeasedBoard;
use super::preflight;
use super::remote_dir::RemoteDir;
use boardrig_core::{Context, Error, Result, TaskContext, fs, locked, text};
use boardrig_exec::programs::{self, Named};
use boardrig_exec::{BoardState, Job, Limits, Variation};
use boardrig_recipe::Script;
use boardrig_store::Inputs;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The facts of a board that a build can depend on.
const FACTS: [&str; 5] = ["arch", "kernel", "libc", "model", "os"];
/// So many fit into one command line.
const MAX_WORDS: usize = 1000;

/// Why a step goes to a board.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    /// Only to learn the board's state.
    Ask,
}

/// A `Job` that can go to a board's thread.
pub struct Step {
    pub provisioning: super::Provisioning,
    purpose: Purpose,
    /// Where the board's answers go.
    state: Arc<Mutex<BoardState>>,
    id: String,
    script: Script,
    inputs: Inputs,
    secrets: BTreeMap<String, String>,
    dir: PathBuf,
    timeout: Option<Duration>,
    variation: Option<Variation>,
    programs: Option<Named>,
}

impl Step {
    /// Copies the job. The board's answers will be put into `state`.
    pub fn new(job: &Job, purpose: Purpose, provisioning: super::Provisioning, state: Arc<Mutex<BoardState>>) -> Step {
        Step {
            provisioning,
            purpose,
            state,
            id: job.id.to_owned(),
            script: job.script.clone(),
            inputs: job.inputs.clone(),
            secrets: job.secrets.clone(),
            dir: job.dir.to_owned(),
            timeout: job.timeout,
            variation: job.variation.cloned(),
            programs: job.programs.cloned(),
        }
    }

    /// Asks the board for its state and, if that is the purpose, runs the script.
    pub fn run(&self, leased: &mut LeasedBoard, ctx: &TaskContext) -> Result<()> {
        preflight::check_present(&leased.session, &leased.device, self.script.shell, ctx)?;
        *locked(&self.state) = board_state(self.programs.clone(), leased, ctx)?;
        if self.purpose == Purpose::Ask {
            return Ok(());
        }
        let job = Job {
            id: &self.id,
            script: &self.script,
            inputs: &self.inputs,
            secrets: self.secrets.clone(),
            dir: &self.dir,
            timeout: self.timeout,
            limits: Limits::default(),
            network: true,
            variation: self.variation.as_ref(),
            programs: None,
        };
        let place = RemoteDir::new(leased, &self.inputs, ctx)?;
        let ran = run_in(&place, &job, leased, ctx);
        place.clear(leased, ctx);
        ran
    }
}

/// The board's facts, the answers of its type's probes, and the digest of each program that the script names or
/// that one of those wraps.
/// A probe without an answer is there as empty text.
fn board_state(named: Option<Named>, leased: &LeasedBoard, ctx: &TaskContext) -> Result<BoardState> {
    let mut state: BoardState = leased.facts.clone();
    state.retain(|name, _| FACTS.contains(&name.as_str()));
    for (name, answer) in preflight::probe(&leased.session, &leased.device, ctx)? {
        state.insert(format!("probe {name}"), answer.unwrap_or_default());
    }
    let Some(mut named) = named else { return Ok(state) };
    while let Some(words) = named.take_new() {
        for some in words.chunks(MAX_WORDS) {
            let answer = leased.session.ask(&describe_programs(some), ctx)?;
            for program in answer.split('\0').skip(1) {
                if let [word, sum, start] = program.splitn(3, '\n').collect::<Vec<_>>()[..]
                    && let Some((sha256, _)) = sum.split_once(' ')
                    && some.iter().any(|asked| asked == word)
                {
                    state.insert(format!("program {word}"), sha256.to_owned());
                    named.add_wrapper(programs::wrapper_text(start));
                }
            }
        }
    }
    Ok(state)
}

/// A script that prints, for each word that names a program, a NUL, a line with the word, one with the program's
/// digest, and the text of a script, or the first line of a long one. The shell's built-in commands are left out.
fn describe_programs(words: &[String]) -> String {
    let words = Vec::from_iter(words.iter().map(|word| text::shell_word(word))).join(" ");
    let length = programs::MAX_WRAPPER;
    format!(
        r#"for word in {words}; do
            find_program "$word" && [ -r "$program" ] || continue
            case $word:$(type "$word" 2>&1) in */*) ;; *) continue ;; esac
            sum=$(sha256sum <"$program")
            printf '\000%s\n%s\n' "$word" "$sum"
            IFS= read -r first <"$program" || :
            case $first in '#!'*) ;; *) continue ;; esac
            set -- $(ls -lnL -- "$program")
            if [ "$5" -lt {length} ]; then cat <"$program"; else printf '%s\n' "$first"; fi
        done"#
    )
}

/// Keeps the script from writing through a link among its inputs to the board's own files. A link to a file that it
/// could write gives way to a copy, and one to such a folder is refused.
fn detach_links(place: &RemoteDir, inputs: &Inputs, leased: &LeasedBoard, ctx: &TaskContext) -> Result<()> {
    let mut links = Vec::new();
    for (name, files) in inputs {
        links.extend(files.absolute_links().map(|(path, _)| text::shell_word(&format!("{name}/{path}"))));
    }
    let folder = text::shell_word(&format!("{}/in", place.root));
    for some in links.chunks(MAX_WORDS) {
        let links = some.join(" ");
        let detach = format!(
            r#"cd {folder}
            for link in {links}; do
                [ -w "./$link" ] || continue
                if [ -f "./$link" ]; then
                    cp -L "./$link" ../detached
                    mv -f ../detached "./$link"
                elif [ -d "./$link" ] && [ ! "./$link" -ef /tmp ] && [ ! "./$link" -ef /var/tmp ]; then
                    printf '%s\n' "$link"
                fi
            done"#
        );
        if let Some(link) = leased.session.ask(&detach, ctx)?.lines().next() {
            let board = &leased.device.name;
            return Err(Error::failed(format!(
                "input {link} is a link to a folder of {board} that the script could overwrite"
            ))
            .help("remove the link, or pass the folder as a tar archive"));
        }
    }
    Ok(())
}

fn run_in(place: &RemoteDir, job: &Job, leased: &mut LeasedBoard, ctx: &TaskContext) -> Result<()> {
    let mut rendered = job.render(&place.root)?;
    // The login's own umask would decide which outputs count as private.
    rendered.script.insert_str(0, "umask 022; chmod 755 ../out; ");
    place.lay_out(leased, &rendered, ctx)?;
    if !job.inputs.is_empty() {
        place.copy_inputs(leased, ctx)?;
        detach_links(place, job.inputs, leased, ctx)?;
    }
    let mut command = place.command(rendered, job.script.shell, job.timeout);
    command.env.extend(job.secrets.clone());
    command.outputs = Some(place.out());
    ctx.status(format!("running on {}", leased.device.name));
    leased.run(&command, ctx)?;
    fetch(place, &job.out_dir(), leased, ctx)
}

/// Brings `{{ out }}` here, in place of what an earlier attempt may have brought.
pub fn fetch(place: &RemoteDir, to: &std::path::Path, leased: &LeasedBoard, ctx: &TaskContext) -> Result<()> {
    fs::remove(to).context(|| format!("cannot clear {}", to.display()))?;
    fs::create_dir(to)?;
    leased.session.fetch(&place.out(), to, ctx)
}

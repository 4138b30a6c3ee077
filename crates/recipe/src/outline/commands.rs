//! What is known of a simple command from its name: whether it asks a question, and what SIGPIPE costs it.

use super::Outline;
use boardrig_core::text::is_among;
use std::ops::Range;

/// Programs that run the command in their arguments.
const WRAPPERS: &str = "builtin busybox command env exec nice nohup stdbuf sudo taskset time timeout xargs";
/// Programs whose status is an answer about their input, beside `grep` and its kin.
const QUESTIONS: &str = "[ [[ ack ag cmp diff read rg test";
/// Programs that do nothing but print.
const PRINTERS: &str = ": [ [[ awk base64 basename bzcat cat cd column comm cut date df diff dirname dmesg du echo false \
                        file find fmt fold head hexdump join jq ldd ls lscpu md5sum nl nm objdump od paste printenv printf \
                        ps read readelf readlink realpath rev sed seq sha1sum sha256sum sha512sum shuf sleep sort stat \
                        strings tac tail test tr true uname uniq wc xxd xzcat yes zcat zstdcat";

/// A simple command: a program or a function, and its arguments.
#[derive(Debug)]
pub struct Command {
    pub range: Range<usize>,
    /// As they are written, with assignments and without redirections.
    pub words: Vec<String>,
    /// Whether it redirects output to a file.
    pub writes_file: bool,
}

/// What becomes of a stage of a pipeline whose reader leaves early, from the best case to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OnSigpipe {
    LosesNothing,
    /// Nothing is lost either, but `xargs` exits 125 when a signal ends its command.
    XargsReportsIt,
    Unknown,
    LosesOutput,
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| name.chars().all(|c| c.is_ascii_alphanumeric() || "_+[]".contains(c)))
}

fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word).trim_matches(['"', '\'', '\\'])
}

impl Command {
    /// The word that names the program, and its arguments. Assignments and wrappers such as `timeout 5` are left out.
    pub fn invocation(&self) -> &[String] {
        let mut is_wrapped = false;
        let start = self.words.iter().position(|word| {
            let is_option =
                is_wrapped && word.starts_with(|first: char| "-{".contains(first) || first.is_ascii_digit());
            let is_wrapper = is_among(base_name(word), WRAPPERS);
            is_wrapped |= is_wrapper;
            !(is_assignment(word) || is_wrapper || is_option)
        });
        &self.words[start.unwrap_or(self.words.len())..]
    }

    /// The program's name without its folder, or nothing.
    pub fn name(&self) -> &str {
        self.invocation().first().map_or("", |word| base_name(word))
    }

    fn arguments(&self) -> impl Iterator<Item = &str> {
        self.invocation().iter().skip(1).map(String::as_str)
    }

    fn has_option(&self, letter: char) -> bool {
        self.arguments().any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
    }

    fn is_grep(&self) -> bool {
        // Also `$GREP`.
        self.name().trim_end_matches('}').to_lowercase().ends_with("grep")
    }

    /// Whether it is a `trap` for the end of the shell.
    pub fn sets_exit_trap(&self) -> bool {
        self.name() == "trap" && self.arguments().any(|word| matches!(base_name(word), "EXIT" | "exit" | "0"))
    }

    pub(super) fn asks_question(&self) -> bool {
        match self.name() {
            "jq" | "yq" => self.has_option('e') || self.arguments().any(|word| word == "--exit-status"),
            "awk" | "gawk" | "mawk" | "perl" | "python" | "python3" => {
                self.arguments().any(|word| word.contains("exit"))
            }
            name => self.is_grep() || is_among(name, QUESTIONS),
        }
    }

    pub(super) fn fails_on_purpose(&self) -> bool {
        match self.name() {
            "exit" | "return" => self.arguments().next() != Some("0"),
            name => is_among(name, "false die fail fatal abort"),
        }
    }

    fn only_prints(&self) -> bool {
        match self.name() {
            "" | "tee" => true,
            "sort" | "shuf" => !self.has_option('o'),
            "sed" => !self.has_option('i'),
            "awk" => !self.arguments().any(|word| word.contains('>') || word.contains("system")),
            "find" => !self.arguments().any(|word| is_among(word, "-delete -exec -execdir -fprint -fprintf")),
            name if self.is_grep() || is_among(name, PRINTERS) => true,
            _ => self.arguments().any(|word| is_among(word, "--version --help")),
        }
    }

    fn on_sigpipe(&self) -> OnSigpipe {
        let mut files = self.arguments().filter(|word| !word.starts_with('-') && !word.starts_with("/dev/"));
        if self.name() == "tee" && (self.writes_file || files.next().is_some()) {
            OnSigpipe::LosesOutput
        } else if self.writes_file || !self.only_prints() {
            OnSigpipe::Unknown
        } else if self.words.iter().any(|word| base_name(word) == "xargs") {
            OnSigpipe::XargsReportsIt
        } else {
            OnSigpipe::LosesNothing
        }
    }
}

impl Outline {
    /// The simple commands that lie wholly in the range.
    pub fn commands_in(&self, range: &Range<usize>) -> impl Iterator<Item = &Command> {
        let Range { start, end } = *range;
        self.commands.iter().filter(move |command| start <= command.range.start && command.range.end <= end)
    }

    /// The body of the script's own function that a command calls.
    pub(super) fn body_of(&self, command: &Command) -> Option<&Range<usize>> {
        self.functions.iter().find(|(name, _)| name == command.name()).map(|(_, body)| body)
    }

    /// These ranges, and the bodies of the functions that they call, however indirectly.
    pub(super) fn with_callees(&self, mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
        let mut next = 0;
        while let Some(range) = ranges.get(next).cloned() {
            for body in self.commands_in(&range).filter_map(|command| self.body_of(command)) {
                if !ranges.contains(body) {
                    ranges.push(body.clone());
                }
            }
            next += 1;
        }
        ranges
    }

    /// The worst case among the programs that a stage runs, also through functions.
    pub fn on_sigpipe(&self, stage: &Range<usize>) -> OnSigpipe {
        let ranges = self.with_callees(vec![stage.clone()]);
        let commands = ranges.iter().flat_map(|range| self.commands_in(range));
        let programs = commands.filter(|command| self.body_of(command).is_none());
        programs.map(Command::on_sigpipe).max().unwrap_or(OnSigpipe::LosesNothing)
    }

    /// Whether the command at this offset is sure to run in the script's own process.
    pub fn is_in_main_shell(&self, at: usize) -> bool {
        let stages = self.pipelines.iter().flat_map(|pipeline| &pipeline.stages);
        let bodies = self.functions.iter().map(|(_, body)| body);
        !stages.chain(bodies).chain(&self.jobs).chain(&self.subshells).any(|range| range.contains(&at))
    }
}

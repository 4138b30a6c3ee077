//! Finds the commands, pipelines and background jobs of a shell script, for `guard` to work on.
//!
//! This is the grammar of POSIX sh with the common additions of bash and BusyBox. It builds no tree, and takes some
//! scripts that a shell refuses: the shell still has the last word.
//!
//! `words` reads quotes and expansions. `commands` and `conditions` answer `guard`'s questions about the result.

mod commands;
mod conditions;
mod words;

pub use commands::{Command, OnSigpipe};

use super::Shell;
use super::shell::{Heredoc, is_separator};
use std::ops::Range;

const MAX_DEPTH: usize = 200;
/// Reserved words that end a list of commands.
const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];

/// What a script is made of. All positions are byte offsets.
#[derive(Debug, Default)]
pub struct Outline {
    pub pipelines: Vec<Pipeline>,
    /// From the start of each job to its `&`.
    pub jobs: Vec<Range<usize>>,
    /// The simple commands, in the order of their ends.
    pub commands: Vec<Command>,
    /// Each function's name and body.
    pub functions: Vec<(String, Range<usize>)>,
    /// What stands in `( )`, `$( )`, `<( )` or backticks.
    pub subshells: Vec<Range<usize>>,
    conditions: Vec<Condition>,
    /// The start of each `while`, `until` and `for`.
    loops: Vec<usize>,
}

/// Commands joined by `|`.
#[derive(Debug)]
pub struct Pipeline {
    /// Two or more.
    pub stages: Vec<Range<usize>>,
    /// Whether it is the whole of a job.
    pub is_background: bool,
}

/// Commands whose status the script tests.
#[derive(Debug)]
struct Condition {
    range: Range<usize>,
    /// What runs if they fail, where that is written out.
    on_failure: Range<usize>,
}

/// A pipeline of any length, as one of a list.
struct Link {
    stages: Vec<Range<usize>>,
    is_negated: bool,
}

impl Link {
    fn range(&self) -> Range<usize> {
        self.stages[0].start..self.stages[self.stages.len() - 1].end
    }
}

/// The offset at which the script stopped making sense.
type Parsed<T = ()> = Result<T, usize>;

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    is_bash: bool,
    depth: usize,
    /// Those whose bodies start on the next line.
    heredocs: Vec<Heredoc>,
    outline: Outline,
}

/// Outlines a script, or gives the offset at which it stopped making sense.
pub fn outline(script: &str, shell: Shell) -> Parsed<Outline> {
    let mut parser = Parser {
        text: script.as_bytes(),
        at: 0,
        is_bash: shell == Shell::Bash,
        depth: 0,
        heredocs: Vec::new(),
        outline: Outline::default(),
    };
    parser.whole_list()?;
    Ok(parser.outline)
}

impl Parser<'_> {
    fn peek(&self) -> Option<u8> {
        self.text.get(self.at).copied()
    }

    fn sees(&self, text: &str) -> bool {
        // Nearly every try fails at the first byte.
        self.peek() == text.bytes().next() && self.text[self.at..].starts_with(text.as_bytes())
    }

    fn take(&mut self, text: &str) -> bool {
        let is_there = self.sees(text);
        if is_there {
            self.at += text.len();
        }
        is_there
    }

    fn advance(&mut self, bytes: usize) {
        self.at = (self.at + bytes).min(self.text.len());
    }

    fn sees_word(&self, word: &str) -> bool {
        self.sees(word) && self.text.get(self.at + word.len()).is_none_or(|next| is_separator(*next))
    }

    fn take_word(&mut self, word: &str) -> bool {
        self.skip_blanks();
        self.sees_word(word) && self.take(word)
    }

    fn expect(&mut self, text: &str) -> Parsed {
        if self.take(text) { Ok(()) } else { Err(self.at) }
    }

    fn skip_to(&mut self, byte: u8) {
        self.at = memchr::memchr(byte, &self.text[self.at..]).map_or(self.text.len(), |ahead| self.at + ahead);
    }

    /// Also skips a comment, up to its line break.
    fn skip_blanks(&mut self) {
        while self.take(" ") || self.take("\t") || self.take("\\\n") {}
        if self.sees("#") {
            self.skip_to(b'\n');
        }
    }

    fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.take("\n") {
            for heredoc in std::mem::take(&mut self.heredocs) {
                self.skip_body(&heredoc);
            }
            self.skip_blanks();
        }
    }

    fn skip_body(&mut self, heredoc: &Heredoc) {
        let mut is_joined = false;
        while self.peek().is_some() {
            while heredoc.strips_tabs && self.take("\t") {}
            let start = self.at;
            self.skip_to(b'\n');
            let line = &self.text[start..self.at];
            self.advance(1);
            if !is_joined && line == heredoc.delimiter.as_bytes() {
                return;
            }
            is_joined = heredoc.expands && line.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
        }
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.at);
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn whole_list(&mut self) -> Parsed {
        self.list()?;
        if self.peek().is_none() { Ok(()) } else { Err(self.at) }
    }

    /// Commands, up to whatever closes them.
    fn list(&mut self) -> Parsed {
        loop {
            self.skip_lines();
            let is_closed = self.sees(")") || self.sees(";;") || self.sees(";&");
            if self.peek().is_none() || is_closed || self.sees_closer() {
                return Ok(());
            }
            let start = self.at;
            let links = self.and_or()?;
            let is_job = self.take("&");
            if is_job {
                self.outline.jobs.push(start..self.at - 1);
            } else if !self.sees(";;") && !self.sees(";&") {
                self.take(";");
            }
            self.skip_lines();
            if !is_job && self.sees_status_read() {
                self.add_condition(links[links.len() - 1].range(), 0..0);
            }
            // A job of several pipelines is a subshell, in which each runs in the foreground.
            let is_background = is_job && links.len() == 1;
            for link in links.into_iter().filter(|link| link.stages.len() > 1) {
                self.outline.pipelines.push(Pipeline { stages: link.stages, is_background });
            }
        }
    }

    /// Pipelines joined by `&&` and `||`.
    fn and_or(&mut self) -> Parsed<Vec<Link>> {
        let mut links = vec![self.pipeline()?];
        while self.sees("&&") || self.sees("||") {
            let is_or = self.sees("||");
            self.advance(2);
            self.skip_lines();
            let next = self.pipeline()?;
            let tested = &links[links.len() - 1];
            self.add_condition(tested.range(), if is_or != tested.is_negated { next.range() } else { 0..0 });
            links.push(next);
        }
        Ok(links)
    }

    /// Whether the next command looks at `$?`, in a script that may get that far after a failure.
    fn sees_status_read(&self) -> bool {
        let command = self.text[self.at..].split(|byte| b";\n".contains(byte)).next().unwrap_or_default();
        let is_next = !self.sees(")") && !self.sees_closer();
        is_next
            && memchr::memmem::find(command, b"$?").is_some()
            && memchr::memmem::find(self.text, b"set +e").is_some()
    }

    fn add_condition(&mut self, range: Range<usize>, on_failure: Range<usize>) {
        self.outline.conditions.push(Condition { range, on_failure });
    }

    fn pipeline(&mut self) -> Parsed<Link> {
        let mut link = Link { stages: Vec::new(), is_negated: false };
        loop {
            if self.take_word("!") {
                link.is_negated = true;
            } else if !(self.is_bash && (self.take_word("time") || self.take_word("-p"))) {
                break;
            }
        }
        loop {
            let start = self.at;
            link.stages.push(start..self.nested(Self::command)?);
            if self.sees("||") || !(self.take("|&") || self.take("|")) {
                break;
            }
            self.skip_lines();
        }
        if link.is_negated {
            self.add_condition(link.range(), 0..0);
        }
        Ok(link)
    }

    /// Returns the end of the command's last word.
    fn command(&mut self) -> Parsed<usize> {
        let start = self.at;
        let is_function = self.take_word("function");
        if !is_function {
            self.skip_coproc();
            self.compound()?;
        }
        let mut end = self.at;
        let mut words = Vec::new();
        let mut writes_file = false;
        loop {
            self.skip_blanks();
            if words.len() == 1 && (is_function || self.sees("(")) {
                return self.function_body(words.remove(0));
            }
            if !self.redirection(&mut writes_file)? {
                if self.peek().is_none_or(is_separator) || words.is_empty() && end > start && self.sees_closer() {
                    break;
                }
                let word = self.word()?;
                let is_descriptor = word.parse::<u8>().is_ok() || word.starts_with('{');
                if !(is_descriptor && (self.sees("<") || self.sees(">"))) {
                    words.push(word);
                }
            }
            end = self.at;
        }
        if !words.is_empty() || writes_file {
            self.outline.commands.push(Command { range: start..end, words, writes_file });
        }
        if end > start { Ok(end) } else { Err(start) }
    }

    /// Skips `coproc`, and the name that it has before a compound command.
    fn skip_coproc(&mut self) {
        if !(self.is_bash && self.take_word("coproc")) {
            return;
        }
        self.skip_blanks();
        let unnamed = self.at;
        self.advance(self.text[self.at..].iter().take_while(|byte| !is_separator(**byte) && **byte != b'{').count());
        self.skip_blanks();
        if !self.sees("(") && !["{", "while", "until", "for", "if"].iter().any(|word| self.sees_word(word)) {
            self.at = unnamed;
        }
    }

    /// As in `{ (a) }` or `fi done`, which need no `;`.
    fn sees_closer(&self) -> bool {
        CLOSERS.iter().any(|word| self.sees_word(word))
    }

    fn function_body(&mut self, name: String) -> Parsed<usize> {
        if self.take("(") {
            self.skip_blanks();
            self.expect(")")?;
        }
        self.skip_lines();
        let start = self.at;
        let end = self.nested(Self::command)?;
        self.outline.functions.push((name, start..end));
        Ok(end)
    }

    /// A list and its `)`.
    fn subshell(&mut self) -> Parsed {
        let range = self.list_range()?;
        self.outline.subshells.push(range);
        self.expect(")")
    }

    fn list_range(&mut self) -> Parsed<Range<usize>> {
        self.skip_lines();
        let start = self.at;
        self.list()?;
        Ok(start..self.at)
    }

    /// Reads a compound command, if one starts here.
    fn compound(&mut self) -> Parsed {
        if ["while", "until", "for"].iter().any(|word| self.sees_word(word)) {
            self.outline.loops.push(self.at);
        }
        if self.is_bash && self.sees("((") {
            self.parentheses()
        } else if self.take("(") {
            self.subshell()
        } else if self.take_word("{") {
            self.list_until("}")
        } else if self.take_word("if") {
            self.branches()
        } else if self.take_word("while") || self.take_word("until") {
            let condition = self.list_range()?;
            self.add_condition(condition, 0..0);
            self.expect("do")?;
            self.list_until("done")
        } else if self.take_word("for") || self.is_bash && self.take_word("select") {
            self.for_loop()
        } else if self.take_word("case") {
            self.case()
        } else if self.take_word("[[") {
            let start = self.at - 2;
            while !self.take_word("]]") {
                self.word_or_operator()?;
            }
            let words = vec!["[[".to_owned()];
            self.outline.commands.push(Command { range: start..self.at, words, writes_file: false });
            Ok(())
        } else {
            Ok(())
        }
    }

    fn list_until(&mut self, closer: &str) -> Parsed {
        self.list()?;
        self.expect(closer)
    }

    /// What follows an `if`.
    fn branches(&mut self) -> Parsed {
        loop {
            let condition = self.list_range()?;
            self.expect("then")?;
            let then = self.list_range()?;
            let otherwise = if self.take_word("else") { self.list_range()? } else { 0..0 };
            let is_negated = self.text[condition.start..].starts_with(b"!");
            self.add_condition(condition, if is_negated { then } else { otherwise });
            if !self.take_word("elif") {
                return self.expect("fi");
            }
        }
    }

    fn for_loop(&mut self) -> Parsed {
        self.skip_blanks();
        if self.sees("((") {
            self.parentheses()?;
        } else {
            self.word()?;
        }
        self.skip_lines();
        if self.take_word("in") {
            self.skip_blanks();
            while !self.peek().is_none_or(is_separator) {
                self.word()?;
                self.skip_blanks();
            }
        }
        self.take(";");
        self.skip_lines();
        if self.is_bash && self.take_word("{") {
            return self.list_until("}");
        }
        self.expect("do")?;
        self.list_until("done")
    }

    fn case(&mut self) -> Parsed {
        self.skip_blanks();
        self.word()?;
        self.skip_lines();
        self.expect("in")?;
        loop {
            self.skip_lines();
            if self.take_word("esac") {
                return Ok(());
            }
            while !self.take(")") {
                self.word_or_operator()?;
                self.skip_blanks();
            }
            self.list()?;
            let _ = self.take(";;&") || self.take(";;") || self.take(";&");
        }
    }

    fn word_or_operator(&mut self) -> Parsed {
        match self.peek() {
            None => return Err(self.at),
            Some(byte) if is_separator(byte) => self.advance(1),
            Some(_) => _ = self.word()?,
        }
        Ok(())
    }

    /// Reads a redirection or a process substitution, if one starts here.
    fn redirection(&mut self, writes_file: &mut bool) -> Parsed<bool> {
        if self.take("<(") || self.take(">(") {
            self.nested(Self::subshell)?;
            return Ok(true);
        }
        let operators = ["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">", "&>>", "&>"];
        let Some(operator) = operators.into_iter().find(|operator| self.take(operator)) else { return Ok(false) };
        self.skip_blanks();
        if self.sees("<(") || self.sees(">(") {
            return self.redirection(writes_file);
        }
        let target = self.word()?;
        *writes_file |= operator.contains('>') && operator != ">&" && !target.starts_with("/dev/");
        if matches!(operator, "<<" | "<<-") {
            let delimiter = target.replace(['\'', '"', '\\'], "");
            self.heredocs.push(Heredoc { expands: delimiter == target, strips_tabs: operator == "<<-", delimiter });
        }
        Ok(true)
    }
}

//! Puts values into a shell script as quoted words, and refuses the places where quoting cannot hold.
//!
//! The template leaves each value between two `MARK`s. This follows just enough of the shell's grammar to know what
//! surrounds each one.

use boardrig_core::text::shell_word;

/// No recipe value holds a NUL, so it can bracket them.
pub const MARK: char = '\0';

/// A value in a place where quoting cannot keep it from being run.
#[derive(Debug, PartialEq)]
pub struct Misplaced {
    /// Where the value starts in the marked script.
    pub offset: usize,
    /// What surrounds it, for the message: "double quotes".
    pub place: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
enum Frame {
    /// The script itself, `( … )` or `$( … )`, with the number of open `case`s, whose patterns end in `)`.
    Commands {
        cases: usize,
    },
    Single,
    /// bash's `$'…'`, in which a backslash escapes.
    Escaped,
    Double,
    Backticks,
    Parameter,
    /// One level of parentheses in `$(( … ))`.
    Arithmetic,
    Comment,
    /// The lines of a here-document that the shell expands.
    Body,
}

/// A here-document whose body starts on the next line.
pub(super) struct Heredoc {
    pub delimiter: String,
    pub strips_tabs: bool,
    /// With no quoting in the delimiter, backticks and `$` keep their meaning, and a final backslash joins two lines.
    pub expands: bool,
}

struct Scanner<'a> {
    marked: &'a str,
    at: usize,
    script: String,
    frames: Vec<Frame>,
    heredocs: Vec<Heredoc>,
    /// Where the last escaped character ends, and whether a word starts there.
    escape: (usize, bool),
    /// Set from the point at which shells read the script differently. No value is safe after it.
    doubt: Option<&'static str>,
}

/// The script with each marked value as one quoted word.
pub fn quote_values(marked: &str) -> Result<String, Misplaced> {
    Scanner::scan(marked, Frame::Commands { cases: 0 }).map(|scanner| scanner.script)
}

impl<'a> Scanner<'a> {
    fn scan(marked: &'a str, outermost: Frame) -> Result<Scanner<'a>, Misplaced> {
        let mut scanner = Scanner {
            marked,
            at: 0,
            script: String::with_capacity(marked.len()),
            frames: vec![outermost],
            heredocs: Vec::new(),
            escape: (0, true),
            doubt: None,
        };
        while let Some(next) = scanner.rest().chars().next() {
            scanner.step(next)?;
        }
        Ok(scanner)
    }

    fn rest(&self) -> &'a str {
        &self.marked[self.at..]
    }

    fn frame(&self) -> Frame {
        self.frames[self.frames.len() - 1]
    }

    fn copy(&mut self, bytes: usize) {
        self.script.push_str(&self.rest()[..bytes]);
        self.at += bytes;
    }

    fn enter(&mut self, frame: Frame, bytes: usize) {
        self.frames.push(frame);
        self.copy(bytes);
    }

    fn leave(&mut self, bytes: usize) {
        if self.frames.len() > 1 {
            self.frames.pop();
        }
        self.copy(bytes);
    }

    fn refuse(&self, ahead: usize, place: &'static str) -> Result<(), Misplaced> {
        Err(Misplaced { offset: self.at + ahead, place })
    }

    fn step(&mut self, next: char) -> Result<(), Misplaced> {
        use Frame::*;
        let rest = self.rest();
        let following = rest[next.len_utf8()..].chars().next();
        let word_start = if self.escape.0 == self.at { self.escape.1 } else { self.script.ends_with(is_separator) };
        let in_double = matches!(self.frames.iter().rev().find(|frame| **frame != Parameter), Some(Double | Body));
        self.doubt = self.doubt.or(match self.frame() {
            Escaped if rest.starts_with("\\'") => Some("what some shells take for single quotes"),
            Arithmetic if next == ')' && following != Some(')') && self.closes_inner_parenthesis() => {
                Some("what some shells take for arithmetic")
            }
            _ => None,
        });
        match (self.frame(), next) {
            (_, MARK) => return self.value(),
            (Comment, '\n') => self.leave(0),
            (Single | Escaped, '\'') | (Double, '"') | (Backticks, '`') => self.leave(1),
            (Parameter, '}') | (Arithmetic, ')') => self.leave(1),
            (Comment | Single, _) => self.copy(next.len_utf8()),
            (Commands { .. }, '\\' | '$') if following == Some(MARK) => {
                return self.refuse(1, "a `\\` or `$` sequence");
            }
            (_, '\\') => {
                self.copy(1 + following.filter(|c| *c != MARK).map_or(0, char::len_utf8));
                self.escape = (self.at, word_start && following == Some('\n'));
            }
            (Escaped | Backticks, _) | (Body, '"') => self.copy(next.len_utf8()),
            (_, '`') => self.enter(Backticks, 1),
            (_, '"') => self.enter(Double, 1),
            (_, '\'') if !in_double => self.enter(Single, 1),
            (_, '$') if following == Some('$') => self.copy(2),
            (Commands { .. } | Parameter, '$') if following == Some('\'') && !in_double => self.enter(Escaped, 2),
            (_, '$') if rest.starts_with("$((") => self.enter(Arithmetic, 2),
            (_, '$') if following == Some('(') => self.enter(Commands { cases: 0 }, 2),
            (_, '$') if following == Some('{') => self.enter(Parameter, 2),
            (Arithmetic, '(') => self.enter(Arithmetic, 1),
            (Commands { .. }, '(') if following == Some('(') => self.enter(Arithmetic, 1),
            (Commands { .. }, '(') => self.enter(Commands { cases: 0 }, 1),
            (Commands { cases: 0 }, ')') => self.leave(1),
            (Commands { .. }, '#') if word_start && !self.script.ends_with(')') => self.enter(Comment, 1),
            (Commands { .. }, '<') if rest.starts_with("<<<") => self.copy(3),
            (Commands { .. }, '<') if following == Some('<') => return self.heredoc_operator(),
            (Commands { .. }, '\n') => return self.heredoc_bodies(),
            (Commands { cases }, 'c' | 'e') if word_start && self.at_command() => {
                let last = self.frames.len() - 1;
                match rest.split(is_separator).next() {
                    Some("case") => self.frames[last] = Commands { cases: cases + 1 },
                    Some("esac") => self.frames[last] = Commands { cases: cases.saturating_sub(1) },
                    _ => {}
                }
                self.copy(1);
            }
            // Only a word's first letter can matter, so the others go with it.
            _ if next.is_ascii_alphanumeric() => self.copy(rest.bytes().take_while(u8::is_ascii_alphanumeric).count()),
            _ => self.copy(next.len_utf8()),
        }
        Ok(())
    }

    /// Whether a `)` here matches the second `(` of `((`.
    fn closes_inner_parenthesis(&self) -> bool {
        matches!(self.frames[..], [.., outside, Frame::Arithmetic, Frame::Arithmetic] if outside != Frame::Arithmetic)
    }

    /// Whether a word here is the first of a command, where `case` is a keyword.
    fn at_command(&self) -> bool {
        let before = self.script.trim_end_matches([' ', '\t']);
        let word = before.rsplit(is_separator).next().unwrap_or_default();
        ["", "then", "do", "else", "if", "elif", "while", "until", "{", "!"].contains(&word)
    }

    fn value(&mut self) -> Result<(), Misplaced> {
        let value = self.rest()[1..].split(MARK).next().unwrap_or_default();
        let text = match self.frame() {
            Frame::Commands { .. } => shell_word(value),
            Frame::Comment if !value.contains('\n') => value.to_owned(),
            Frame::Arithmetic if value.parse::<i64>().is_ok() => value.to_owned(),
            Frame::Comment => return self.refuse(0, "a comment"),
            Frame::Arithmetic => return self.refuse(0, "shell arithmetic"),
            Frame::Single | Frame::Escaped => return self.refuse(0, "single quotes"),
            Frame::Double => return self.refuse(0, "double quotes"),
            Frame::Backticks => return self.refuse(0, "backticks"),
            Frame::Parameter => return self.refuse(0, "`${…}`"),
            Frame::Body => return self.refuse(0, "a here-document"),
        };
        if let Some(place) = self.doubt {
            return self.refuse(0, place);
        }
        self.script.push_str(&text);
        self.at = (self.at + value.len() + 2).min(self.marked.len());
        Ok(())
    }

    fn heredoc_operator(&mut self) -> Result<(), Misplaced> {
        let rest = self.rest();
        let strips_tabs = rest.starts_with("<<-");
        let word = rest[2 + usize::from(strips_tabs)..].trim_start_matches([' ', '\t']);
        let mut delimiter = String::new();
        let mut quote = None;
        let mut length = 0;
        for c in word.chars() {
            match (quote, c) {
                (_, MARK) => return self.refuse(rest.len() - word.len() + length, "a here-document"),
                (None, c) if is_separator(c) => break,
                (None, '\'' | '"') => quote = Some(c),
                (None, '\\') => {}
                (Some(open), c) if open == c => quote = None,
                _ => delimiter.push(c),
            }
            length += c.len_utf8();
        }
        let expands = delimiter.len() == length;
        self.heredocs.push(Heredoc { delimiter, strips_tabs, expands });
        self.copy(rest.len() - word.len() + length);
        Ok(())
    }

    fn heredoc_bodies(&mut self) -> Result<(), Misplaced> {
        self.copy(1);
        for heredoc in std::mem::take(&mut self.heredocs) {
            let start = self.at;
            let mut joined: Option<String> = None;
            let mut unsure = false;
            for line in self.rest().split_inclusive('\n') {
                if let Some(ahead) = line.find(MARK) {
                    return self.refuse(ahead, "a here-document");
                }
                self.copy(line.len());
                let line = if heredoc.strips_tabs { line.trim_start_matches('\t') } else { line };
                let line = line.trim_end_matches('\n');
                if heredoc.expands && (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
                    joined.get_or_insert_default().push_str(&line[..line.len() - 1]);
                } else if let Some(earlier) = joined.take() {
                    // A delimiter in pieces is one to bash.
                    unsure |= earlier + line == heredoc.delimiter;
                } else if line == heredoc.delimiter {
                    break;
                }
            }
            if heredoc.expands && self.frames[0] != Frame::Body {
                // dash looks for no delimiter inside a substitution.
                unsure |= Scanner::scan(&self.marked[start..self.at], Frame::Body)?.frames.len() > 1;
            }
            if unsure {
                self.doubt.get_or_insert("what some shells take for a here-document");
            }
        }
        Ok(())
    }
}

/// Whether the character, or the byte, ends a word that is not quoted.
pub(super) fn is_separator(c: impl Into<char>) -> bool {
    matches!(c.into(), ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quoted(script: &str, value: &str) -> Result<String, Misplaced> {
        quote_values(&script.replace('@', &format!("{MARK}{value}{MARK}")))
    }

    #[test]
    fn places_where_quoting_cannot_hold_are_refused() {
        for (script, place) in [
            ("echo \"a @\"", "double quotes"),
            ("echo 'a\n@'", "single quotes"),
            ("echo $'\\' @'", "single quotes"),
            ("echo `cat @`", "backticks"),
            ("echo ${x:-@}", "`${…}`"),
            ("echo $((1 + @))", "shell arithmetic"),
            ("cat <<EOF\n@\nEOF", "a here-document"),
            ("cat <<-'A B' <<C\n\tA B\n@\nC", "a here-document"),
            ("cat <<@", "a here-document"),
            ("cat <<E\na\\\nE\n@\nE", "a here-document"),
            ("cat <<E\n\\\nE\n: '\nE\n@'", "what some shells take for a here-document"),
            ("cat <<E\n`\nE\n@`\nE", "what some shells take for a here-document"),
            ("echo $'\\'' @ \\'", "what some shells take for single quotes"),
            ("echo ${x:-$'\\'} @'}", "single quotes"),
            ("echo $((a) ) @ ))", "what some shells take for arithmetic"),
            ("echo \\;#'\n@'", "single quotes"),
            ("echo a\\\n#'\n@'", "single quotes"),
            ("# @", "a comment"),
            ("echo \\@", "a `\\` or `$` sequence"),
            ("echo $@", "a `\\` or `$` sequence"),
            ("echo \"$(case x in x) echo \"@\";; esac)\"", "double quotes"),
            ("echo \"$(echo case) @\"", "double quotes"),
            ("echo a\\ #\"\n@\"", "double quotes"),
        ] {
            assert_eq!(quoted(script, "a\nb").map_err(|misplaced| misplaced.place), Err(place), "{script}");
        }
    }

    #[test]
    fn the_shell_reads_any_value_back_unchanged() {
        let scripts = [
            "printf %s @",
            "# it's a comment\nx=abc; : ${#x} $# \"it's\" '\"'; printf %s @",
            "cat >/dev/null <<'E'\nit's \"\nE\nprintf %s @",
            "cat >/dev/null <<'E' <<F\na\\\nE\nb\\\nc\\\\\nF\nprintf %s @",
            "x=\"$(printf %s. @)\"; printf %s \"${x%.}\"",
            "cat >/dev/null <<E\nit's \"$(echo \")\") `:` ${x:-'}\nE\n: \\\n# it's\nprintf %s @",
            ": $(((1 + 2) * (3))) $$'a'; printf %s @",
            ": $((1 << 2)); case a in a) printf %s @;; esac",
        ];
        let pieces = ["'", "\"", "$(echo x)", "`", "\\", "\n", " ", "*", ";", "#", "é", "~", ")", "E"];
        let mut random = fastrand::Rng::with_seed(2);
        for script in scripts.repeat(20) {
            let value: String = (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let output =
                std::process::Command::new("sh").arg("-euc").arg(quoted(script, &value).unwrap()).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), value, "{script}");
        }
    }
}

//! The words of a shell script: quotes and expansions, which may hold commands of their own.

use super::{Parsed, Parser, is_separator};

impl Parser<'_> {
    /// Returns the word as it is written.
    pub(super) fn word(&mut self) -> Parsed<String> {
        let start = self.at;
        while let Some(byte) = self.peek() {
            // An array, or one of bash's extended patterns.
            if byte == b'(' && self.at > start && b"=@?*+!".contains(&self.text[self.at - 1]) {
                self.parentheses()?;
            } else if byte.is_ascii_alphanumeric() {
                self.at += 1;
            } else if is_separator(byte) {
                break;
            } else {
                self.piece(false)?;
            }
        }
        if self.at == start { Err(start) } else { Ok(String::from_utf8_lossy(&self.text[start..self.at]).into_owned()) }
    }

    /// One character of a word, or one quotation or expansion.
    fn piece(&mut self, in_quotes: bool) -> Parsed {
        if self.peek().is_none() {
            Err(self.at)
        } else if self.take("`") {
            self.backticks()
        } else if self.take("\"") {
            self.pieces_until("\"", true)
        } else if self.take("${") {
            self.pieces_until("}", in_quotes && !self.sees_pattern_operator())
        } else if self.sees("$((") {
            self.advance(1);
            self.parentheses()
        } else if self.take("$(") {
            self.nested(Self::subshell)
        } else if !in_quotes && self.is_bash && self.take("$'") {
            self.skip_escaped_until(b'\'');
            self.expect("'")
        } else if !in_quotes && self.take("'") {
            self.skip_to(b'\'');
            self.expect("'")
        } else {
            self.advance(if self.sees("\\") || self.sees("$$") { 2 } else { 1 });
            Ok(())
        }
    }

    /// Whether an expansion goes on as `x#…` or `x%…` does. In its pattern, `'` quotes even between double quotes.
    fn sees_pattern_operator(&self) -> bool {
        let rest = &self.text[self.at..];
        let operator = rest.iter().skip(1).find(|byte| !byte.is_ascii_alphanumeric() && !b"_[@*]".contains(byte));
        operator.is_some_and(|operator| b"#%/".contains(operator))
    }

    fn pieces_until(&mut self, end: &str, in_quotes: bool) -> Parsed {
        while !self.take(end) {
            self.nested(|parser| parser.piece(in_quotes))?;
        }
        Ok(())
    }

    fn skip_escaped_until(&mut self, end: u8) {
        while let Some(byte) = self.peek().filter(|byte| *byte != end) {
            self.advance(if byte == b'\\' { 2 } else { 1 });
        }
    }

    /// From a `(` to its match, where no commands lie between them.
    pub(super) fn parentheses(&mut self) -> Parsed {
        self.expect("(")?;
        while !self.take(")") {
            if self.sees("(") {
                self.nested(Self::parentheses)?;
            } else if self.sees("#") && self.text[self.at - 1].is_ascii_whitespace() {
                self.skip_to(b'\n');
            } else {
                self.nested(|parser| parser.piece(false))?;
            }
        }
        Ok(())
    }

    fn backticks(&mut self) -> Parsed {
        let start = self.at;
        self.skip_escaped_until(b'`');
        self.outline.subshells.push(start..self.at);
        // The shell takes a level of backslashes off before it reads these commands, so they are not as written.
        if self.text[start..self.at].contains(&b'\\') {
            return self.expect("`");
        }
        let whole = self.text;
        self.text = &whole[..self.at];
        self.at = start;
        self.nested(Self::whole_list)?;
        self.text = whole;
        self.expect("`")
    }
}

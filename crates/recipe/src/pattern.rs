//! Regular expressions in recipes, and whether one can match at all.
//!
//! A failure pattern that cannot match is a check that cannot fail, so it is refused where it is written.

use boardrig_core::{Context, Result};
use regex_syntax::hir::{Class, Hir, HirKind, Look};
use schemars::JsonSchema;
use std::collections::BTreeSet;
use std::sync::OnceLock;

/// A regular expression, in which `^` and `$` match at each line.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Pattern {
    pub text: String,
    /// Compiled on first use, since the catalog holds many patterns and a run needs few.
    #[serde(skip)]
    compiled: OnceLock<Result<regex::Regex>>,
}

impl Pattern {
    /// The compiled regex. Compiling can still fail, for one that is too large.
    pub fn regex(&self) -> Result<&regex::Regex> {
        let compiled = self.compiled.get_or_init(|| {
            let regex = regex::RegexBuilder::new(&self.text).multi_line(true).build();
            regex.context(|| format!("cannot use the regex `{}`", self.text))
        });
        compiled.as_ref().map_err(Clone::clone)
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if let Some(character) = text.chars().find(|character| is_from_yaml_escape(*character)) {
            return Err(format!(
                "the regex holds the control character U+{:04X}, which YAML makes of an escape such as `\\b` in double \
                 quotes; put the regex in single quotes",
                u32::from(character)
            ));
        }
        match regex_syntax::ast::parse::Parser::new().parse(&text) {
            Ok(_) => Ok(Pattern { text, compiled: OnceLock::new() }),
            Err(error) => {
                Err(format!("invalid regex: {}; put `\\` before a symbol that stands for itself", error.kind()))
            }
        }
    }
}

/// `\t`, `\n` and `\r` mean the same to YAML and to a regex, so they are not among these.
fn is_from_yaml_escape(character: char) -> bool {
    match character {
        '\t' | '\n' | '\r' => false,
        '\u{2028}' | '\u{2029}' => true,
        _ => character.is_control(),
    }
}

/// Whether each of the regex's alternatives matches some output of a tool, from which control characters other than
/// tabs and newlines have been removed.
pub(super) fn can_match_output(regex: &Hir) -> bool {
    if let HirKind::Alternation(alternatives) = regex.kind() {
        return alternatives.iter().all(can_match_output);
    }
    let anywhere = NEIGHBOURS.iter().flat_map(|before| NEIGHBOURS.map(|after| (*before, after))).collect();
    !advance(regex, anywhere).is_empty()
}

/// What lies on one side of a position in the output. Anchors and word boundaries depend on nothing else.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Neighbour {
    Nothing,
    Newline,
    Word,
    Other,
}

const NEIGHBOURS: [Neighbour; 4] = [Neighbour::Nothing, Neighbour::Newline, Neighbour::Word, Neighbour::Other];

/// The kinds of position that a match can have reached, each as what lies before and after it.
type Positions = BTreeSet<(Neighbour, Neighbour)>;

/// `None` for a character that a parser never sees.
fn neighbour(character: char) -> Option<Neighbour> {
    match character {
        '\n' => Some(Neighbour::Newline),
        '\t' => Some(Neighbour::Other),
        _ if character.is_control() => None,
        _ if regex_syntax::is_word_character(character) => Some(Neighbour::Word),
        _ => Some(Neighbour::Other),
    }
}

/// Where a match can be after this part of the regex.
fn advance(part: &Hir, mut positions: Positions) -> Positions {
    match part.kind() {
        HirKind::Empty => positions,
        HirKind::Literal(literal) => {
            for character in String::from_utf8_lossy(&literal.0).chars() {
                positions = step_over(neighbour(character), &positions);
            }
            positions
        }
        HirKind::Class(class) => step_over(neighbours_in(class), &positions),
        HirKind::Look(look) => {
            positions.retain(|(before, after)| holds(*look, *before, *after));
            positions
        }
        HirKind::Capture(capture) => advance(&capture.sub, positions),
        HirKind::Concat(parts) => parts.iter().fold(positions, |positions, part| advance(part, positions)),
        HirKind::Alternation(parts) => parts.iter().flat_map(|part| advance(part, positions.clone())).collect(),
        HirKind::Repetition(repetition) => {
            // Further rounds are not followed. That keeps nested repetitions cheap, and errs towards "can match".
            let mut reached = advance(&repetition.sub, positions.clone());
            if !reached.is_empty() && repetition.max != Some(1) {
                reached.extend(step_over_any());
            }
            if repetition.min == 0 {
                reached.extend(positions);
            }
            reached
        }
    }
}

fn step_over(characters: impl IntoIterator<Item = Neighbour>, positions: &Positions) -> Positions {
    let fitting = characters.into_iter().filter(|character| positions.iter().any(|(_, after)| after == character));
    fitting.flat_map(|character| NEIGHBOURS.map(|after| (character, after))).collect()
}

/// Every position that has a character before it.
fn step_over_any() -> impl Iterator<Item = (Neighbour, Neighbour)> {
    NEIGHBOURS[1..].iter().flat_map(|before| NEIGHBOURS.map(|after| (*before, after)))
}

fn neighbours_in(class: &Class) -> BTreeSet<Neighbour> {
    /// Any longer range holds both letters and symbols, or is taken to.
    const LONG_RANGE: usize = 256;
    let ranges: Vec<_> = match class {
        Class::Unicode(class) => class.iter().map(|range| range.start()..=range.end()).collect(),
        Class::Bytes(class) => class.iter().map(|range| char::from(range.start())..=char::from(range.end())).collect(),
    };
    let mut found = BTreeSet::new();
    for mut range in ranges {
        found.extend(range.by_ref().take(LONG_RANGE).filter_map(neighbour));
        if range.next().is_some() {
            found.extend([Neighbour::Word, Neighbour::Other]);
        }
        // Ranges are in order, so a newline has been seen by now.
        if found.contains(&Neighbour::Word) && found.contains(&Neighbour::Other) {
            break;
        }
    }
    found
}

fn holds(look: Look, before: Neighbour, after: Neighbour) -> bool {
    let word_before = before == Neighbour::Word;
    let word_after = after == Neighbour::Word;
    match look {
        Look::Start => before == Neighbour::Nothing,
        Look::End => after == Neighbour::Nothing,
        Look::StartLF | Look::StartCRLF => matches!(before, Neighbour::Nothing | Neighbour::Newline),
        Look::EndLF | Look::EndCRLF => matches!(after, Neighbour::Nothing | Neighbour::Newline),
        Look::WordUnicode => word_before != word_after,
        Look::WordUnicodeNegate => word_before == word_after,
        Look::WordStartUnicode => !word_before && word_after,
        Look::WordEndUnicode => word_before && !word_after,
        // ASCII and half boundaries are rare, and are taken to hold.
        _ => true,
    }
}

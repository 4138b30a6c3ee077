//! Numbers in a tool's output: reading one, and noticing where a regex took only a part of one or passed one over.
//!
//! A regex such as `([0-9.]+) ms` finds 5 in `12,5 ms` and nothing in `NaN ms`, and either gives a wrong result with no
//! error. `is_cut` and `misread_time` check the text around a match, and `lookalike` finds the lines that were skipped.

use super::units;
use regex::{Captures, Match, Regex, regex};
use regex_syntax::ast::{self, Ast};
use std::sync::LazyLock;

/// How far from a captured number its other parts are looked for, in bytes.
const CONTEXT_BYTES: usize = 32;

/// A finite decimal number, or a hexadecimal one after `0x`. With `thousands`, commas may group its digits.
pub fn read(text: &str, thousands: bool) -> Option<f64> {
    let grouped = regex!(r"^[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?$");
    let text = text.trim();
    let value = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()? as f64,
        None if thousands && grouped.is_match(text) => text.replace(',', "").parse().ok()?,
        None => text.parse().ok()?,
    };
    value.is_finite().then_some(value)
}

/// Whether a group of this match holds only a part of the number that the tool printed.
pub fn is_cut(regex: &Regex, output: &str, groups: &Captures, group: Match) -> bool {
    let start = group.end() - group.as_str().trim_start().len();
    let end = start + group.as_str().trim().len();
    let number = &output[start..end];
    let (before, after) = context(output, start, end);
    let link_before = link_before(before, number).map(|(at, link)| (start - before.len() + at, link));
    let link_after = link_after(number, after).map(|link| (end, link));
    link_before.into_iter().chain(link_after).any(|(at, link)| {
        let is_captured = groups.iter().skip(1).flatten().any(|other| other.range().contains(&at));
        !is_captured && (link.is_ascii_digit() || !is_required_by(regex, output, groups.get_match(), at, link))
    })
}

/// How the text around a time shows that it is not simply this number in this unit, if it does: it follows a larger part,
/// as in `2s 232ms` and `2:12.02`; a smaller part follows it; or the tool prints another unit behind it.
pub fn misread_time(output: &str, whole: Match, group: Match, unit: &str) -> Option<String> {
    let larger_part = regex!(r"(?:^|[\s=(\[]|[^0-9]:)0*[1-9][0-9]*(?:(?:h|min|m|ms|s) ?|:)$");
    let smaller_part =
        regex!(r"^(?::[0-5][0-9]|h ?[0-9.]+m|(?:(?:min|m) ?[0-9.]+s|s ?[0-9.]+ms|ms ?[0-9.]+[uµ]s)(?-u:\b))");
    let (before, after) = context(output, group.start(), group.end());
    // A regex that spells out what stands before its number knows what that is.
    let is_open_before = whole.start() == group.start();
    let is_second_part = is_open_before && larger_part.find(before).is_some_and(|part| is_larger(part.as_str(), unit));
    if is_second_part || smaller_part.is_match(after) && whole.end() <= group.end() + 3 {
        return Some("is only one part of a time".to_owned());
    }
    let printed = regex!(r"^ ?([a-zµμ]+)(?:$|[^A-Za-z0-9_=:/])").captures(after)?.get(1)?.as_str();
    let factor = units::convert(1.0, printed, unit)?;
    if factor == 1.0 { None } else { Some(format!("is read in {unit}, and printed in {printed}")) }
}

/// The text just before `start`, and that just after `end`.
fn context(output: &str, start: usize, end: usize) -> (&str, &str) {
    let before = &output[output.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES))..start];
    (before, &output[end..output.ceil_char_boundary(end + CONTEXT_BYTES)])
}

/// Whether the end of a text such as `2s ` is a larger unit than this one. A list such as `3ms 4ms` has none.
fn is_larger(part: &str, unit: &str) -> bool {
    let suffix = part.trim_end().rsplit(|c: char| c.is_ascii_digit()).next().unwrap_or_default();
    units::convert(1.0, suffix, unit).is_none_or(|factor| factor > 1.0)
}

/// The character that joins the number to a sign or to digits before it, with its position in `before`.
fn link_before(before: &str, number: &str) -> Option<(usize, char)> {
    let link = regex!(
        r"(?x)
          (?: [0-9] [.,eE]?                   # 12.5, 12,5 and 1e5
            | [0-9] [eE] [-+]                 # 1e-5
            | (?:^|[^A-Za-z0-9_.]) \.         # .5
            | (?:^|[^A-Za-z_-]) [-−–]         # -5, but not a hyphen after a word, or a rule of dashes
            | (?-u:\b) 0 [xX]                 # 0x10
            | (?-u:\b) 0* [1-9] [0-9]* [hm]   # 1m23s
          ) $"
    );
    let thousands =
        regex!(r"(?:^|[\s=(\[]|[^0-9]:)-?[1-9][0-9]{0,2}(?:[ '’_\u{a0}\u{202f}][0-9]{3})*[ '’_\u{a0}\u{202f}]$");
    let leading_digits = number.bytes().take_while(u8::is_ascii_digit).count();
    let is_signed = number.starts_with(['-', '+']);
    let is_linked = if is_signed {
        // The sign of an exponent.
        matches!(before.as_bytes(), [.., b'0'..=b'9', b'e' | b'E'])
    } else {
        link.is_match(before) || leading_digits == 3 && thousands.is_match(before)
    };
    if is_linked { before.char_indices().next_back() } else { None }
}

/// The character that joins the number to digits or a multiplier after it.
fn link_after(number: &str, after: &str) -> Option<char> {
    let link = regex!(r"^(?:[.,]?[0-9]|\.?[eE][-+]?[0-9]|k(?-u:\b))");
    let thousands = regex!(r"^[ '’_\u{a0}\u{202f}][0-9]{3}(?:[^0-9]|$)");
    let digits = number.trim_start_matches(['-', '+']);
    let may_lead_groups = digits.len() <= 3 && !digits.starts_with('0') && !digits.contains('.');
    let is_hexadecimal = number == "0"
        && matches!(after.as_bytes(), [b'x' | b'X', digit, ..] if digit.is_ascii_hexdigit())
        || number.starts_with("0x") && after.starts_with(|next: char| next.is_ascii_hexdigit());
    let is_linked = link.is_match(after) || is_hexadecimal || may_lead_groups && thousands.is_match(after);
    if is_linked { after.chars().next() } else { None }
}

/// Whether the regex asks for this character, as `,([0-9]+)` does for its comma, rather than letting `.*` swallow it or
/// not reaching it. Its author then knows that the character separates two things.
fn is_required_by(regex: &Regex, output: &str, whole: Match, at: usize, character: char) -> bool {
    if !whole.range().contains(&at) {
        return false;
    }
    // One character on each side of the match keeps anchors and word boundaries as they were.
    let start = output.floor_char_boundary(whole.start().saturating_sub(1));
    let end = output.ceil_char_boundary(whole.end() + 1);
    let stand_in = "\u{1}".repeat(character.len_utf8());
    let changed = [&output[start..at], &stand_in, &output[at + character.len_utf8()..end]].concat();
    let same_place = whole.start() - start..whole.end() - start;
    regex.find_at(&changed, same_place.start).is_none_or(|found| found.range() != same_place)
}

/// The regex with its first group changed to match the numbers that a group such as `([0-9.]+)` cannot: `NaN`, `-1`,
/// `12,5`, `1 234` and `1e3`, and `1.5` if the group takes only digits. `None` if the output has no such number.
pub fn lookalike(original: &Regex, output: &str) -> Option<Regex> {
    const UNUSUAL: &str = concat!(
        r"[-+]?(?i-u:\b(?:nan|inf(?:inity)?))",
        r"|(?-u:\B)[-−][0-9.]*[0-9](?:[eE][-+]?[0-9]+)?",
        r"|[0-9][0-9.]*(?:,[0-9][0-9.,]*|[eE][-+]?[0-9]+|(?:['’_\u{a0}\u{202f}][0-9]{3})+(?:\.[0-9]+)?)",
        r"|(?-u:\b)[1-9][0-9]{0,2}(?:\x20[0-9]{3})+(?:\.[0-9]+)?",
    );
    static ANY_UNUSUAL: LazyLock<Regex> = LazyLock::new(|| Regex::new(UNUSUAL).expect("a valid regex"));
    let fraction = regex!(r"[0-9]*\.[0-9]+");
    let pattern = original.as_str();
    let group = ast::visit(&ast::parse::Parser::new().parse(pattern).ok()?, FirstGroup).err()?;
    let before = &pattern[..group.start.offset];
    let inside = &pattern[group.start.offset..group.end.offset];
    let after = &pattern[group.end.offset..];
    let takes_only_digits = !inside.contains('.') && (inside.ends_with(r"\d+)") || inside.ends_with("[0-9]+)"));
    let numbers = if takes_only_digits && fraction.is_match(output) {
        format!("{UNUSUAL}|{fraction}")
    } else if ANY_UNUSUAL.is_match(output) {
        UNUSUAL.to_owned()
    } else {
        return None;
    };
    let boundary = if after.is_empty() { r"\b" } else { "" };
    regex::RegexBuilder::new(&format!("{before}(?:{numbers}){boundary}{after}")).multi_line(true).build().ok()
}

/// Finds a regex's first group.
struct FirstGroup;

impl ast::Visitor for FirstGroup {
    type Output = ();
    /// Returned as an error, which ends the walk.
    type Err = ast::Span;

    fn finish(self) -> Result<(), ast::Span> {
        Ok(())
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), ast::Span> {
        match node {
            Ast::Group(group) if group.is_capturing() => Err(group.span),
            _ => Ok(()),
        }
    }
}

//! One published figure: its number in either convention for decimals, and its unit.

use super::columns::holds_numbers;
use super::table::Table;
use crate::Metric;
use crate::metrics::definitions::{self, LATENCY, Role};
use boardrig_core::{Error, Result, units};

/// The metric under the name and in the unit that boardrig's own results use.
pub fn read(name: &str, written: &str, stated: Option<&str>, decimal: Option<char>) -> Result<(String, Metric)> {
    let (digits, suffix) = split_unit(written);
    let value = number(digits, decimal)?;
    if let (Some(suffix), Some(stated)) = (suffix, stated)
        && units::convert(1.0, suffix, stated) != Some(1.0)
    {
        return Err(Error::usage(format!("`{written}` disagrees with the row's unit, `{stated}`")).help("correct one"));
    }
    let unit = suffix.or(stated).or(units::of_name(name));
    let stem = name.strip_suffix("_pct").unwrap_or(name);
    if let Some(score) = definitions::find(stem).filter(|known| known.role.is_accuracy()) {
        let value = if unit == Some("%") { value / 100.0 } else { value };
        if !(0.0..=1.0).contains(&value) || unit.is_some_and(|unit| unit != "%") {
            return Err(Error::usage(format!("{stem} `{written}` is not a share")).help("write 0.698 or 69.8%"));
        }
        return Ok(score.entry(Metric { value, n: 1, ..Metric::default() }));
    }
    let timing = definitions::is_latency(name);
    let name = if timing { LATENCY.name } else { name };
    let wanted = units::of_name(name).or(unit);
    let converted = match (unit, wanted) {
        (Some(unit), Some(wanted)) => units::convert(value, unit, wanted),
        (None, Some(_)) => None,
        (_, None) => Some(value),
    };
    let value = converted.filter(|value| value.is_finite() && (!timing || *value > 0.0)).ok_or_else(|| {
        Error::usage(format!("`{written}` is not a {name} with a known unit"))
            .help("put the unit in the column's title, like `latency_ms`, or in a `unit` column")
    })?;
    if value < 0.0 && wanted.is_some_and(|unit| !matches!(unit, "°C" | "%")) {
        let help = "leave a field that has no figure empty";
        return Err(Error::usage(format!("{name} cannot be `{written}`")).help(help));
    }
    // Nothing is known of how a publication took its other figures, so they get no direction.
    let speed = definitions::find(name).filter(|known| matches!(known.role, Role::Latency | Role::Rate));
    let better = speed.and_then(|known| known.better);
    let unit = wanted.map(str::to_owned);
    Ok((name.to_owned(), Metric { value, n: 1, unit, better, role: Role::of(name), ..Metric::default() }))
}

/// A field's number, and the unit that follows it.
pub fn split_unit(written: &str) -> (&str, Option<&str>) {
    match written.trim_end_matches(|c: char| c.is_alphabetic() || c == '%' || c.is_whitespace()) {
        // Such as `#N/A`, which has no number to end.
        digits if !digits.contains(|c: char| c.is_ascii_digit()) => (written, None),
        digits => (digits, Some(written[digits.len()..].trim()).filter(|unit| !unit.is_empty())),
    }
}

/// The number, if it is one where `mark` is the decimal mark and any other mark or a space groups thousands.
pub fn number_in(written: &str, mark: char) -> Option<f64> {
    let (whole, fraction) = written.split_once(mark).unwrap_or((written, ""));
    let groups: Vec<&str> = whole.split(|c: char| ".,'’".contains(c) || c.is_whitespace()).collect();
    let first = groups[0].trim_start_matches(['-', '+']);
    let may_lead = (1..=3).contains(&first.len()) && !first.starts_with('0');
    if groups.len() > 1 && !(may_lead && groups[1..].iter().all(|group| group.len() == 3)) {
        return None;
    }
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{}{point}{fraction}", groups.concat()).parse().ok().filter(|value: &f64| value.is_finite())
}

/// The mark that the file's figures show, or else the one that goes with its separator. None, if they show both.
pub fn decimal_mark(table: &Table) -> Option<char> {
    let fields = table.rows.iter().flat_map(|row| &row.fields).filter(|(column, _)| holds_numbers(column));
    let mut shown = fields.filter_map(|(_, field)| only_mark(split_unit(field).0));
    match shown.next() {
        Some(first) => shown.all(|mark| mark == first).then_some(first),
        None => Some(if table.separator == b';' { ',' } else { '.' }),
    }
}

/// The decimal mark with which this is a number, if there is just one.
fn only_mark(written: &str) -> Option<char> {
    number_in(written, '.').map(|_| '.').xor(number_in(written, ',').map(|_| ','))
}

/// `1,250` and `1.250` are read only as decimals, and only where that is the file's decimal mark.
pub fn number(written: &str, decimal: Option<char>) -> Result<f64> {
    let [with_point, with_comma] = ['.', ','].map(|mark| number_in(written, mark));
    if with_point.zip(with_comma).is_none_or(|(a, b)| a == b) {
        let help = "write one plain number, or leave the field empty";
        return with_point
            .or(with_comma)
            .ok_or_else(|| Error::usage(format!("`{written}` is not a number")).help(help));
    }
    decimal.filter(|mark| written.contains(*mark)).and_then(|mark| number_in(written, mark)).ok_or_else(|| {
        let fraction = written.replace(['.', ','], &decimal.unwrap_or('.').to_string());
        Error::usage(format!("`{written}` could be read in two ways"))
            .help(format!("write {} or {fraction}0", written.replace(['.', ','], "")))
    })
}

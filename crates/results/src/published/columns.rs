//! What a column's title says: the name that boardrig has for it, and whether it holds figures, an axis or a remark.

use super::figure::{number_in, split_unit};
use super::table::Table;
use crate::metrics::definitions::{MAP, MAP50, TOP1, TOP5, is_metric};
use boardrig_core::text::is_among;
use boardrig_core::{Error, Result, text, units};

/// Columns that hold remarks, in the order of preference.
pub const NOTES: [&str; 6] = ["note", "notes", "remark", "remarks", "comment", "comments"];
/// Columns that describe a figure, and so are neither an axis nor a metric.
const DESCRIBING: [&str; 9] =
    ["benchmark", "metric", "value", "unit", "scope", "statistic", "dataset", "source", "price"];
/// Columns of boardrig's own CSV export that say nothing of a publication.
const IGNORED: &str = "run started id board_type status flags low high n verdict baseline causes error";
/// Words that make a title a figure's.
const FIGURE_WORDS: &str = "latency time speed throughput fps qps ips power energy accuracy acc top1 top5 map map50 ap \
                            recall f1 miou iou wer psnr score ms us ns";
/// The last words of titles whose values tell cells apart, even where they look like figures: `SDK version` 2.10.
const AXIS_WORDS: &str = "board model backend precision variant version ver release sdk runtime driver firmware \
                          toolchain compiler os kernel jetpack opset mode limit threshold width scale alpha multiplier \
                          input size resolution date";
/// Ends the name of a column whose title says that it is an axis.
pub const AXIS_MARK: &str = "_axis";

/// A title's words in lower case, with `pct` for `%`.
pub fn words(title: &str) -> Vec<String> {
    let title = title.to_lowercase().replace('%', " pct");
    title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Whether a title is that of the `board` column.
pub fn is_board(title: &str) -> bool {
    title.trim_matches(|c: char| !c.is_alphanumeric()).eq_ignore_ascii_case("board")
}

/// `Latency (ms)` is `latency_ms`, `Images/s` is `images_per_s`, and `Top-1 acc (%)` is `top1_pct`.
pub fn name(title: &str) -> String {
    let mut words = words(title);
    if let Some(score) = score(&words) {
        return score;
    }
    let figure_words = words.iter().take_while(|word| is_among(word, FIGURE_WORDS)).count();
    if matches!(&words[figure_words..], [last] if is_among(last, "unit units")) {
        return "unit".to_owned();
    }
    if let [.., before, last] = &words[..] {
        let is_after_slash = title.rsplit_once('/').is_some_and(|(_, rest)| self::words(rest) == [last.as_str()]);
        // `Latency/s` and `Power/W` give a unit, and `FPS/W` a ratio.
        let is_quantity = is_among(before, "latency time power energy");
        if before == "in" && units::spelling(last).is_some() {
            words.remove(words.len() - 2);
        } else if is_after_slash && !is_quantity && last != "ms" && units::spelling(&format!("/{last}")).is_some() {
            words.insert(words.len() - 1, "per".to_owned());
        }
    }
    words.join("_")
}

/// The score that a title names, in any of the ways that model zoos write it.
fn score(words: &[String]) -> Option<String> {
    let telling = words.iter().filter(|word| !is_among(word, "accuracy acc val box pct in"));
    let mut spelled: String = telling.map(String::as_str).collect();
    if words.iter().any(|word| is_among(word, "accuracy acc")) && matches!(spelled.as_str(), "1" | "5") {
        spelled.insert_str(0, "top");
    }
    let score = match spelled.replace("mapval", "map").as_str() {
        "top1" | "acc1" => TOP1.name,
        "top5" | "acc5" => TOP5.name,
        "map" | "map5095" | "map05095" | "map050095" | "map595" | "ap5095" => MAP.name,
        "map50" | "map05" | "map050" | "map5" | "ap50" => MAP50.name,
        _ => return None,
    };
    let in_percent = words.iter().any(|word| word == "pct");
    Some(if in_percent { format!("{score}_pct") } else { score.to_owned() })
}

/// Whether a column's fields are read as numbers.
pub fn holds_numbers(column: &str) -> bool {
    is_metric(column) || matches!(column, "value" | "price")
}

/// The name of the axis that a column gives, if it gives one.
pub fn axis(column: &str) -> Option<&str> {
    let describes = DESCRIBING.contains(&column) || NOTES.contains(&column) || is_among(column, IGNORED);
    if describes || is_metric(column) {
        return None;
    }
    Some(column.strip_suffix(AXIS_MARK).unwrap_or(column))
}

/// A field as the value of an axis. pandas saves 4 threads as `4.0`, but a version 4.0 is left as it is.
pub fn axis_value(column: &str, field: &str) -> String {
    match field.strip_suffix(".0") {
        Some(whole) if whole.parse::<u64>().is_ok() && !is_named_as_axis(column) => whole.to_owned(),
        _ => field.split_whitespace().collect::<Vec<_>>().join(" "),
    }
}

fn is_named_as_axis(column: &str) -> bool {
    column.ends_with(AXIS_MARK) || is_among(column.rsplit('_').next().unwrap_or_default(), AXIS_WORDS)
}

/// Refuses columns that would become axes although they seem to hold figures.
pub fn check_axes(name: &str, table: &Table) -> Result<()> {
    let mut doubtful = Vec::new();
    let mut first_line = None;
    // A table with a `value` column has its figures there.
    let has_value_column = table.titles.contains_key("value");
    for (column, title) in &table.titles {
        if axis(column).is_none() || is_named_as_axis(column) {
            continue;
        }
        let is_named_like_a_figure = column.split('_').any(|word| is_among(word, FIGURE_WORDS));
        let suspect = table.rows.iter().find_map(|row| {
            let field = row.fields.get(column)?;
            let is_suspect = if is_named_like_a_figure {
                field.trim_start_matches(['~', '<', '>', '≈']).starts_with(|first: char| first.is_ascii_digit())
            } else {
                !has_value_column && looks_measured(&axis_value(column, field))
            };
            is_suspect.then_some((row.line, field))
        });
        if let Some((line, field)) = suspect {
            doubtful.push(format!("`{title}` ({field})"));
            first_line.get_or_insert(line);
        }
    }
    let Some(line) = first_line else { return Ok(()) };
    let message = format!("{name}, line {line}: no metric is known for the figures under {}", text::list(doubtful));
    Err(Error::usage(message).help(
        "end the title with its unit, like `Latency (ms)`, or name a score, like `top1` or `map`; \
         end it with `(axis)` if it tells rows apart; or remove the column",
    ))
}

/// A fraction, or a number with a unit such as `%` or `ms`. Settings are mostly words and whole numbers.
fn looks_measured(field: &str) -> bool {
    let (digits, unit) = split_unit(field);
    if number_in(digits, '.').or(number_in(digits, ',')).is_none() {
        return false;
    }
    match unit {
        Some(unit) => matches!(units::quantity(unit), Some("time" | "share" | "rate" | "power" | "energy")),
        None => digits.contains(['.', ',']),
    }
}

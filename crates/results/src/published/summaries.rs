//! Finds the rows of a table that sum up other rows: totals, averages, and a spreadsheet's subtotals.

use super::columns::{self, AXIS_MARK};
use super::table::Row;
use boardrig_core::text::is_among;
use boardrig_core::{Error, Result};

/// What a table calls such a row.
const SUMMARIES: &str = "total totals subtotal subtotals sum average avg mean median geomean overall \
                         gesamt gesamtergebnis gesamtsumme gesamtmittelwert ergebnis teilergebnis summe zwischensumme \
                         mittelwert durchschnitt moyenne somme totaux totale totali subtotale promedio suma soma média \
                         totaal eindtotaal subtotaal gemiddelde summa totalsumma razem średnia celkem toplam итог итого \
                         всего среднее 合计 总计 小计 汇总 平均 平均值 合計 総計 總計 小計 集計 합계 총합계 소계 요약 평균";
/// These are also parts of names and settings, as in `Orange Pi 5 Max`.
const EXTREMES: &str = "min max";
/// Words that may stand beside those, as in `Grand total` and `Mean of all boards`.
const FILLERS: &str = "grand sub geometric geo of all the boards models rows general général générale generale geral \
                       complessivo sous genel końcowa общий";

/// Takes those rows out, and returns their lines. A row that may or may not be one is refused.
pub fn remove(name: &str, rows: &mut Vec<Row>) -> Result<Vec<usize>> {
    let mut lines = Vec::new();
    for row in rows.iter() {
        if is_summary(row, rows).map_err(|error| error.during(format!("{name}, line {}", row.line)))? {
            lines.push(row.line);
        }
    }
    rows.retain(|row| lines.binary_search(&row.line).is_err());
    Ok(lines)
}

fn is_summary(row: &Row, rows: &[Row]) -> Result<bool> {
    let first = row.fields.get("board").or(row.fields.values().next());
    if first.is_some_and(|label| is_only_summary(&telling_words(label), true)) {
        return Ok(true);
    }
    for (column, label) in &row.fields {
        if columns::axis(column).is_none() || column.ends_with(AXIS_MARK) {
            continue;
        }
        let words = telling_words(label);
        if !words.iter().any(|word| is_among(word, SUMMARIES) || is_among(word, EXTREMES)) {
            continue;
        }
        let group = rows.iter().find(|other| other.fields.get(column).is_some_and(|name| is_subtotal_of(label, name)));
        let ends_in_summary = words.last().is_some_and(|word| is_among(word, SUMMARIES));
        let has_empty_axis = group.is_some_and(|member| lacks_an_axis_of(row, member));
        let is_like_subtotal = group.is_some() && words.iter().any(|word| is_among(word, SUMMARIES));
        if is_like_subtotal && has_empty_axis {
            return Ok(true);
        }
        let is_doubtful = has_empty_axis || is_like_subtotal || is_only_summary(&words, column == "model");
        if is_doubtful || column == "board" && ends_in_summary {
            let help = match column.as_str() {
                "board" | "model" => format!("remove the row, or give the {column} another name"),
                _ => "remove the row, or end the column's title with `(axis)`".to_owned(),
            };
            return Err(Error::usage(format!("`{label}` could be a {column}, or a summary of other rows")).help(help));
        }
    }
    Ok(false)
}

fn telling_words(label: &str) -> Vec<String> {
    let mut words = columns::words(label.split('(').next().unwrap_or_default());
    words.retain(|word| word.parse::<u32>().is_err() && !is_among(word, FILLERS));
    words
}

fn is_only_summary(words: &[String], counts_extremes: bool) -> bool {
    !words.is_empty()
        && words.iter().all(|word| is_among(word, SUMMARIES) || counts_extremes && is_among(word, EXTREMES))
}

/// Whether a label is another row's with a word such as `Total` before or behind it.
fn is_subtotal_of(label: &str, name: &str) -> bool {
    let rest = label.strip_prefix(name).or(label.strip_suffix(name));
    rest.is_some_and(|rest| is_only_summary(&telling_words(&rest.replace('(', " ")), true))
}

/// A subtotal leaves empty what tells its rows apart.
fn lacks_an_axis_of(row: &Row, member: &Row) -> bool {
    member.fields.keys().any(|column| columns::axis(column).is_some() && !row.fields.contains_key(column))
}

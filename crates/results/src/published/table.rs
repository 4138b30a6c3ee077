//! The one reader of separated text: CSV, TSV and Markdown tables, as people type them and spreadsheets save them.
//!
//! The csv crate splits the text. This file finds the separator and the header, gives each row its line, and refuses
//! what that crate would accept with a wrong result: a quote left open, and a decimal comma that splits a number.

use super::columns;
use boardrig_core::{Error, Result};
use indexmap::IndexMap;
use regex::Regex;

/// The rows under a file's header.
pub struct Table {
    /// The separator with which the header was found.
    pub separator: u8,
    /// Each column's name, with its title as written.
    pub titles: IndexMap<String, String>,
    pub rows: Vec<Row>,
}

/// A row that has at least one field.
pub struct Row {
    /// Where it starts in the file, counted from 1.
    pub line: usize,
    /// The fields that are not empty, by their columns' names.
    pub fields: IndexMap<String, String>,
}

/// A row before its fields have names.
struct Record<'a> {
    line: usize,
    /// As it stands in the file.
    text: &'a str,
    fields: csv::StringRecord,
}

/// Reads the text of the file called `name`.
///
/// The header is the first line that has, with any separator, a `board` column and a column of figures. Failing that,
/// it is the first with a `board` column and any other.
pub fn read(name: &str, content: &str) -> Result<Table> {
    let content = content.replace("\r\n", "\n").replace('\r', "\n");
    for needs_figures in [true, false] {
        for separator in *b",;\t|" {
            let content = without_space_before_quotes(&content, separator);
            let mut records = records(&content, separator);
            if let Some(header) = records.find(|record| is_header(record, needs_figures)) {
                return table(name, separator, &header, records);
            }
        }
    }
    Err(Error::usage(format!("{name} has no header with a `board` column"))
        .help("start the table with a line such as `board,model,latency_ms,source`"))
}

/// In `a, "b, c"` the quotes are meant to hold one field, but CSV honours them only right behind the separator.
fn without_space_before_quotes(content: &str, separator: u8) -> String {
    let pattern = format!(r#"(?m)(^|\x{separator:02x}) *("(?:[^"]|"")*")"#);
    Regex::new(&pattern).expect("a valid regex").replace_all(content, "$1$2").into_owned()
}

fn reader(separator: u8) -> csv::ReaderBuilder {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    builder
}

/// The reader's own line numbers leave out the empty lines before a record, so lines are counted here.
fn records(content: &str, separator: u8) -> impl Iterator<Item = Record<'_>> {
    let mut reader = reader(separator).from_reader(content.as_bytes());
    let mut start = 0;
    let mut next_line = 1;
    std::iter::from_fn(move || {
        let fields = reader.records().next()?.expect("text in memory, with any number of fields, is always readable");
        let end = reader.position().byte() as usize;
        let with_empty_lines = &content[start..end];
        let line = next_line + with_empty_lines.bytes().take_while(|byte| *byte == b'\n').count();
        next_line += with_empty_lines.matches('\n').count();
        start = end;
        Some(Record { line, text: with_empty_lines.trim_matches('\n'), fields })
    })
}

fn is_header(record: &Record, needs_figures: bool) -> bool {
    let titles: Vec<&str> = record.fields.iter().filter(|title| !title.is_empty()).collect();
    titles.len() >= 2
        && titles.iter().any(|title| columns::is_board(title))
        && (!needs_figures || titles.iter().any(|title| columns::holds_numbers(&columns::name(title))))
}

fn table<'a>(name: &str, separator: u8, header: &Record, records: impl Iterator<Item = Record<'a>>) -> Result<Table> {
    let columns: Vec<String> = header.fields.iter().map(columns::name).collect();
    let mut titles = IndexMap::new();
    for (column, title) in columns.iter().zip(&header.fields).filter(|(column, _)| !column.is_empty()) {
        if titles.insert(column.clone(), title.to_owned()).is_some() {
            let error = Error::usage(format!("{name}, line {}: there are two `{column}` columns", header.line));
            return Err(error.help("rename or remove one"));
        }
    }
    let field = format!(r#"(?:"(?:[^"]|"")*" *|(?:[^"\x{separator:02x}\n][^\x{separator:02x}\n]*)?)"#);
    let well_quoted = Regex::new(&format!(r"^{field}(?:\x{separator:02x}{field})*$")).expect("a valid regex");
    if !well_quoted.is_match(header.text.trim_start_matches('\u{feff}')) {
        return Err(open_quote().during(format!("{name}, line {}", header.line)));
    }
    let mut rows = Vec::new();
    for record in records {
        let place = format!("{name}, line {}", record.line);
        if !well_quoted.is_match(record.text) || has_swallowed_rows(&record, &columns, separator) {
            return Err(open_quote().during(place));
        }
        // A Markdown table has a rule under its header, and tables that were joined have their header again.
        let is_blank = record.fields.iter().all(|field| field.chars().all(|mark| "-:=".contains(mark)));
        if !is_blank && record.fields != header.fields {
            rows.push(row(&record, &columns).map_err(|error| error.during(place))?);
        }
    }
    Ok(Table { separator, titles, rows })
}

fn open_quote() -> Error {
    Error::usage("a quote is not closed where its field ends")
        .help("close it there, and write a quote inside a field as `\"\"`")
}

/// Whether a quote that was left open is closed by a stray one further down, with rows of the table in between.
fn has_swallowed_rows(record: &Record, columns: &[String], separator: u8) -> bool {
    if !record.fields.iter().any(|field| field.contains('\n') && field.contains(char::from(separator))) {
        return false;
    }
    let lines = reader(separator).quoting(false).from_reader(record.text.as_bytes()).into_records();
    lines.skip(1).flatten().any(|fields| {
        let has_figure = fields.iter().zip(columns).any(|(field, column)| {
            columns::holds_numbers(column) && field.starts_with(|first: char| first.is_ascii_digit())
        });
        has_figure && fields.len() >= columns.len()
    })
}

fn row(record: &Record, columns: &[String]) -> Result<Row> {
    const QUOTE_IT: &str = "put quotes round a field that holds the separator";
    let mut fields = IndexMap::new();
    for (position, field) in record.fields.iter().enumerate().filter(|(_, field)| !field.is_empty()) {
        let Some(column) = columns.get(position).filter(|column| !column.is_empty()) else {
            let error = Error::usage(format!("`{field}` is in a column that has no title"));
            return Err(error.help(format!("give the column a title, or {QUOTE_IT}")));
        };
        fields.insert(column.clone(), field.to_owned());
    }
    // `4,2` without quotes moves the rest of its row to the right, which an empty last field would hide.
    if record.fields.len() > columns.len() {
        let written: Vec<&str> = record.fields.iter().collect();
        for (pair, column) in written.windows(2).zip(columns) {
            let are_digits = pair.iter().all(|field| field.parse::<u64>().is_ok());
            if are_digits && columns::holds_numbers(column) && record.text.contains(&pair.join(",")) {
                let message =
                    format!("the row has more fields than the header, and `{}` may be one number", pair.join(","));
                return Err(Error::usage(message).help(QUOTE_IT));
            }
        }
    }
    Ok(Row { line: record.line, fields })
}

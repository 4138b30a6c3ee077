//! A batch of cards as a CSV file, with a row for each card.
//!
//! Spreadsheets save with commas, semicolons or tabs, and people put a title above the header and notes beside the
//! data. The header is the first row with an `id` or a `hostname`; columns that mean nothing here are named and skipped.

use super::settings::{CardFile, CardSettings, Local, read_local};
use boardrig_core::{Error, Result, TaskContext, text};
use csv::StringRecord;
use std::collections::BTreeMap;
use std::path::Path;

const COLUMNS: &str = "the columns are `id`, `hostname`, `ssh-key USER`, `file /PATH` and `text /PATH`";

/// What a column gives each card.
#[derive(PartialEq)]
enum Column {
    Id,
    Hostname,
    /// For this user.
    SshKey(String),
    /// A local file's content, at this place.
    File(String),
    /// The cell's own text, at this place.
    Text(String),
    Other,
}

impl Column {
    fn of(heading: &str) -> Column {
        let heading = heading.trim_start_matches('#').trim();
        match letters(heading).as_str() {
            "id" | "card" | "cardid" => return Column::Id,
            "hostname" | "host" => return Column::Hostname,
            _ => {}
        }
        let (start, last) = heading.rsplit_once([' ', ':']).unwrap_or_default();
        if matches!(letters(start).as_str(), "sshkey" | "sshkeys") {
            return Column::SshKey(last.to_owned());
        }
        let (keyword, place) = heading.split_once([' ', ':']).unwrap_or_default();
        match keyword.to_lowercase().as_str() {
            "file" if place.contains('/') => Column::File(place.trim().to_owned()),
            "text" if place.contains('/') => Column::Text(place.trim().to_owned()),
            _ => Column::Other,
        }
    }
}

/// Makes `Host name` and `host_name` the same.
fn letters(heading: &str) -> String {
    heading.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

/// The file's header, and the rows below it that are not empty.
struct Sheet {
    header: StringRecord,
    columns: Vec<Column>,
    rows: Vec<StringRecord>,
}

impl Sheet {
    /// With the delimiter that gives the widest header.
    fn parse(text: &str) -> Result<Sheet> {
        // The reader counts a line too few after a carriage return.
        let text = &text.replace("\r\n", "\n");
        let sheets = [b'|', b'\t', b';', b','].map(|delimiter| Sheet::split(text, delimiter));
        let widest = sheets.into_iter().flatten().max_by_key(|sheet| sheet.header.len());
        widest.ok_or_else(|| Error::usage("it has no header with `id` or `hostname`").help(COLUMNS))
    }

    fn split(text: &str, delimiter: u8) -> Option<Sheet> {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
        let records = builder.from_reader(text.as_bytes()).into_records().flatten();
        let mut rows = records.filter(|row| row.iter().any(|cell| !cell.is_empty()));
        let header =
            rows.find(|row| row.iter().any(|cell| matches!(Column::of(cell), Column::Id | Column::Hostname)))?;
        let rows = rows.filter(|row| *row != header && !row[0].starts_with("# ")).collect();
        Some(Sheet { columns: header.iter().map(Column::of).collect(), header, rows })
    }

    /// Refuses a heading that was meant to do something, and returns those that are only notes.
    fn check_header(&self) -> Result<Vec<&str>> {
        let mut skipped = Vec::new();
        for (index, (heading, column)) in self.header.iter().zip(&self.columns).enumerate() {
            if *column != Column::Other && self.columns[..index].contains(column) {
                return Err(Error::usage(format!("its column `{heading}` repeats an earlier one")).help("rename one"));
            }
            if *column != Column::Other || heading.is_empty() {
                continue;
            }
            let word = letters(heading);
            let has_path = heading.starts_with('/') || heading.contains(":/") || heading.contains(" /");
            let is_slip =
                text::is_misspelling(&word, "hostname") || word.starts_with("ssh") || word.starts_with("hostkey");
            if is_slip || has_path && !heading.contains("/ ") || word == "file" {
                return Err(Error::usage(format!("its column `{heading}` is not understood")).help(COLUMNS));
            }
            skipped.push(heading);
        }
        if self.columns.iter().all(|column| matches!(column, Column::Id | Column::Other)) {
            return Err(Error::usage("none of its columns gives a card anything").help(COLUMNS));
        }
        Ok(skipped)
    }

    fn position(&self, wanted: &Column) -> Option<usize> {
        self.columns.iter().position(|column| column == wanted)
    }

    /// Two cards must share neither an id nor a hostname.
    fn check_unique(&self, index: usize) -> Result<()> {
        let mut seen = BTreeMap::new();
        for row in &self.rows {
            let value = cell(row, index);
            if !value.is_empty()
                && let Some(earlier) = seen.insert(value.to_lowercase(), line(row))
            {
                let heading = &self.header[index];
                let error =
                    Error::usage(format!("lines {earlier} and {} have the same {heading}, `{value}`", line(row)));
                return Err(error.help("give each card its own"));
            }
        }
        Ok(())
    }

    /// The row with this id, or with this hostname if there are no ids.
    fn find(&self, id: &str) -> Result<&StringRecord> {
        let keys = Vec::from_iter([Column::Id, Column::Hostname].iter().filter_map(|column| self.position(column)));
        keys.iter().try_for_each(|index| self.check_unique(*index))?;
        let row = self.rows.iter().find(|row| !id.is_empty() && cell(row, keys[0]).eq_ignore_ascii_case(id));
        row.ok_or_else(|| {
            let help = text::suggest(id, self.rows.iter().map(|row| cell(row, keys[0])));
            Error::usage(format!("it has no card `{id}`")).help(help)
        })
    }
}

fn cell(row: &StringRecord, index: usize) -> &str {
    row.get(index).unwrap_or_default()
}

fn line(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

impl CardSettings {
    /// Adds what the batch file gives the card `id`. Paths in it start at its own folder.
    pub fn add_from_batch(&mut self, path: &Path, id: &str, ctx: &TaskContext) -> Result<()> {
        let name = path.display();
        let Local { bytes, mode } = read_local(&path.to_string_lossy(), Path::new(""))?;
        if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
            return Err(Error::usage(format!("{name} is a spreadsheet")).help("save it as CSV"));
        }
        let sheet = Sheet::parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|error| error.during(&name))?;
        let skipped = sheet.check_header().map_err(|error| error.during(&name))?;
        if !skipped.is_empty() {
            ctx.info(format!("{name}: these columns are not used: {}", text::list(skipped)));
        }
        let row = sheet.find(id).map_err(|error| error.during(&name))?;
        let place = format!("{name}, line {}", line(row));
        if row.iter().skip(sheet.header.len()).any(|cell| !cell.is_empty()) {
            let error = Error::usage(format!("{place} has more cells than the header"));
            return Err(error.help("put a cell that holds the delimiter in double quotes"));
        }
        self.id = Some(id.to_owned());
        let dir = path.parent().unwrap_or(Path::new("."));
        for (index, column) in sheet.columns.iter().enumerate() {
            let added = self.add_cell(column, cell(row, index), dir, mode);
            added.map_err(|error| error.during(format!("{place}, column `{}`", &sheet.header[index])))?;
        }
        Ok(())
    }

    /// Text is as private as the batch file, which has this `mode`.
    fn add_cell(&mut self, column: &Column, cell: &str, dir: &Path, mode: u32) -> Result<()> {
        match column {
            Column::Id | Column::Other => Ok(()),
            _ if cell.is_empty() => {
                Err(Error::usage("the cell is empty").help("fill it in, or write `-` if this card gets none"))
            }
            _ if cell == "-" => Ok(()),
            _ if cell.contains(char::REPLACEMENT_CHARACTER) => {
                Err(Error::usage("the cell is not UTF-8").help("save the file as `CSV UTF-8`"))
            }
            Column::Hostname => self.set_hostname(cell),
            Column::SshKey(user) if cell.contains(" AAAA") => self.authorize(user, cell.as_bytes(), "the cell"),
            Column::SshKey(user) => self.authorize(user, &read_local(&cell.replace('\\', "/"), dir)?.bytes, cell),
            Column::File(place) | Column::Text(place) => {
                let mut file = CardFile::default();
                let place = file.take_options(place)?;
                file.set_place(place)?;
                if matches!(column, Column::File(_)) {
                    file.read(&cell.replace('\\', "/"), dir)?;
                } else {
                    file.local_mode = mode & 0o666;
                    file.bytes = format!("{cell}\n").into_bytes();
                }
                self.files.push(file);
                Ok(())
            }
        }
    }
}

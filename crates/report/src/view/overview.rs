//! The table of models by boards at the top of the comparison. It rearranges the rows of all groups, and leaves out
//! published figures.

use super::group::{Group, Row};
use boardrig_results::natural_order;
use indexmap::IndexMap;
use serde::Serialize;

/// A wider table cannot be taken in at a glance.
const MAX_BOARDS: usize = 16;

/// Empty where it would only repeat a group's own table.
#[derive(Default, Serialize)]
pub struct Overview {
    boards: Vec<String>,
    /// Each line's title, and its rows for each board.
    lines: Vec<(String, Vec<Vec<Row>>)>,
}

impl Overview {
    /// Has a line for each group and kind of work.
    pub fn new(groups: &[Group]) -> Overview {
        let mut lines: IndexMap<String, Vec<&Row>> = IndexMap::new();
        for Group { title, rows, .. } in groups {
            for row in rows.iter().filter(|row| row.anchor.is_some()) {
                let line = if row.work.is_empty() { title.clone() } else { format!("{title} · {}", row.work) };
                lines.entry(line).or_default().push(row);
            }
        }
        let mut boards: Vec<String> = lines.values().flatten().map(|row| row.board.clone()).collect();
        boards.sort_by_cached_key(|board| natural_order(board));
        boards.dedup();
        if !(2..=MAX_BOARDS).contains(&boards.len()) || lines.len() < 2 {
            return Overview::default();
        }
        let mut table = Vec::new();
        for (title, rows) in lines {
            let columns = boards.iter().map(|board| rows.iter().copied().filter(move |row| row.board == *board));
            table.push((title, columns.map(|column| column.cloned().collect()).collect()));
        }
        Overview { boards, lines: table }
    }
}

//! What was measured, and what it means.
//!
//! `model` has the types of a result, and `metrics` defines its figures and reads them from tools' output. `judge` holds
//! results against a `Baseline` and leaves typed findings, which `wording` turns into sentences. The `Database` keeps
//! the history; `archive`, `csv_export` and `published` carry results out and in. `layers` has what is known of
//! each layer of a conversion.

pub mod archive;
mod baseline;
pub mod csv_export;
mod database;
mod format_1;
pub mod judge;
pub mod layers;
pub mod metrics;
mod model;
pub mod published;
pub mod wording;

pub use baseline::{Accepted, Baseline, Decision, Figure, OnBoard, Refusal};
pub use database::{Database, Past, Setup};
pub use format_1::commits_in;
pub use model::*;

use boardrig_core::{Error, Result};

/// Refuses a stored format that only a later boardrig can read.
fn check_format(what: impl std::fmt::Display, found: u64, known: u64) -> Result<()> {
    if found <= known {
        return Ok(());
    }
    Err(Error::usage(format!("{what} has format {found}, and this boardrig reads up to format {known}"))
        .help("a newer boardrig wrote it: upgrade this one"))
}

/// A sort key that puts `threads=2` before `threads=10`.
pub fn natural_order(text: &str) -> Vec<(usize, Vec<u8>)> {
    let parts = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    parts.map(|part| (if part[0].is_ascii_digit() { part.len() } else { usize::MAX }, part.to_vec())).collect()
}

//! Parsing the output of a script that has secrets.
//!
//! Numbers are read from the output as it was printed, since a mask could change one. Text that is passed on, in facts
//! and in errors, is masked by where it stands in the output, since a piece of a secret cannot be recognised afterwards.

use super::parse::read_hiding;
use super::{Parsed, Reading, parse, read};
use boardrig_core::{Error, Log, Result, text};
use boardrig_recipe::Parser;

/// Like `parse`, with none of the log's secrets in the result.
pub fn parse_masked(parser: &Parser, output: &[u8], log: &Log) -> Result<Parsed> {
    read_hiding(parser, output, log)
        .and_then(Reading::into_parsed)
        .map_err(|error| requote(error, parse(parser, &masked(output, log)).err(), log))
}

/// The failure that the parser sees in the output, if it sees one.
pub fn failure_masked(parser: &Parser, output: &[u8], log: &Log) -> Option<Error> {
    let failure = read_hiding(parser, output, log).ok()?.failure?;
    Some(requote(failure, read(parser, &masked(output, log)).ok()?.failure, log))
}

/// Colour codes go first, since one may stand inside a secret.
fn masked(output: &[u8], log: &Log) -> Vec<u8> {
    log.mask(&text::plain(output)).into_bytes()
}

/// An error quotes a line and cuts it short, perhaps inside a secret. So the quotation is that of the same error from
/// the masked output. If the mask does away with the error, the line holds a secret and is not quoted.
fn requote(error: Error, of_masked: Option<Error>, log: &Log) -> Error {
    let message = match (error.message.split_once(": "), of_masked) {
        (None, _) => error.message.clone(),
        (Some((cause, _)), Some(other)) if other.message.split(": ").next() == Some(cause) => other.message,
        (Some((cause, _)), _) => format!("{cause}: ***"),
    };
    Error { message: log.mask(&message), ..error }
}

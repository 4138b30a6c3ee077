//! Parsing the output of a script that has secrets.
//!
//! Numbers are read from the output as it was printed, since a mask could change one. Text that is passed on, in facts
//! and in errors, is masked by where it stands in the output, since a piece of a secret cannot be recognised afterwards.

use super::parse::{Parsed, Reading, scan};
use boardrig_core::{Error, Log, Result, text};
use boardrig_recipe::Parser;

/// Like `parse`, with none of the log's secrets in the result.
pub fn parse_masked(parser: &Parser, output: &[u8], log: &Log) -> Result<Parsed> {
    read_masked(parser, output, log).and_then(Reading::into_parsed).map_err(|error| mask(error, log))
}

/// The failure that the parser sees in the output, if it sees one.
pub fn failure_masked(parser: &Parser, output: &[u8], log: &Log) -> Option<Error> {
    Some(mask(read_masked(parser, output, log).ok()?.failure?, log))
}

/// An error quotes a line and cuts it short, perhaps inside a secret. So the quote is that of the same problem in the
/// masked output. If the mask does away with the problem, the line holds a secret and is not quoted.
fn read_masked(parser: &Parser, output: &[u8], log: &Log) -> Result<Reading> {
    // Colour codes go first, since one may stand inside a secret.
    let output = text::plain(output);
    let mut reading = scan(parser, &output, log)?;
    if let Some(quote) = &mut reading.quote {
        let masked = scan(parser, &log.mask(&output), &Log::default())?.quote;
        quote.text = masked.filter(|masked| masked.problem == quote.problem).map_or("***".into(), |masked| masked.text);
    }
    Ok(reading.with_quote())
}

fn mask(error: Error, log: &Log) -> Error {
    Error { message: log.mask(&error.message), ..error }
}

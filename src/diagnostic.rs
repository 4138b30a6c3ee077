//! Errors and warnings as the user sees them.
//!
//! An error that has a place in a recipe is drawn with that line, by annotate-snippets, or given as data under `--json`.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use boardrig_core::Error;
use serde_json::{Value, json};
use std::io::Write;

/// Writes a line to stderr, which may be closed.
pub fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A warning's line, for [`say`].
pub fn warning(message: &str) -> String {
    format!("{} {message}", console::style("warning:").yellow().bold().for_stderr())
}

/// An error for stderr, with its place and its help.
pub fn render(error: &Error) -> String {
    let renderer = if console::colors_enabled_stderr() { Renderer::styled() } else { Renderer::plain() };
    let title = Group::with_title(Level::ERROR.primary_title(error.message.as_str()));
    let Some(span) = &error.span else {
        let help = error.help.iter().map(|help| format!("\n  {} {help}", console::style("help:").bold().for_stderr()));
        return std::iter::once(renderer.render(&[title])).chain(help).collect();
    };
    let text = span.file.text.as_str();
    let start = text.floor_char_boundary(span.range.start);
    let line_end = text[start..].find(['\r', '\n']).map_or(text.len(), |at| start + at);
    let marked = AnnotationKind::Primary.span(start..text.floor_char_boundary(span.range.end).clamp(start, line_end));
    let group = title.element(Snippet::source(text).path(span.file.name.as_str()).fold(true).annotation(marked));
    let group = group.elements(error.help.iter().map(|help| Level::HELP.message(help.as_str())));
    format!("{}\n", renderer.render(&[group]))
}

/// An item of `errors` in the JSON output.
pub fn json(error: &Error) -> Value {
    let span = error.span.as_ref();
    let (line, column) = span.map(|span| span.position()).unzip();
    let snippet = span.zip(line).and_then(|(span, line)| span.file.text.lines().nth(line - 1));
    let snippet = snippet.map(|line| &line[..line.floor_char_boundary(1000)]);
    let file = span.map(|span| &span.file.name);
    json!({"message": error.message, "file": file, "line": line, "column": column, "snippet": snippet, "help": error.help})
}

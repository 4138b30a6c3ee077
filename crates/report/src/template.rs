//! The template engine, minijinja, as reports use it: the built-in templates, the filters, and escaping.
//!
//! The name of the file being made decides how values are escaped, so that users' text stays text in each format.

use boardrig_core::{Context, Error, Result, text};
use boardrig_recipe::Text;
use boardrig_results::metrics::definitions;
use boardrig_results::{csv_export, wording};
use include_dir::{Dir, include_dir};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value};
use std::path::{Path, PathBuf};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../reports/files");
/// Ends a runaway loop in a user's template within seconds.
const FUEL: u64 = 100_000_000;

/// Renders the built-in template of this name.
pub fn built_in(name: &str, context: &Value) -> Result<String> {
    let rendered = environment(name, None).get_template(name).and_then(|template| template.render(context));
    rendered.context(|| format!("cannot render {name}"))
}

/// Renders a user's template as the file `name`. Without a context, it is only compiled.
pub fn own(name: &str, path: &Text, context: Option<&Value>) -> Result<String> {
    let file = path.existing_path()?;
    let source =
        std::fs::read_to_string(&file).map_err(|cause| path.error(format!("cannot read {}: {cause}", path.value)))?;
    let mut environment = environment(name, file.parent().map(Path::to_owned));
    environment.set_fuel(Some(FUEL));
    let template = environment.template_from_named_str(path, source.trim_start_matches('\u{feff}'));
    let rendered = template.and_then(|template| context.map_or(Ok(String::new()), |context| template.render(context)));
    rendered.map_err(|cause| {
        let error = Error::usage(format!("cannot render {name}: {cause}")).at(&path.span);
        match cause.kind() {
            ErrorKind::UndefinedError => error.help("`{{ debug() }}` prints every name that a template can use"),
            _ => error,
        }
    })
}

/// The source of a built-in template, or else of a file in `beside`.
fn load(name: &str, beside: Option<&Path>) -> Option<String> {
    match BUILT_IN.get_file(name) {
        Some(file) => file.contents_utf8().map(str::to_owned),
        None => std::fs::read_to_string(beside?.join(boardrig_recipe::inner_path(name)?)).ok(),
    }
}

/// Templates can extend and include the built-in ones, and the files in `beside`.
fn environment(output: &str, beside: Option<PathBuf>) -> Environment<'static> {
    let mut environment = Environment::new();
    let mut syntax = minijinja::syntax::SyntaxConfig::builder();
    syntax.trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true);
    environment.set_syntax(syntax.build().expect("the delimiters are the usual ones"));
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_loader(move |name| Ok(load(name, beside.as_deref())));
    let escape: fn(&str) -> String = match output.rsplit('.').next().unwrap_or_default().to_lowercase().as_str() {
        "html" | "htm" | "xml" | "svg" => markup,
        "md" | "markdown" => markdown,
        "csv" => csv_field,
        _ => str::to_owned,
    };
    let is_json = output.to_lowercase().ends_with(".json");
    environment.set_auto_escape_callback(move |_| if is_json { AutoEscape::Json } else { AutoEscape::Html });
    environment.set_formatter(move |out, state, value| match value {
        _ if is_json => minijinja::escape_formatter(out, state, value),
        value if value.is_none() => Ok(()),
        value if value.is_safe() => Ok(write!(out, "{value}")?),
        value => Ok(out.write_str(&escape(&value.to_string()))?),
    });
    environment.add_filter("number", |value: Option<f64>| value.map(text::number));
    environment.add_filter("count", |count: usize, noun: &str| text::count(count, noun));
    environment.add_filter("heading", |metric: &str| definitions::heading(metric).to_owned());
    environment.add_filter("abridged", wording::abridged);
    // The built-in one escapes its items as HTML, whatever the format.
    environment.add_filter("join", |items: Vec<Value>, between: Option<&str>| {
        items.iter().map(Value::to_string).collect::<Vec<_>>().join(between.unwrap_or_default())
    });
    environment
}

/// The text without the control characters that XML forbids and that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t' || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

/// Text for HTML, XML and SVG, also inside an attribute.
fn markup(text: &str) -> String {
    let tags = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    tags.replace('"', "&quot;").replace('\'', "&#39;")
}

/// One line, fit for a table's cell, that makes no link, tag or mention.
fn markdown(text: &str) -> String {
    let text: Vec<char> = printable(text).chars().collect();
    let mut escaped = String::new();
    for (at, &c) in text.iter().enumerate() {
        let neighbours = [text.get(at.wrapping_sub(1)), text.get(at + 1)];
        match c {
            '\n' | '\t' => escaped.push(' '),
            '&' | '<' | '>' => escaped += &markup(&c.to_string()),
            '@' => escaped += "@&#8203;",
            // Inside a word it makes no emphasis.
            '_' if neighbours.iter().all(|next| next.is_some_and(|next| next.is_alphanumeric())) => escaped.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// One field, which a spreadsheet will not take for a formula.
fn csv_field(text: &str) -> String {
    let text = csv_export::inert(text);
    if text.contains([',', '"', '\n', '\r']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

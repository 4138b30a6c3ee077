//! minijinja for recipes: strict about undefined names, and in scripts strict about values staying text.
//!
//! A `Scope` holds the names and renders with them. In a script each printed value is marked, and `shell` quotes it.

use super::shell::{self, MARK};
use super::yaml::{self, Node};
use super::{BoardType, Text, filters, operators, scalar};
use boardrig_core::{Error, Result, text};
use minijinja::value::{Object, ObjectRepr, Serde, Value, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

/// Bounds a runaway loop to a fraction of a second.
const FUEL: u64 = 2_000_000;

static PLAIN: LazyLock<Environment<'static>> = LazyLock::new(|| environment(false));
static SCRIPT: LazyLock<Environment<'static>> = LazyLock::new(|| environment(true));

/// The names that a template can use.
#[derive(Clone, Debug, Default)]
pub struct Scope(Arc<BTreeMap<&'static str, Value>>);

/// Why a template does not render.
pub struct Mistake {
    pub error: Error,
    /// The dotted name, such as `inputs.model`, if the mistake is that it does not exist.
    pub undefined: Option<String>,
}

impl From<Error> for Mistake {
    fn from(error: Error) -> Self {
        Mistake { error, undefined: None }
    }
}

impl Scope {
    /// Adds a name, or replaces its value.
    pub fn with(self, name: &'static str, value: impl serde::Serialize) -> Self {
        self.with_value(name, Serde(value).into())
    }

    pub(super) fn with_value(mut self, name: &'static str, value: Value) -> Self {
        Arc::make_mut(&mut self.0).insert(name, value);
        self
    }

    /// Gives templates `board.name`, `board.arch` and `board.params`.
    pub fn with_board(self, name: &str, board_type: &BoardType) -> Self {
        let arch = Value::from(Serde(&board_type.arch));
        let params = Value::from(Serde(&board_type.params));
        let this_machine = std::env::consts::ARCH;
        let machine = board_type.arch.as_ref().map_or(this_machine, |arch| crate::arch_family(arch));
        let board = [
            ("name", Value::from(name)),
            ("arch", arch),
            ("machine", Value::from(machine)),
            ("foreign", Value::from(machine != this_machine)),
            ("params", params),
        ];
        self.with("board", Value::from_pairs(board))
    }

    /// The value of a name, or null.
    pub fn get(&self, name: &str) -> serde_json::Value {
        self.0.get(name).and_then(|value| serde_json::to_value(value).ok()).unwrap_or_default()
    }

    /// Renders a value that no shell will read.
    pub fn text(&self, template: &Text) -> Result<Text> {
        Ok(Text { value: self.try_text(template).map_err(|mistake| mistake.error)?, span: template.span.clone() })
    }

    pub(super) fn try_text(&self, template: &Text) -> Result<String, Mistake> {
        if is_template(template) { self.render(&PLAIN, template) } else { Ok(template.value.clone()) }
    }

    /// Renders a shell script in which every value is quoted.
    pub fn script(&self, template: &Text) -> Result<String> {
        self.try_script(template).map_err(|mistake| mistake.error)
    }

    pub(super) fn try_script(&self, template: &Text) -> Result<String, Mistake> {
        if !is_template(template) {
            return Ok(template.value.clone());
        }
        shell::quote_values(&self.render(&SCRIPT, template)?).map_err(|misplaced| {
            let spans =
                SCRIPT.template_from_str(template).and_then(|compiled| compiled.render_with_spans(self.value()));
            let spans = spans.map(|(_, spans)| spans).unwrap_or_default();
            let source = spans.iter().find(|span| span.output_range().contains(&misplaced.offset));
            let span = template.span.narrow(template, source.map_or(0..0, |span| span.source_range()));
            Error::usage(format!("a value inside {} could be run as code", misplaced.place))
                .at(&span)
                .help("put the value in `env:` and write \"$NAME\" here; outside quotes, `{{ … }}` is already one word")
                .into()
        })
    }

    /// Renders every scalar in a tree of parameters.
    pub fn tree(&self, node: &Node) -> Result<Value> {
        match &node.value {
            yaml::Value::Scalar { text, .. } if is_template(text) => {
                self.parameter(&Text { value: text.to_string(), span: node.span.clone() })
            }
            yaml::Value::Scalar { text, plain } => Ok(scalar::for_template(text, *plain)),
            yaml::Value::List(items) => {
                Ok(Value::from(items.iter().map(|item| self.tree(item)).collect::<Result<Vec<_>>>()?))
            }
            yaml::Value::Map(entries) => {
                let mut sorted = BTreeMap::new();
                for (key, value) in entries.iter() {
                    sorted.insert(key.text().unwrap_or_default(), self.tree(value)?);
                }
                Ok(Value::from_pairs(sorted))
            }
        }
    }

    /// A template has to be quoted in YAML, so its quotes do not make it text. One `{{ … }}` gives the type of its
    /// expression, and what any other template prints is read as an unquoted value.
    fn parameter(&self, template: &Text) -> Result<Value> {
        let printed = self.render(&PLAIN, template).map_err(|mistake| mistake.error)?;
        let value = operators::evaluate(&PLAIN, template, self.value());
        let is_text = value
            .map_err(|cause| self.explain(&PLAIN, template, &cause).error)?
            .is_some_and(|value| !(value.is_number() || value.kind() == ValueKind::Bool || scalar::is_spelled(&value)));
        Ok(scalar::for_template(&printed, !is_text))
    }

    fn value(&self) -> Value {
        Value::from_dyn_object(self.0.clone())
    }

    fn render(&self, environment: &'static Environment, template: &Text) -> Result<String, Mistake> {
        operators::render(environment, template, self.value())
            .map_err(|cause| self.explain(environment, template, &cause))
    }

    fn explain(&self, environment: &Environment, template: &Text, cause: &minijinja::Error) -> Mistake {
        if cause.kind() == ErrorKind::UndefinedError
            && let Some(mistake) = self.undefined(environment, template, cause)
        {
            return mistake;
        }
        let span = template.span.narrow(template, cause.range().unwrap_or(0..0));
        let detail = cause.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
        let error = Error::usage(format!("template: {}{detail}", cause.kind())).at(&span);
        Mistake::from(match cause.kind() {
            ErrorKind::SyntaxError => {
                error.help("to keep `{{` or `{%` as text, put it between `{% raw %}` and `{% endraw %}`")
            }
            ErrorKind::OutOfFuel => error.help("the template loops too long, or makes too much text"),
            _ => error,
        })
    }

    /// Names the first dotted name on the line of the error that does not exist.
    fn undefined(&self, environment: &Environment, template: &Text, cause: &minijinja::Error) -> Option<Mistake> {
        let line = template.lines().nth(cause.line()?.saturating_sub(1))?;
        let mut names = Vec::from_iter(environment.template_from_str(template).ok()?.undeclared_variables(true));
        names.retain(|name| line.contains(name) && !environment.globals().any(|(global, _)| global == name));
        names.sort_by_key(|name| line.find(name));
        let (name, help) = names.iter().find_map(|name| Some((name, self.help_if_undefined(name)?)))?;
        let start = template.find(line)? + line.find(name)?;
        let span = template.span.narrow(template, start..start + name.len());
        let error = Error::usage(format!("`{name}` is undefined")).help(help).at(&span);
        Some(Mistake { error, undefined: Some(name.clone()) })
    }

    /// What exists in place of the first part of a dotted name that does not.
    fn help_if_undefined(&self, name: &str) -> Option<String> {
        let mut value = self.value();
        for part in name.split('.') {
            if let Some(inner) = value.get_attr(part).ok().filter(|inner| !inner.is_undefined()) {
                value = inner;
                continue;
            }
            let mut keys = Vec::new();
            if value.kind() == ValueKind::Map {
                keys.extend(value.try_iter().into_iter().flatten().map(|key| key.to_string()));
            }
            return Some(match keys.iter().find(|key| key.starts_with(&format!("{part}-"))) {
                Some(key) => format!("write a name that has a dash in brackets: `[\"{key}\"]`"),
                None => text::suggest(part, keys),
            });
        }
        None
    }
}

/// Whether the text has anything to render.
pub fn is_template(text: &str) -> bool {
    text.as_bytes().windows(2).any(|pair| pair == b"{{" || pair == b"{%")
}

/// The dotted names that a template reads, such as `matrix.size`. One with a mistake reads none.
pub fn names_in(template: &str) -> Vec<String> {
    if !is_template(template) {
        return Vec::new();
    }
    PLAIN
        .template_from_str(template)
        .map(|parsed| Vec::from_iter(parsed.undeclared_variables(true)))
        .unwrap_or_default()
}

/// The result of `| raw`. minijinja's own safe strings will not do, since `tojson` and `escape` make them too.
#[derive(Debug)]
struct Raw(String);

impl Object for Raw {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn environment(script: bool) -> Environment<'static> {
    let mut environment = Environment::new();
    let mut syntax = minijinja::syntax::SyntaxConfig::builder();
    // `{#` must stay text for `${#x}`.
    syntax.comment_delimiters("{%#", "#%}").keep_trailing_newline(true);
    environment.set_syntax(syntax.build().expect("the delimiters are distinct"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    operators::add_to(&mut environment);
    filters::add_to(&mut environment);
    environment.add_filter("raw", |value: &Value| Ok(Value::from_object(Raw(defined_words(value)?.join(" ")))));
    // The built-in `join` lets an undefined item pass.
    environment.add_filter("join", |value: &Value, between: Option<&str>| -> Result<_, minijinja::Error> {
        let words = defined_words(value)?;
        let between = between.unwrap_or("");
        if words.len().saturating_mul(between.len()) as u64 / 64 > FUEL {
            return Err(ErrorKind::OutOfFuel.into());
        }
        Ok(words.join(between))
    });
    environment.set_formatter(move |out, _, value| {
        let is_marked = script && value.downcast_object_ref::<Raw>().is_none();
        for (position, mut word) in words(value)?.into_iter().enumerate() {
            if position > 0 {
                out.write_str(" ")?;
            }
            if is_marked {
                if word.contains(MARK) {
                    word.retain(|c| c != MARK);
                }
                write!(out, "{MARK}{word}{MARK}")?;
            } else {
                out.write_str(&word)?;
            }
        }
        Ok(())
    });
    environment
}

/// A value as words: one for a scalar, one per item for a list, and none for `x if false`.
fn words(value: &Value) -> Result<Vec<String>, minijinja::Error> {
    let mut words = Vec::new();
    if !value.is_undefined() {
        push_words(value, &mut words, &mut { FUEL })?;
    }
    Ok(words)
}

/// A list can repeat one long item for next to no fuel, so spelling it out is paid for here, at minijinja's rate.
fn push_words(value: &Value, words: &mut Vec<String>, fuel: &mut u64) -> Result<(), minijinja::Error> {
    *fuel = fuel.checked_sub(1 + value.as_str().map_or(0, str::len) as u64 / 64).ok_or(ErrorKind::OutOfFuel)?;
    words.push(match value.kind() {
        ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => String::new(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Seq | ValueKind::Iterable => {
            return value.try_iter()?.try_for_each(|item| push_words(&item, words, fuel));
        }
        ValueKind::Map => {
            let message = "a map is not text; name a key, or use `| tojson`";
            return Err(minijinja::Error::new(ErrorKind::InvalidOperation, message));
        }
        _ => value.to_string(),
    });
    Ok(())
}

fn defined_words(value: &Value) -> Result<Vec<String>, minijinja::Error> {
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { words(value) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use boardrig_core::{SourceFile, Span};

    #[test]
    fn a_template_takes_each_scope_and_quoting_whether_or_not_it_is_kept_compiled() {
        let file = SourceFile {
            name: "a.yaml".to_owned(),
            dir: ".".into(),
            catalog: false,
            text: String::new(),
            ..SourceFile::default()
        }
        .keep();
        for number in 0..2 * operators::MAX_KEPT {
            let template = Text { value: format!("echo {number} {{{{ word }}}}"), span: Span { file, range: 0..0 } };
            let plain = Scope::default().with("word", "a b").text(&template).unwrap();
            let script = Scope::default().with("word", "c d").script(&template).unwrap();
            assert_eq!([plain.value, script], [format!("echo {number} a b"), format!("echo {number} 'c d'")]);
        }
    }
}

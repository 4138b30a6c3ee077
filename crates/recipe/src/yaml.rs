//! YAML text to a tree that remembers positions and keeps every scalar as it was typed.
//!
//! This reads serde-saphyr's event stream rather than its serde layer, because `extends` merges documents before they
//! have a type, and an untyped serde value would turn `1.10` into `1.1`.

use super::scalar;
use boardrig_core::{Error, Result, SourceFile, Span, parallel};
use serde::ser::{Serialize, Serializer};
use serde_saphyr::granit_parser::{self as parser, ErrorKind, Event, Parser, ScalarStyle, ScanError};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

const MAX_DEPTH: usize = 64;
/// Counted with aliases expanded, a value weighing one and each 64 bytes of its text one more.
const MAX_WEIGHT: usize = 2_000_000;
/// Starting a parser costs as much as reading a short document.
const DOCUMENTS_PER_PART: usize = 4;
/// Finding an error's line reads the file up to it, so reading stops at this many.
pub(super) const MAX_ERRORS: usize = 1000;

/// A YAML value and where it was written.
#[derive(Clone, Debug, schemars::JsonSchema)]
#[schemars(with = "serde_json::Value", description = "")]
pub struct Node {
    pub value: Value,
    pub span: Span,
}

/// The content of a node. Aliases share it.
#[derive(Clone, Debug)]
pub enum Value {
    /// `plain` is false for quoted and block scalars, which are text whatever they look like.
    Scalar {
        text: Arc<str>,
        plain: bool,
    },
    List(Arc<[Node]>),
    Map(Arc<[(Node, Node)]>),
}

impl Node {
    /// A scalar's text.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// A map's keys and values, in the order of the file.
    pub fn entries(&self) -> Option<&[(Node, Node)]> {
        match &self.value {
            Value::Map(entries) => Some(entries),
            _ => None,
        }
    }

    /// A map's value for this key.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries()?.iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    /// Whether this is YAML's null, or a value that was left out.
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    /// `self` laid over `base`: maps merge, null deletes, and anything else replaces.
    pub fn over(&self, base: &Node) -> Node {
        let (Some(ours), Some(theirs)) = (self.entries(), base.entries()) else { return self.clone() };
        let mut merged: indexmap::IndexMap<_, _> =
            theirs.iter().map(|entry| (entry.0.text(), Some(entry.clone()))).collect();
        for (key, value) in ours {
            let entry = merged.entry(key.text()).or_default();
            let laid = entry.as_ref().map_or_else(|| value.clone(), |(_, base)| value.over(base));
            *entry = if value.is_null() { None } else { Some((key.clone(), laid)) };
        }
        Node { value: Value::Map(merged.into_values().flatten().collect()), span: self.span.clone() }
    }

    /// A map that has only this node, under `key`.
    pub fn under(self, key: &str) -> Node {
        let span = self.span.clone();
        Node { value: Value::Map(Arc::new([(Node::of_json(&key.into(), &span), self)])), span }
    }

    /// A value that a command has made up. An error about it points to `span`.
    pub fn of_json(json: &serde_json::Value, span: &Span) -> Node {
        let value = match json {
            serde_json::Value::String(text) => Value::Scalar { text: text.as_str().into(), plain: false },
            serde_json::Value::Array(items) => {
                Value::List(items.iter().map(|item| Node::of_json(item, span)).collect())
            }
            serde_json::Value::Object(fields) => {
                let nodes = fields.iter().map(|(key, value)| (Node::of_json(&key.as_str().into(), span), value));
                Value::Map(nodes.map(|(key, value)| (key, Node::of_json(value, span))).collect())
            }
            other => Value::Scalar { text: other.to_string().into(), plain: true },
        };
        Node { value, span: span.clone() }
    }

    /// Every scalar value in the tree.
    pub fn scalars(&self) -> Vec<&Node> {
        match &self.value {
            Value::Scalar { .. } => vec![self],
            Value::List(items) => items.iter().flat_map(Node::scalars).collect(),
            Value::Map(entries) => entries.iter().flat_map(|(_, value)| value.scalars()).collect(),
        }
    }
}

/// Gives a template a scalar's text and meaning together, and gives anything else JSON that loses none of the text.
pub fn serialize_scalar<S: Serializer>(text: &str, plain: bool, serializer: S) -> Result<S::Ok, S::Error> {
    if minijinja::value::serializing_for_value() {
        scalar::for_template(text, plain).serialize(serializer)
    } else {
        lossless_json(text, plain).serialize(serializer)
    }
}

/// A plain scalar as a number or a boolean, but only if that prints as the same text: `2` and `true`, not `1.10`.
fn lossless_json(text: &str, plain: bool) -> serde_json::Value {
    if plain
        && text.len() < 32
        && text.starts_with(|c: char| c.is_ascii_digit() || "-tf".contains(c))
        && let Ok(value) = serde_json::from_str::<serde_json::Value>(text)
        && (value.is_boolean() || !text.contains(['e', 'E']) && format!("{value}") == text)
    {
        return value;
    }
    text.into()
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            _ if self.is_null() => serializer.serialize_none(),
            Value::Scalar { text, plain } => serialize_scalar(text, *plain, serializer),
            Value::List(items) => serializer.collect_seq(items.iter()),
            Value::Map(entries) => {
                serializer.collect_map(entries.iter().map(|(key, value)| (key.text().unwrap_or_default(), value)))
            }
        }
    }
}

/// The non-empty documents of a file, up to the first syntax error. Problems are added to `errors`.
pub fn parse(file: &'static SourceFile, errors: &mut Vec<Error>) -> Vec<Node> {
    parse_part(file, 0..file.text.len(), errors)
}

/// The same for several files, whose documents are read on all cores. If any part has a problem, each file is read in
/// one piece: the problem may come from the cut, and the limits are for a whole file.
pub fn parse_all(files: &[&'static SourceFile], errors: &mut Vec<Error>) -> Vec<Node> {
    let parts = Vec::from_iter(files.iter().flat_map(|file| parts(file, DOCUMENTS_PER_PART)));
    let parsed = parallel::map(&parts, |part| {
        let mut problems = Vec::new();
        let documents = parse_part(part.file, part.range.clone(), &mut problems);
        problems.pop().map_or(Ok(documents), Err)
    });
    match parsed {
        Ok(documents) => documents.into_iter().flatten().collect(),
        Err(_) => files.iter().flat_map(|file| parse(file, errors)).collect(),
    }
}

/// The file cut after every so many `documents`. A line `---` ends one wherever it stands.
pub fn parts(file: &'static SourceFile, documents: usize) -> Vec<Span> {
    let cuts = memchr::memmem::find_iter(file.text.as_bytes(), "\n---\n").map(|line_break| line_break + 1);
    let bounds = Vec::from_iter([0].into_iter().chain(cuts).step_by(documents).chain([file.text.len()]));
    bounds.windows(2).map(|bounds| Span { file, range: bounds[0]..bounds[1] }).collect()
}

/// The documents in one of a file's `parts`.
pub fn parse_part(file: &'static SourceFile, part: Range<usize>, errors: &mut Vec<Error>) -> Vec<Node> {
    let mut reader = Reader {
        file,
        events: Parser::new_from_str(&file.text[part.clone()]),
        anchors: HashMap::new(),
        weight: 0,
        max_weight: (MAX_WEIGHT as u64 * (part.len() as u64 + 1) / (file.text.len() as u64 + 1)) as usize,
        deepest: 0,
        part,
        errors,
    };
    let mut documents = Vec::new();
    let read = reader.documents(&mut documents);
    errors.extend(read.err());
    documents
}

struct Reader<'a> {
    file: &'static SourceFile,
    /// The bytes of the file that `events` come from.
    part: Range<usize>,
    events: Parser<'a, parser::StrInput<'a>>,
    /// Each anchored node with its weight and height.
    anchors: HashMap<usize, (Node, usize, usize)>,
    weight: usize,
    /// The part's share of `MAX_WEIGHT`.
    max_weight: usize,
    deepest: usize,
    errors: &'a mut Vec<Error>,
}

impl<'a> Reader<'a> {
    fn offset(&self, marker: parser::Marker) -> usize {
        (self.part.start + marker.byte_offset().unwrap_or(0)).min(self.part.end)
    }

    fn span(&self, range: Range<usize>) -> Span {
        Span { file: self.file, range }
    }

    fn next(&mut self) -> Result<(Event<'a>, Range<usize>)> {
        match self.events.next() {
            Some(Ok((event, span))) => {
                let start = self.offset(span.start);
                Ok((event, start..self.offset(span.end).max(start)))
            }
            Some(Err(error)) => Err(self.syntax_error(&error)),
            None => Err(Error::usage(format!("{} ends too early", self.file.name))),
        }
    }

    fn syntax_error(&self, error: &ScanError) -> Error {
        let offset = self.offset(*error.marker());
        let span = self.span(offset..offset);
        let line = self.file.text.lines().nth(span.position().0 - 1).unwrap_or_default();
        let help = match error.kind() {
            _ if line.starts_with('\t') => "indent with spaces, not tabs",
            ErrorKind::UnknownQuotedScalarEscape | ErrorKind::InvalidUnicodeEscape | ErrorKind::InvalidTagEscape => {
                "put a regex or a path that holds `\\` in single quotes"
            }
            _ if line.contains("{{") => "quote a value that holds `{{ … }}`, or write it under `|`",
            _ => "check the indentation and the brackets, and quote any value that holds `: ` or starts with a symbol",
        };
        Error::usage(format!("invalid YAML: {}", error.info())).at(&span).help(help)
    }

    /// Adds the documents that are not empty, up to the end or to an error.
    fn documents(&mut self, documents: &mut Vec<Node>) -> Result<()> {
        loop {
            match self.next()?.0 {
                Event::StreamEnd { .. } => return Ok(()),
                Event::DocumentStart { .. } => documents.extend(self.node(0)?.filter(|node| !node.is_null())),
                _ => {}
            }
        }
    }

    /// The next node, or `None` at the end of the enclosing list or map.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        let (event, range) = self.next()?;
        let span = self.span(range);
        let weight_before = self.weight;
        let outer_deepest = std::mem::replace(&mut self.deepest, depth);
        self.grow(1, depth, &span)?;
        let (value, anchor) = match event {
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                self.deepest = outer_deepest;
                return Ok(None);
            }
            Event::Alias { anchor_id, .. } => {
                let Some((node, weight, height)) = self.anchors.get(&anchor_id).cloned() else {
                    return Err(Error::usage("an alias cannot refer to a value that holds it").at(&span));
                };
                self.grow(weight, depth + height, &span)?;
                self.deepest = self.deepest.max(outer_deepest);
                return Ok(Some(node));
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                self.grow(value.len() / 64, depth, &span)?;
                if value.contains('\0') {
                    return Err(Error::usage("a value cannot hold a NUL character").at(&span));
                }
                if let Some(tag) = tag.as_ref().filter(|tag| !tag.is_yaml_core_schema()) {
                    let message = format!("`{}` is a YAML tag, which recipes do not use", tag.original());
                    self.errors.push(Error::usage(message).at(&span).help("quote a value that starts with `!`"));
                }
                let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                // The parser spells a value that was left out as `~`.
                let text = if plain && span.range.is_empty() { "" } else { &*value };
                (Value::Scalar { text: text.into(), plain }, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => {
                let items: Result<_> = std::iter::from_fn(|| self.node(depth + 1).transpose()).collect();
                (Value::List(items?), anchor_id)
            }
            Event::MappingStart { anchor_id, .. } => (Value::Map(self.entries(depth + 1)?.into()), anchor_id),
            _ => {
                self.deepest = outer_deepest;
                return self.node(depth);
            }
        };
        let node = Node { value, span };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.weight - weight_before, self.deepest - depth));
        }
        self.deepest = self.deepest.max(outer_deepest);
        Ok(Some(node))
    }

    fn grow(&mut self, weight: usize, depth: usize, span: &Span) -> Result<()> {
        self.weight += weight;
        self.deepest = self.deepest.max(depth);
        if self.errors.len() > MAX_ERRORS {
            return Err(Error::usage("there are too many errors to read on"));
        }
        if depth > MAX_DEPTH {
            return Err(Error::usage(format!("values are nested more than {MAX_DEPTH} levels deep")).at(span));
        }
        if self.weight > self.max_weight {
            let message = format!("the file has more than {MAX_WEIGHT} values once its aliases are expanded");
            return Err(Error::usage(message).at(span).help("split the file, or use `extends` and `matrix`"));
        }
        Ok(())
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<(Node, Node)>> {
        let mut entries: Vec<(Node, Node)> = Vec::with_capacity(8);
        let mut positions: BTreeMap<Arc<str>, usize> = BTreeMap::new();
        let mut merged = Vec::new();
        while let Some(key) = self.node(depth)? {
            let Some(value) = self.node(depth)? else { break };
            let Value::Scalar { text, plain } = &key.value else {
                let error = Error::usage("a key must be plain text").help("quote a value that starts with `{{`");
                return Err(error.at(&key.span));
            };
            if *plain && &**text == "<<" {
                match &value.value {
                    Value::List(items) => merged.extend(items.iter().cloned()),
                    _ => merged.push(value),
                }
            } else if let Some(first) = positions.get(text) {
                let line = entries[*first].0.span.position().0;
                let help = match &**text {
                    "kind" | "name" => format!("it is first set on line {line}; put a line `---` between two recipes"),
                    _ => format!("it is first set on line {line}; keep one of the two"),
                };
                self.errors.push(Error::usage(format!("duplicate key `{text}`")).at(&key.span).help(help));
            } else {
                positions.insert(text.clone(), entries.len());
                entries.push((key, value));
            }
        }
        for map in merged {
            let inherited = map.entries().ok_or_else(|| Error::usage("`<<` takes a map").at(&map.span))?;
            for entry in inherited {
                if positions.insert(entry.0.text().unwrap_or_default().into(), entries.len()).is_none() {
                    entries.push(entry.clone());
                }
            }
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(
        text: &str,
        parse: impl Fn(&'static SourceFile, &mut Vec<Error>) -> Vec<Node>,
    ) -> (Vec<String>, Vec<String>) {
        let file = SourceFile {
            name: "a.yaml".to_owned(),
            dir: ".".into(),
            catalog: false,
            text: text.to_owned(),
            ..SourceFile::default()
        };
        let mut errors = Vec::new();
        let documents = parse(file.keep(), &mut errors);
        let scalars = documents.iter().flat_map(Node::scalars);
        let scalars = scalars.map(|node| format!("{:?} {:?}", node.text(), node.span.range)).collect();
        (scalars, errors.iter().map(|error| format!("{error} {:?}", error.span)).collect())
    }

    #[test]
    fn a_file_read_in_parts_gives_the_values_positions_and_errors_of_the_whole() {
        let many = "é: [1, two]\nrun: |\n  ---\n  x\n# end\n---\n".repeat(50);
        for text in [
            "",
            "---\n---\n---\na:\n---\n",
            "%YAML 1.2\n---\na: 1\n",
            "a: |+\n  x\n\n---\nb: 2",
            "a: &x 1\n---\nb: *x\n",
            "a: 'x\n---\ny'\n",
            "a: [1\n---\nb: 2\n",
            "a: 1\n---\nb: 1\nb: 2\n",
        ] {
            for text in [text.to_owned(), format!("{many}{text}")] {
                let in_parts = read(&text, |file, errors| parse_all(&[file], errors));
                assert_eq!(in_parts, read(&text, parse), "{text}");
            }
        }
    }
}

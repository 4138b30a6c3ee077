//! An image with a `matrix`, which stands for one image for each cell.
//!
//! Its sizes, types and flags may be templates too, so the document is rendered for a cell before it is given a type.
//! An image without a matrix is never rendered, and `{{` in its files stays text.

use super::Image;
use crate::decode::decode;
use crate::load::COMMON_KEYS;
use crate::yaml::Value;
use crate::{Cell, Matrix, Node, Recipe, Scope, Text, is_template};
use boardrig_core::{Error, Result};
use std::collections::BTreeMap;

const MATRIX: &str = "matrix";

impl Image {
    /// Whether this document of an image must be rendered before it is decoded.
    pub(crate) fn has_matrix(document: &Node) -> bool {
        document.get(MATRIX).is_some_and(|matrix| !matrix.is_null())
    }

    /// The first cell, which stands for the recipe until the planner asks for each.
    pub(crate) fn first_cell(document: &Node, errors: &mut Vec<Error>) -> Option<Image> {
        let matrix: Matrix = decode(document.get(MATRIX)?, &[], errors)?;
        let cells = matrix.image_cells().map_err(|error| errors.push(error)).ok()?;
        decode_cell(document, cells.first()?, errors)
    }

    /// One cell of a recipe that has a matrix, checked as any image is.
    pub fn of_cell(recipe: &Recipe, cell: &Cell) -> Result<Image, Vec<Error>> {
        let mut errors = Vec::new();
        let Some(image) = decode_cell(&recipe.node, cell, &mut errors).filter(|_| errors.is_empty()) else {
            return Err(errors);
        };
        image.check(&recipe.name, &mut errors);
        if errors.is_empty() { Ok(image) } else { Err(errors) }
    }

    /// What its cache key holds of the recipe. A cell's has nothing of the other cells, so they do not change its bytes.
    pub fn content<'a>(&'a self, recipe: &'a Recipe) -> BTreeMap<&'a str, serde_json::Value> {
        let mut content = crate::project::content(self.rendered.as_ref().unwrap_or(&recipe.node));
        content.remove(MATRIX);
        content
    }
}

fn decode_cell(document: &Node, cell: &Cell, errors: &mut Vec<Error>) -> Option<Image> {
    let scope = Scope::default().with(MATRIX, cell);
    let mut entries = Vec::new();
    for (key, value) in document.entries()? {
        let is_fixed = key.text().is_some_and(|key| key == MATRIX || COMMON_KEYS.contains(&key));
        let rendered = if is_fixed { Ok(value.clone()) } else { render(value, key.text(), &scope) };
        entries.push((key.clone(), rendered.map_err(|error| errors.push(error)).ok()?));
    }
    let rendered = Node { value: Value::Map(entries.into()), span: document.span.clone() };
    let image: Image = decode(&rendered, &COMMON_KEYS, errors)?;
    Some(Image { rendered: Some(rendered), ..image })
}

/// Renders every value below `key`. That of `run` is a shell script, in which a matrix value stays one word.
fn render(node: &Node, key: Option<&str>, scope: &Scope) -> Result<Node> {
    let value = match &node.value {
        Value::Scalar { text, .. } if is_template(text) => {
            let template = Text { value: text.to_string(), span: node.span.clone() };
            let text = if key == Some("run") { scope.script(&template)? } else { scope.text(&template)?.value };
            Value::Scalar { text: text.into(), plain: false }
        }
        Value::Scalar { .. } => node.value.clone(),
        Value::List(items) => Value::List(items.iter().map(|item| render(item, key, scope)).collect::<Result<_>>()?),
        Value::Map(entries) => {
            let rendered = entries.iter().map(|(key, value)| Ok((key.clone(), render(value, key.text(), scope)?)));
            Value::Map(rendered.collect::<Result<_>>()?)
        }
    };
    Ok(Node { value, span: node.span.clone() })
}

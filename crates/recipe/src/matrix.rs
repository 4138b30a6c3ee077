//! A matrix: axes, minus `exclude`, plus `include`.
//!
//! A [`Matrix`] is what a recipe says, and it expands to [`Cell`]s, each of which becomes a task. Its size is checked before
//! any cell is made, so that a short recipe cannot exhaust the memory.

use super::decode::FromNode;
use super::values::deserialize_from_node;
use super::yaml::{self, Node, Value};
use super::{At, Axes};
use boardrig_core::{Result, text};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::{self, Deserialize, Deserializer};
use std::collections::{BTreeMap, HashSet};

const MAX_CELLS: usize = 100_000;
const MAX_AXES: usize = 32;
/// Of the names and values in all cells together.
const MAX_TEXT: usize = 64 << 20;
/// Axes that come from a benchmark's `boards`, `models` and backends.
const RESERVED_AXES: [&str; 3] = ["board", "model", "backend"];

/// One value of an axis, as typed.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String")]
pub struct AxisValue {
    pub text: String,
    plain: bool,
}

impl From<&str> for AxisValue {
    fn from(text: &str) -> Self {
        AxisValue { text: text.to_owned(), plain: false }
    }
}

impl FromNode for AxisValue {
    fn from_node<'de, D: Deserializer<'de>>(node: Node, deserializer: D) -> Result<Self, D::Error> {
        let plain = matches!(node.value, Value::Scalar { plain: true, .. });
        Ok(AxisValue { text: String::deserialize(deserializer)?, plain })
    }
}
deserialize_from_node!(AxisValue);

impl serde::Serialize for AxisValue {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        yaml::serialize_scalar(&self.text, self.plain, serializer)
    }
}

/// One combination of a matrix: a value for each axis.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Cell(pub BTreeMap<String, AxisValue>);

impl Cell {
    /// The value of an axis, as typed.
    pub fn get(&self, axis: &str) -> Option<&str> {
        self.0.get(axis).map(|value| value.text.as_str())
    }

    /// The cell with one more axis, or another value for it.
    pub fn with(mut self, axis: &str, value: &str) -> Self {
        self.0.insert(axis.to_owned(), value.into());
        self
    }

    /// The cell with a value that templates read as they would an unquoted one, so that `3` is a number.
    pub fn with_unquoted(mut self, axis: &str, value: &str) -> Self {
        self.0.insert(axis.to_owned(), AxisValue { text: value.to_owned(), plain: true });
        self
    }

    /// The values as plain text, as references and results hold them.
    pub fn axes(&self) -> Axes {
        self.0.iter().map(|(axis, value)| (axis.clone(), value.text.clone())).collect()
    }

    /// Whether it has all of these values.
    pub fn has(&self, axes: &Axes) -> bool {
        axes.iter().all(|(axis, value)| self.get(axis) == Some(value))
    }
}

/// An entry of `exclude` or `include`.
type PartialCell = IndexMap<String, At<AxisValue>>;

/// Axes and their values. Each combination is a cell.
#[derive(Clone, Debug, Default, JsonSchema)]
pub struct Matrix {
    #[schemars(flatten, with = "BTreeMap<String, Vec<AxisValue>>")]
    axes: Vec<(At<String>, Vec<At<AxisValue>>)>,
    /// Removes the cells that match an entry, such as `{size: 320, precision: fp32}`.
    exclude: Vec<At<PartialCell>>,
    /// Adds cells, such as `{size: 640, precision: int8}`.
    include: Vec<At<PartialCell>>,
}

impl<'de> Deserialize<'de> for Matrix {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Keys;
        impl<'de> de::Visitor<'de> for Keys {
            type Value = Matrix;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a map of axes")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Matrix, A::Error> {
                let mut matrix = Matrix::default();
                while let Some(key) = map.next_key::<At<String>>()? {
                    match key.as_str() {
                        "exclude" => matrix.exclude = map.next_value()?,
                        "include" => matrix.include = map.next_value()?,
                        _ => matrix.axes.push((key, map.next_value()?)),
                    }
                }
                Ok(matrix)
            }
        }
        deserializer.deserialize_map(Keys)
    }
}

impl Matrix {
    /// The cells in the order written, for each of `outer`, which carry the reserved axes.
    pub fn cells_within(&self, outer: Vec<Cell>) -> Result<Vec<Cell>> {
        self.expand(outer, &RESERVED_AXES)
    }

    /// The cells of an image. It may have the axis `board`, which then follows the board of the benchmark that names it.
    pub fn image_cells(&self) -> Result<Vec<Cell>> {
        self.expand(vec![Cell::default()], &RESERVED_AXES[1..])
    }

    fn expand(&self, outer: Vec<Cell>, reserved_axes: &[&str]) -> Result<Vec<Cell>> {
        self.check_axes(&outer, reserved_axes)?;
        let mut cells = if self.axes.is_empty() && !self.include.is_empty() { Vec::new() } else { outer.clone() };
        for (axis, values) in &self.axes {
            let mut product = Vec::with_capacity(cells.len() * values.len());
            for cell in cells {
                // `repeat_n` moves the cell into its last copy.
                for (mut cell, value) in std::iter::repeat_n(cell, values.len()).zip(values) {
                    cell.0.insert(axis.value.clone(), value.value.clone());
                    product.push(cell);
                }
            }
            cells = product;
        }
        for pattern in &self.exclude {
            self.check_exclusion(pattern, &outer)?;
            cells.retain(|cell| !pattern.iter().all(|(axis, value)| cell.get(axis) == Some(&value.text)));
        }
        for extra in &self.include {
            let reserved = extra.iter().filter(|(axis, _)| reserved_axes.contains(&axis.as_str()));
            let reserved: Axes = reserved.map(|(axis, value)| (axis.clone(), value.text.clone())).collect();
            let before = cells.len();
            for mut cell in outer.iter().filter(|cell| cell.has(&reserved)).cloned() {
                cell.0.extend(extra.iter().map(|(axis, value)| (axis.clone(), value.value.clone())));
                cells.push(cell);
            }
            if cells.len() == before || cells.len() > MAX_CELLS || extra.keys().any(|axis| !is_axis(axis)) {
                let help =
                    "axes are plain names, and `board`, `model` and `backend` must be ones that the benchmark has";
                return Err(extra.error("this cell cannot be added").help(help));
            }
        }
        if cells.is_empty()
            && let Some(last) = self.exclude.last()
        {
            return Err(last.error("`exclude` removes every cell").help("leave at least one"));
        }
        if !self.include.is_empty() {
            let mut seen = HashSet::new();
            cells.retain(|cell| seen.insert(cell.axes()));
        }
        Ok(cells)
    }

    /// The cells in the order written, for a recipe without reserved axes.
    pub fn cells(&self) -> Result<Vec<Cell>> {
        self.cells_within(vec![Cell::default()])
    }

    /// Each axis, with the place that names it.
    pub fn names(&self) -> Vec<At<String>> {
        let mut names: Vec<_> = self.axes.iter().map(|(name, _)| name.clone()).collect();
        for (name, value) in self.include.iter().flat_map(|extra| extra.iter()) {
            if !RESERVED_AXES.contains(&name.as_str()) && names.iter().all(|known| known.value != *name) {
                names.push(value.with_value(name.clone()));
            }
        }
        names
    }

    /// Every value that each axis has in some cell.
    pub fn values(&self) -> BTreeMap<&str, Vec<&AxisValue>> {
        let mut all = BTreeMap::<&str, Vec<&AxisValue>>::new();
        for (axis, values) in &self.axes {
            all.entry(axis).or_default().extend(values.iter().map(|value| &value.value));
        }
        for (axis, value) in self.include.iter().flat_map(|extra| extra.iter()) {
            all.entry(axis).or_default().push(value);
        }
        all
    }

    /// Whether every cell has this axis, apart from those that `include` adds.
    pub fn has_axis(&self, name: &str) -> bool {
        self.axes.iter().any(|(axis, _)| axis.value == name)
    }

    /// How many cells it has before `exclude`, without making them. One that will be refused has none.
    pub fn size(&self) -> usize {
        let product = self.axes.iter().fold(1, |size: usize, (_, values)| size.saturating_mul(values.len()));
        if product > MAX_CELLS { 0 } else { product + self.include.len() }
    }

    fn check_axes(&self, outer: &[Cell], reserved_axes: &[&str]) -> Result<()> {
        if let Some((axis, _)) = self.axes.get(MAX_AXES) {
            return Err(axis.error(format!("the matrix has more than {MAX_AXES} axes")).help("move some to `params`"));
        }
        let mut size = outer.len();
        let mut text_per_cell = 0;
        for (axis, values) in &self.axes {
            if reserved_axes.contains(&axis.as_str()) {
                let help = format!("a benchmark lists these under `{}s:`; elsewhere, choose another name", axis.value);
                return Err(axis.error(format!("`{}` is a reserved axis", axis.value)).help(help));
            }
            if !is_axis(axis) {
                let error = axis.error(format!("`{}` cannot name an axis", axis.value));
                return Err(error.help("use letters, digits, `_` and `-`"));
            }
            if values.is_empty() {
                return Err(axis.error(format!("axis `{}` has no values", axis.value)).help("list at least one"));
            }
            let mut seen = HashSet::new();
            if let Some(twice) = values.iter().find(|value| !seen.insert(&value.text)) {
                let error = twice.error(format!("axis `{}` lists `{}` twice", axis.value, twice.text));
                return Err(error.help("remove one"));
            }
            size = size.saturating_mul(values.len());
            if size > MAX_CELLS {
                return Err(axis.error(format!("the matrix has more than {MAX_CELLS} cells")).help("split the recipe"));
            }
            text_per_cell += axis.len() + values.iter().map(|value| value.text.len()).sum::<usize>() / values.len();
            if size * text_per_cell > MAX_TEXT {
                let error = axis.error(format!("the matrix's cells hold more than {} MiB of text", MAX_TEXT >> 20));
                return Err(error.help("give the values short names, and look the long ones up in `params`"));
            }
        }
        Ok(())
    }

    /// A misspelt exclusion would silently exclude nothing.
    fn check_exclusion(&self, pattern: &PartialCell, outer: &[Cell]) -> Result<()> {
        for (axis, value) in pattern {
            let own = self.axes.iter().filter(|(name, _)| name.value == *axis).flat_map(|(_, values)| values);
            let mut known: Vec<&str> =
                own.map(|value| value.text.as_str()).chain(outer.iter().filter_map(|cell| cell.get(axis))).collect();
            known.dedup();
            if known.is_empty() {
                let help = text::suggest(axis, self.axes.iter().map(|(name, _)| name.as_str()));
                return Err(value.error(format!("the matrix has no axis `{axis}`")).help(help));
            }
            if !known.contains(&value.text.as_str()) {
                let error = value.error(format!("axis `{axis}` has no value `{}`", value.text));
                return Err(error.help(text::suggest(&value.text, known)));
            }
        }
        Ok(())
    }
}

fn is_axis(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

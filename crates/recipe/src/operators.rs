//! Runs a template with operators that understand YAML scalars: `0.50 * 2` is 1, and `'v' ~ 1.10` is `v1.10`.
//!
//! minijinja's operators cannot be overloaded. So in the compiled template each one is reached by a detour, on which a
//! filter replaces its operands by the side of them that it needs. This uses minijinja's unstable interface, which is
//! why its version is pinned.

use super::scalar::{is_spelled, meaning, spelling};
use boardrig_core::locked;
use minijinja::machinery::{self, Instruction, Instructions};
use minijinja::value::{Rest, Value, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// What minijinja's filters return.
type Result<T> = std::result::Result<T, Error>;

/// How many values one operation may visit. A template can nest far more than it has the fuel to spell out.
pub(super) const MAX_VISITS: usize = 1_000_000;

/// How many compiled templates are kept until the process ends, and how long their text may be.
pub(super) const MAX_KEPT: usize = 256;
const MAX_KEPT_SIZE: usize = 16 << 10;

/// Replaces the operands of an operation. There are as many afterwards as before.
pub(super) type Preparation = fn(&[Value]) -> Result<Vec<Value>>;

/// Under names that a template cannot write.
const PREPARATIONS: [(&str, Preparation); 7] = [
    ("$arithmetic", for_arithmetic),
    ("$addition", for_addition),
    ("$equality", for_equality),
    ("$order", for_order),
    ("$membership", for_membership),
    ("$subscript", for_subscript),
    ("$slice", for_slice),
];

pub(super) fn add_to(environment: &mut Environment) {
    for (name, prepare) in PREPARATIONS {
        environment.add_filter(name, move |operands: Rest<Value>| -> Result<Vec<Value>> {
            // Unpacking leaves a list's first item on top of the stack, where the last operand belongs.
            Ok(prepare(&operands)?.into_iter().rev().collect())
        });
    }
}

/// Renders a template. The cells of a matrix share theirs, so the first few that a run meets are compiled only once.
pub(super) fn render(environment: &'static Environment, source: &str, names: Value) -> Result<String> {
    let rendered = match kept_program(environment, source) {
        Some(program) => program.run(environment, names),
        None => Program::compile(environment, source, false)?.run(environment, names),
    };
    Ok(rendered?.0)
}

/// `None` for a template that has a mistake, or that there is no room for. All environments have one syntax, so any
/// of them can run the result.
fn kept_program(environment: &'static Environment, source: &str) -> Option<&'static Program<'static>> {
    static KEPT: Mutex<BTreeMap<&str, Option<&Program>>> = Mutex::new(BTreeMap::new());
    let mut kept = locked(&KEPT);
    if !kept.contains_key(source) && kept.len() < MAX_KEPT && source.len() <= MAX_KEPT_SIZE {
        let source = source.to_owned().leak();
        kept.insert(
            source,
            Program::compile(environment, source, false).ok().map(|program| &*Box::leak(program.into())),
        );
    }
    *kept.get(source)?
}

/// The value of a template that is one `{{ … }}` and nothing else. For any other it is `None`, and nothing is run.
pub(super) fn evaluate(environment: &Environment, source: &str, names: Value) -> Result<Option<Value>> {
    let is_one_expression =
        source.starts_with("{{") && source.ends_with("}}") && !super::is_template(&source["{{".len()..]);
    if is_one_expression {
        Ok(Program::compile(environment, source, true)?.run(environment, names)?.1)
    } else {
        Ok(None)
    }
}

/// A compiled template with its detours.
struct Program<'a> {
    instructions: Instructions<'a>,
    blocks: BTreeMap<&'a str, Instructions<'a>>,
}

impl<'a> Program<'a> {
    /// With `keep_value`, the last instruction leaves its value for `run` rather than printing it.
    fn compile(environment: &'a Environment, source: &'a str, keep_value: bool) -> Result<Self> {
        let template = environment.template_from_str(source)?;
        let compiled = machinery::get_compiled_template(&template);
        let blocks = compiled.blocks.iter().map(|(name, block)| (*name, with_detours(block, false))).collect();
        Ok(Program { instructions: with_detours(&compiled.instructions, keep_value), blocks })
    }

    /// The output, and the value that was kept.
    fn run(&self, environment: &'a Environment, names: Value) -> Result<(String, Option<Value>)> {
        let mut output = String::with_capacity(2 * self.instructions.source().len());
        let mut sink = machinery::make_string_output(&mut output);
        let (value, _) =
            machinery::eval(environment, &self.instructions, names, &self.blocks, &mut sink, AutoEscape::None)?;
        drop(sink);
        Ok((output, value))
    }
}

/// The same program with its detours appended, so that every instruction keeps its address and no jump has to move.
fn with_detours<'a>(original: &Instructions<'a>, keep_value: bool) -> Instructions<'a> {
    const END: Instruction = Instruction::Jump(u32::MAX);
    const UNCACHED: u8 = !0;
    let program: Vec<_> = (0..).map_while(|address| Some((address, original.get(address)?))).collect();
    let mut copy = Instructions::new(original.name(), original.source());
    for (address, instruction) in &program {
        let is_kept = keep_value && matches!(instruction, Instruction::Emit) && original.get(address + 1).is_none();
        add(&mut copy, if is_kept { END } else { (*instruction).clone() }, original, *address);
    }
    copy.add(END);
    for (address, instruction) in program {
        let Some((filter, count)) = preparation_for(instruction) else { continue };
        let detour = add(&mut copy, Instruction::ApplyFilter(filter, Some(count), UNCACHED), original, address);
        copy.add(Instruction::UnpackList(count.into()));
        copy.add(instruction.clone());
        copy.add(Instruction::Jump(address + 1));
        *copy.get_mut(address).expect("it was copied above") = Instruction::Jump(detour);
    }
    copy
}

/// Adds an instruction whose errors point where those of the original's `address` do.
fn add<'a>(to: &mut Instructions<'a>, what: Instruction<'a>, original: &Instructions, address: u32) -> u32 {
    match original.get_span(address) {
        Some(span) => to.add_with_span(what, span),
        None => to.add_with_line(what, original.get_line(address).unwrap_or(0) as u16),
    }
}

/// The filter that prepares an instruction's operands, and their number.
fn preparation_for(instruction: &Instruction) -> Option<(&'static str, u16)> {
    use Instruction::*;
    Some(match instruction {
        Neg => ("$arithmetic", 1),
        Sub | Mul | Div | IntDiv | Rem | Pow => ("$arithmetic", 2),
        Add => ("$addition", 2),
        Eq | Ne => ("$equality", 2),
        Lt | Lte | Gt | Gte => ("$order", 2),
        In => ("$membership", 2),
        GetItem => ("$subscript", 2),
        Slice => ("$slice", 4),
        // A link of `a < b < c`. minijinja does not export the operator's type, so it is told by its name.
        CompareAndPreserve(operator) => match format!("{operator:?}").as_str() {
            "Eq" | "Ne" => ("$equality", 2),
            "In" | "NotIn" => ("$membership", 2),
            _ => ("$order", 2),
        },
        _ => return None,
    })
}

pub(super) fn for_arithmetic(operands: &[Value]) -> Result<Vec<Value>> {
    Ok(operands.iter().map(meaning).collect())
}

/// Beside text, `+` joins.
fn for_addition(operands: &[Value]) -> Result<Vec<Value>> {
    if !operands.iter().any(is_text) {
        return for_arithmetic(operands);
    }
    Ok(operands.iter().map(spelling).collect())
}

/// Makes the left operand the same as the right one if the two are equal.
pub(super) fn for_equality(operands: &[Value]) -> Result<Vec<Value>> {
    match operands {
        [left, right] if equal(left, right, &mut { MAX_VISITS })? => Ok(vec![right.clone(), right.clone()]),
        _ => Ok(operands.to_vec()),
    }
}

/// minijinja puts all text above all numbers, which would make `'0.5' > 0.9` true.
pub(super) fn for_order(operands: &[Value]) -> Result<Vec<Value>> {
    let meanings = for_arithmetic(operands)?;
    let number = operands.iter().find(|operand| meaning(operand).is_number());
    let other = operands.iter().find(|operand| is_text(operand) || meaning(operand).is_none());
    if let (Some(number), Some(other)) = (number, other) {
        let message = format!("`{other}` is not a number, so it is neither above nor below {number}");
        return Err(Error::new(ErrorKind::InvalidOperation, format!("{message} (write a number without quotes)")));
    }
    Ok(meanings)
}

/// For `item in container`: replaces the item by the member that equals it.
pub(super) fn for_membership(operands: &[Value]) -> Result<Vec<Value>> {
    let [item, container] = operands else { return Ok(operands.to_vec()) };
    if is_text(container) || is_spelled(container) {
        return Ok(vec![spelling(item), spelling(container)]);
    }
    Ok(vec![member_like(item, container)?, container.clone()])
}

/// For `container[key]`. The keys of a recipe's maps are text.
fn for_subscript(operands: &[Value]) -> Result<Vec<Value>> {
    let [container, key] = operands else { return Ok(operands.to_vec()) };
    if container.kind() == ValueKind::Map && container.get_item(key)?.is_undefined() {
        return Ok(vec![container.clone(), member_like(key, container)?]);
    }
    for_slice(operands)
}

/// For `text[start:stop:step]`.
fn for_slice(operands: &[Value]) -> Result<Vec<Value>> {
    let mut prepared = for_arithmetic(operands)?;
    prepared[0] = spelling(&operands[0]);
    Ok(prepared)
}

/// The item of a list or the key of a map that equals `wanted`, or else `wanted` itself.
fn member_like(wanted: &Value, container: &Value) -> Result<Value> {
    let mut visits = MAX_VISITS;
    for member in container.try_iter().into_iter().flatten() {
        if equal(wanted, &member, &mut visits)? {
            return Ok(member);
        }
    }
    Ok(wanted.clone())
}

/// A scalar equals text that spells it, and any other value that means the same.
fn equal(left: &Value, right: &Value, visits: &mut usize) -> Result<bool> {
    *visits = visits.checked_sub(1).ok_or(ErrorKind::OutOfFuel)?;
    if left.is_undefined() || right.is_undefined() {
        return Ok(false);
    }
    if is_text(left) || is_text(right) {
        return Ok(spelling(left) == spelling(right));
    }
    let is_map = left.kind() == ValueKind::Map;
    if left.kind() != right.kind() || !is_map && left.kind() != ValueKind::Seq {
        return Ok(meaning(left) == meaning(right));
    }
    if left.len() != right.len() {
        return Ok(false);
    }
    for (position, item) in left.try_iter()?.enumerate() {
        let key = if is_map { item } else { Value::from(position) };
        if !equal(&left.get_item(&key)?, &right.get_item(&key)?, visits)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_text(value: &Value) -> bool {
    value.kind() == ValueKind::String
}

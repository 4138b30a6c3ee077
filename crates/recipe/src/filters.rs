//! minijinja's filters, tests and functions, each given the side of a YAML scalar that it needs.
//!
//! Those that are not named here either print their argument, which gives the text as typed, or pass it on untouched.

use super::operators::{MAX_VISITS, Preparation, for_arithmetic, for_equality, for_membership, for_order};
use super::scalar::{Spelled, is_spelled, meaning, spelling};
use minijinja::value::{Kwargs, Rest, Value, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, filters, functions, tests};

/// Marks text that JSON is to hold as a number. No value of a recipe has this character.
const NUMBER_MARK: char = '\0';

pub(super) fn add_to(environment: &mut Environment) {
    let filters: [(&[&str], Value, Preparation); 13] = [
        (&["abs"], Value::from_function(filters::abs), for_arithmetic),
        (&["float"], Value::from_function(filters::float), for_arithmetic),
        (&["int"], Value::from_function(filters::int), for_int),
        (&["round"], Value::from_function(filters::round), for_arithmetic),
        (&["batch"], Value::from_function(filters::batch), for_arithmetic),
        (&["slice"], Value::from_function(filters::slice), for_arithmetic),
        (&["sum"], Value::from_function(filters::sum), for_sum),
        (&["min"], Value::from_function(filters::min), for_sorting),
        (&["max"], Value::from_function(filters::max), for_sorting),
        (&["sort"], Value::from_function(filters::sort), for_sorting),
        (&["unique"], Value::from_function(filters::unique), for_sorting),
        (&["length", "count"], Value::from_function(filters::length), for_text),
        (&["split"], Value::from_function(filters::split), for_text),
    ];
    for (names, builtin, prepare) in filters {
        for name in names {
            environment.add_filter(*name, prepared(builtin.clone(), prepare));
        }
    }
    let tests: [(&[&str], Value, Preparation); 17] = [
        (&["none"], Value::from_function(tests::is_none), for_arithmetic),
        (&["boolean"], Value::from_function(tests::is_boolean), for_arithmetic),
        (&["true"], Value::from_function(tests::is_true), for_arithmetic),
        (&["false"], Value::from_function(tests::is_false), for_arithmetic),
        (&["number"], Value::from_function(tests::is_number), for_arithmetic),
        (&["integer", "int"], Value::from_function(tests::is_integer), for_arithmetic),
        (&["float"], Value::from_function(tests::is_float), for_arithmetic),
        (&["odd"], Value::from_function(tests::is_odd), for_arithmetic),
        (&["even"], Value::from_function(tests::is_even), for_arithmetic),
        (&["divisibleby"], Value::from_function(tests::is_divisibleby), for_arithmetic),
        (&["eq", "equalto", "=="], Value::from_function(tests::is_eq), for_equality),
        (&["ne", "!="], Value::from_function(tests::is_ne), for_equality),
        (&["lt", "lessthan", "<"], Value::from_function(tests::is_lt), for_order),
        (&["le", "<="], Value::from_function(tests::is_le), for_order),
        (&["gt", "greaterthan", ">"], Value::from_function(tests::is_gt), for_order),
        (&["ge", ">="], Value::from_function(tests::is_ge), for_order),
        (&["in"], Value::from_function(tests::is_in), for_membership),
    ];
    for (names, builtin, prepare) in tests {
        for name in names {
            environment.add_test(*name, prepared(builtin.clone(), prepare));
        }
    }
    environment.add_function("range", prepared(Value::from_function(functions::range), for_arithmetic));
    environment.add_filter("format", format);
    environment.add_filter("tojson", tojson);
}

/// A built-in whose arguments are prepared first.
fn prepared(
    builtin: Value,
    prepare: Preparation,
) -> impl Fn(&mut State, Rest<ValueOrKwargs>) -> Result<Value, Error> + Send + Sync + 'static {
    move |state, arguments| builtin.call(state, &prepare(&values(arguments))?)
}

fn values(arguments: Rest<ValueOrKwargs>) -> Vec<Value> {
    arguments.0.into_iter().map(Value::from).collect()
}

/// `0755 | int(base=8)` reads the digits as they were typed.
fn for_int(arguments: &[Value]) -> Result<Vec<Value>, Error> {
    let keywords = arguments.last().filter(|last| last.is_kwargs());
    let names_base = keywords.is_some_and(|keywords| keywords.get_attr("base").is_ok_and(|base| !base.is_undefined()));
    let has_base = names_base || arguments.len() > 2 && !arguments[2].is_kwargs();
    if has_base { for_text(arguments) } else { for_arithmetic(arguments) }
}

fn for_text(arguments: &[Value]) -> Result<Vec<Value>, Error> {
    change_first(arguments, spelling)
}

fn for_sum(arguments: &[Value]) -> Result<Vec<Value>, Error> {
    change_first(&for_arithmetic(arguments)?, meaning)
}

/// Only values of one type are ordered by what they mean. As `Spelled`, they come out as they were typed.
fn for_sorting(arguments: &[Value]) -> Result<Vec<Value>, Error> {
    change_first(arguments, |value| {
        if value.is_number() {
            return Value::from_object(Spelled { text: value.to_string(), meaning: value.clone() });
        }
        value.clone()
    })
}

/// Changes the scalars in the value that a filter is applied to.
fn change_first(arguments: &[Value], change: fn(&Value) -> Value) -> Result<Vec<Value>, Error> {
    let mut arguments = arguments.to_vec();
    if let Some(first) = arguments.first_mut() {
        *first = change_scalars(first, change, &mut { MAX_VISITS })?;
    }
    Ok(arguments)
}

fn change_scalars(value: &Value, change: fn(&Value) -> Value, visits: &mut usize) -> Result<Value, Error> {
    let weight = 1 + value.as_str().map_or(0, str::len) / 64;
    *visits = visits.checked_sub(weight).ok_or(ErrorKind::OutOfFuel)?;
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.map(|item| change_scalars(&item, change, visits));
            Ok(Value::from(items.collect::<Result<Vec<_>, _>>()?))
        }
        ValueKind::Map => {
            let mut entries = Vec::new();
            for key in value.try_iter()? {
                let item = change_scalars(&value.get_item(&key)?, change, visits)?;
                entries.push((key, item));
            }
            Ok(Value::from_pairs(entries))
        }
        _ => Ok(change(value)),
    }
}

/// `%s` prints a scalar as typed. A format that needs numbers refuses that, and gets the numbers.
fn format(state: &mut State, arguments: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let builtin = Value::from_function(filters::format);
    let arguments = values(arguments);
    let as_typed: Vec<Value> =
        arguments.iter().map(|value| if is_spelled(value) { spelling(value) } else { value.clone() }).collect();
    builtin.call(state, &as_typed).or_else(|_| builtin.call(state, &for_arithmetic(&arguments)?))
}

/// A number keeps its spelling where JSON allows it. Digits behind a leading zero, such as a file mode, stay text.
fn tojson(value: &Value, indent: Option<Value>, options: Kwargs) -> Result<Value, Error> {
    let marked = change_scalars(value, for_json, &mut { MAX_VISITS })?;
    let json = filters::tojson(&marked, indent, options)?.to_string();
    let mut pieces = json.split("\"\\u0000");
    let start = pieces.next().unwrap_or_default().to_owned();
    Ok(Value::from(pieces.fold(start, |json, piece| json + &piece.replacen('"', "", 1))))
}

fn for_json(value: &Value) -> Value {
    let Some(Spelled { text, meaning }) = value.downcast_object_ref() else { return value.clone() };
    if serde_json::from_str::<serde_json::Number>(text).is_ok() {
        Value::from(format!("{NUMBER_MARK}{text}"))
    } else if text.bytes().all(|byte| byte.is_ascii_digit()) {
        Value::from(text.as_str())
    } else {
        meaning.clone()
    }
}

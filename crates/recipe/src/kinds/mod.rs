//! The kinds of recipe. Each has a struct that `decode` fills, and a `check` for what its types cannot say.
//!
//! The doc comments on these structs' fields are the descriptions in `boardrig schema`, so they are written for users.
//! A new kind needs its struct, its `check`, and a line in `kinds!` below.

mod adb;
mod backend;
mod benchmark;
mod board;
mod board_type;
mod dataset;
mod image;
mod kernel_module;
mod labgrid;
mod model;
mod model_io;
mod model_variant;
mod parser;
mod pipeline;
mod qemu;
mod report;
mod source;
mod ssh;
mod step;
mod toolchain;

pub use adb::*;
pub use backend::*;
pub use benchmark::*;
pub use board::*;
pub use board_type::*;
pub use dataset::*;
pub use image::*;
pub use kernel_module::*;
pub use labgrid::*;
pub use model::*;
pub use model_io::*;
pub use model_variant::*;
pub use parser::*;
pub use pipeline::*;
pub use qemu::*;
pub use report::*;
pub use source::*;
pub use ssh::*;
pub use step::*;
pub use toolchain::*;

use super::decode::decode;
use super::{Node, Recipe, Text};
use boardrig_core::{Error, Span, text};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use std::sync::Arc;

/// The struct of one kind.
pub trait Typed: Sized {
    /// The `kind` of the recipes that have this struct.
    const KIND: Kind;

    /// The recipe's content, if it is of this kind and could be read.
    fn of(recipe: &Recipe) -> Option<&Arc<Self>>;
}

macro_rules! kinds {
    ($($name:literal => $kind:ident,)*) => {
        /// A recipe's `kind`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($kind,)*
        }

        /// The content of a recipe of any kind.
        #[derive(Clone, Debug)]
        pub enum Body {
            $($kind(Arc<$kind>),)*
        }

        impl Kind {
            /// Every kind, in the order in which messages list them.
            pub const ALL: &[Kind] = &[$(Kind::$kind,)*];

            /// The derived schema of this kind's own keys.
            pub(super) fn schema(self, generator: &mut SchemaGenerator) -> Schema {
                match self {
                    $(Kind::$kind => $kind::json_schema(generator),)*
                }
            }

            /// The word that a recipe has as its `kind`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Kind::$kind => $name,)*
                }
            }
        }

        impl Body {
            pub(super) fn decode(kind: Kind, node: &Node, common: &[&'static str], errors: &mut Vec<Error>) -> Option<Body> {
                match kind {
                    Kind::Image if Image::has_matrix(node) => Image::first_cell(node, errors).map(Arc::new).map(Body::Image),
                    $(Kind::$kind => decode(node, common, errors).map(Body::$kind),)*
                }
            }

            /// `name` is the recipe's, for errors about the recipe as a whole.
            pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
                match self {
                    $(Body::$kind(recipe) => recipe.check(name, errors),)*
                }
            }
        }

        $(impl Typed for $kind {
            const KIND: Kind = Kind::$kind;

            fn of(recipe: &Recipe) -> Option<&Arc<Self>> {
                match &recipe.body {
                    Some(Body::$kind(body)) => Some(body),
                    _ => None,
                }
            }
        })*
    };
}

kinds! {
    "source" => Source,
    "toolchain" => Toolchain,
    "step" => Step,
    "kernel-module" => KernelModule,
    "image" => Image,
    "dataset" => Dataset,
    "model" => Model,
    "backend" => Backend,
    "parser" => Parser,
    "board-type" => BoardType,
    "board" => Board,
    "benchmark" => Benchmark,
    "report" => Report,
    "pipeline" => Pipeline,
}

impl Kind {
    /// The kind with this name, in any letter case.
    pub fn named(name: &str) -> Option<Kind> {
        Kind::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }
}

/// Requires that `owner`, which is written at `span`, has exactly one of some keys. Each comes with whether it is set.
fn exactly_one(owner: &str, span: &Span, keys: &[(&str, bool)], errors: &mut Vec<Error>) {
    let given = keys.iter().filter(|(_, is_set)| *is_set);
    let error = match given.clone().count() {
        1 => return,
        0 => {
            let all = text::list(keys.iter().map(|(key, _)| format!("`{key}`")));
            Error::usage(format!("`{owner}` is incomplete")).help(format!("add one of {all}"))
        }
        _ => {
            let given = text::list(given.map(|(key, _)| format!("`{key}`")));
            Error::usage(format!("`{owner}` has {given}, which exclude each other")).help("keep one")
        }
    };
    errors.push(error.at(span));
}

/// Whether the text is an `http://` or `https://` URL.
fn is_http_url(text: &str) -> bool {
    url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

/// Whether the text starts with an ASCII letter or digit, and has only those and `symbols`.
pub(super) fn is_word(text: &str, symbols: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || symbols.contains(c))
}

//! The kinds of recipe. Each has a struct, and a `check` for what its types cannot say.

mod benchmark;
mod board;
mod image;
mod kernel_module;
mod labgrid;
mod model;
mod parser;
mod pipeline;
mod qemu;
mod report;
mod source;
mod step;
mod toolchain;

pub use benchmark::*;
pub use board::*;
pub use image::*;
pub use kernel_module::*;
pub use labgrid::*;
pub use model::*;
pub use parser::*;
pub use pipeline::*;
pub use qemu::*;
pub use report::*;
pub use source::*;
pub use step::*;
pub use toolchain::*;

use super::decode::decode;
use super::{Node, Recipe, Text};
use boardrig_core::Error;
use std::sync::Arc;

/// The struct of one kind.
pub trait Typed: Sized {
    const KIND: Kind;

    /// The recipe's content, if it is of this kind and could be read.
    fn of(recipe: &Recipe) -> Option<&Arc<Self>>;
}

macro_rules! kinds {
    ($($name:literal => $kind:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($kind,)*
        }

        #[derive(Clone, Debug)]
        pub enum Body {
            $($kind(Arc<$kind>),)*
        }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$kind,)*];

            pub(super) fn schema(self) -> serde_json::Value {
                match self {
                    $(Kind::$kind => super::schema::of::<$kind>(),)*
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Kind::$kind => $name,)*
                }
            }
        }

        impl Body {
            pub(super) fn decode(kind: Kind, node: &Node, common: &[&'static str], errors: &mut Vec<Error>) -> Option<Body> {
                match kind {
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
    pub fn named(name: &str) -> Option<Kind> {
        Kind::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }
}

/// Requires exactly one of some keys; `given` says which of them a recipe has.
fn exactly_one(owner: &Text, given: &[(&str, bool)], errors: &mut Vec<Error>) {
    let quoted = |all: bool| {
        boardrig_core::text::list(given.iter().filter(|(_, set)| all || *set).map(|(key, _)| format!("`{key}`")))
    };
    match given.iter().filter(|(_, set)| *set).count() {
        1 => {}
        0 => errors
            .push(owner.error(format!("`{}` is incomplete", owner.value)).help(format!("add one of {}", quoted(true)))),
        _ => errors.push(
            owner.error(format!("`{}` has {}, which exclude each other", owner.value, quoted(false))).help("keep one"),
        ),
    }
}

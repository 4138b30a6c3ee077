//! YAML to typed, validated recipes with source positions; templates; the embedded catalog.
//!
//! `load` finds a project's files, `yaml` parses them, and `decode` gives each document one of the types in `kinds`. The
//! result is a `Project`. A recipe is checked here as far as it can be alone; what needs other recipes or a matrix cell
//! is checked by the planner.
//!
//! A `Script` is rendered by `template`, with its values quoted by `shell`. `outline` finds the commands in the result,
//! and `guard` rewrites it so that none can fail unseen. `edit` is the one place that writes a recipe.

mod arch;
mod archived;
mod catalog;
mod decode;
mod edit;
mod filters;
mod guard;
mod kinds;
mod load;
mod matrix;
mod operators;
mod outline;
mod pattern;
mod project;
mod reference;
mod scalar;
pub mod schema;
mod script;
mod settings;
mod shell;
mod template;
pub mod units;
mod values;
mod version;
mod versions;
mod yaml;

pub use arch::arch_family;
pub use archived::{ARCHIVE_DIR, MOVED_PATHS, MovedPaths};
pub use catalog::{CATALOG_LOCK, is_searched_for_recipes, no_telemetry};
pub use edit::{Saved, save_variant};
pub use guard::{Jobs, guard, has_pipeline};
pub use kinds::*;
pub use matrix::{Cell, Matrix};
pub use outline::{Command, outline};
pub use pattern::Pattern;
pub use project::{Project, Recipe, STATE_DIR};
pub use reference::{Axes, Reference, cell_folder, file_name, inner_path, is_name, task_id};
pub use script::{KEY_ROOT, Rendered, Script, Shell, Words};
pub use settings::{CacheMode, Kubernetes, Settings};
pub use template::{Mistake, Scope, is_template, names_in};
pub use values::{At, Count, OneOrMore, Secret, Secrets, ShortOr, Text};
pub use version::VersionRange;
pub use versions::RecipeFiles;
pub use yaml::Node;

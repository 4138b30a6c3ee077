//! YAML to typed, validated recipes with source positions; templates; the embedded catalog.
//!
//! A recipe is checked here as far as it can be alone. What needs other recipes or a matrix cell is checked by `plan`.

mod catalog;
mod decode;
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
mod yaml;

pub use catalog::{CATALOG_LOCK, no_telemetry};
pub use guard::{Jobs, guard, has_pipeline};
pub use kinds::*;
pub use matrix::{Cell, Matrix};
pub use outline::outline;
pub use pattern::Pattern;
pub use project::{Project, Recipe, STATE_DIR};
pub use reference::{Axes, Reference, cell_folder, file_name, inner_path, is_name, task_id};
pub use script::{Rendered, Script, Shell, Words};
pub use settings::{CacheMode, Kubernetes, Settings};
pub use template::{Scope, is_template};
pub use values::{At, Secret, Secrets, ShortOr, Text};
pub use version::VersionRange;
pub use yaml::Node;

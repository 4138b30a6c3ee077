//! `boardrig schema`: prints one of the schemas that the `recipe` crate derives from its types. It needs no project.

use super::Context;
use boardrig_core::Result;
use boardrig_recipe::schema;

/// Print the JSON Schema of recipes, for completion in editors
#[derive(clap::Args)]
#[command(after_help = "Example:
  boardrig schema > boardrig.schema.json
and start a recipe file with:
  # yaml-language-server: $schema=../boardrig.schema.json")]
pub struct Args {
    /// Print the schema of boardrig.yaml instead
    #[arg(long)]
    settings: bool,
}

pub fn run(args: Args, context: &Context) -> Result<u8> {
    context.print(&format!("{:#}", if args.settings { schema::of_settings() } else { schema::of_recipes() }));
    Ok(0)
}

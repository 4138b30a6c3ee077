//! Recipes, the build engine and the commands around them.

#[path = "../support/mod.rs"]
mod support;

mod cache;
mod changes;
mod check;
mod commands;
mod docs;
mod gc;
mod install;
mod links;
mod loading;
mod out;
mod programs;
mod reruns;
mod scheduler;
mod schema;
mod scripts;
mod secrets;
mod steps;
mod values;
mod verify;

/// Shell text that tells the test that the script has started, and waits until the test lets it go on.
const PAUSE: &str = "touch @TMP@/started; while [ ! -e @TMP@/go ]; do sleep 0.02; done";

/// A step with one output, `o`. `keys` are further lines of the recipe.
fn step(name: &str, keys: &str, script: &str) -> String {
    format!("---\nkind: step\nname: {name}\n{keys}\noutputs: [o]\nrun: |\n  {}\n", script.replace('\n', "\n  "))
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(bytes))
}

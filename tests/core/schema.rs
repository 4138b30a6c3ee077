//! The schema, as an independent validator reads it.

use crate::support::Rig;
use std::process::Command;

const VALIDATE: &str = "
import json, sys, jsonschema, yaml
schema = json.load(open(sys.argv[1]))
jsonschema.Draft7Validator.check_schema(schema)
for path in sys.argv[2:]:
    for document in filter(None, yaml.safe_load_all(open(path))):
        document = json.loads(json.dumps(document, default=str))
        for error in jsonschema.Draft7Validator(schema).iter_errors(document):
            print(path, document.get('name'), error.json_path, error.message)
";

fn complaints(rig: &Rig, schema: &[&str], files: impl IntoIterator<Item = std::path::PathBuf>) -> String {
    rig.write("schema.json", rig.run(schema).exits(0).stdout);
    let output = Command::new("/usr/bin/python3")
        .args(["-c", VALIDATE])
        .arg(rig.path("schema.json"))
        .args(files)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_catalog_recipe_fits_the_schema() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let walk = |folder| {
        walkdir::WalkDir::new(root.join(folder)).into_iter().filter_entry(|entry| entry.file_name() != "files")
    };
    let all = ["recipes", "boards", "images", "pipelines", "reports"]
        .into_iter()
        .flat_map(walk)
        .map(|entry| entry.unwrap().into_path());
    let files: Vec<_> = all.filter(|path| path.extension().is_some_and(|extension| extension == "yaml")).collect();
    assert!(files.len() > 5);
    assert_eq!(complaints(&Rig::empty(), &["schema"], files), "");
    assert_eq!(complaints(&Rig::empty(), &["schema", "--settings"], [root.join("boardrig.yaml")]), "");
}

#[test]
fn the_schema_knows_nested_keys_and_choices() {
    let good = "{kind: step, name: good, matrix: {a: [1], exclude: [{a: 1}]}, secrets: {T: {env: U}}, outputs: o}";
    let bad = "{kind: step, name: key, resources: {cpu: 1}}\n---\n{kind: step, name: choice, shell: zsh}\n---\n\
               {kind: benchmark, name: deep, parse: {metrics: {m: {regexp: x}}}}";
    let rig = Rig::new(&format!("{good}\n---\n{bad}\n"));
    let said = complaints(&rig, &["schema"], [rig.path("recipes/main.yaml")]);
    let names: Vec<&str> = said.lines().filter_map(|line| line.split(' ').nth(1)).collect();
    assert_eq!(names, ["key", "choice", "deep"], "{said}");
}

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

/// The names of the recipes that the schema refuses.
fn refused(recipes: &[&str]) -> Vec<String> {
    let rig = Rig::new(&recipes.join("\n---\n"));
    let said = complaints(&rig, &["schema"], [rig.path("recipes/main.yaml")]);
    let mut names: Vec<String> = said.lines().filter_map(|line| line.split(' ').nth(1)).map(str::to_owned).collect();
    names.dedup();
    names
}

#[test]
fn the_schema_takes_every_spelling_that_a_recipe_may_use() {
    let recipes = [
        "{kind: step, name: nulls, extends: a, shell: null, env: {A: null}, outputs: null, resources: null}",
        "{kind: step, name: scalars, env: {A: 1, B: true}, matrix: {n: 1}, require: x > 1, secrets: TOKEN}",
        "{kind: model, name: partial, extends: a, input: {color: grey, mean: 127.5}}",
        "{kind: image, name: alias, allow: machine-id, partitions: [{filesystem: vfat, type: 0x0c}]}",
        "{kind: board, name: jumps, ssh: {jump: {host: a, jump: {host: b, jump: c}}, key: {file: ./key}}}",
        "{kind: source, name: mirrors, debian: busybox, also: [{pypi: {package: six}}]}",
    ];
    assert_eq!(refused(&recipes), [""; 0]);
}

#[test]
fn the_schema_refuses_mistakes_in_short_forms_and_recursive_types() {
    let recipes = [
        "{kind: step, name: top, rnu: x}",
        "{kind: step, name: list, outputs: {a: b}}",
        "{kind: pipeline, name: lone, fail_on: everything}",
        "{kind: image, name: item, partitions: root}",
        "{kind: board, name: secret, ssh: {password: hunter2}}",
        "{kind: board, name: places, ssh: {password: {env: A, file: ./b}}}",
        "{kind: board, name: jump, ssh: {jump: {jump: {jump: {hots: a}}}}}",
        "{kind: source, name: also, also: [{name: mirror}]}",
    ];
    assert_eq!(refused(&recipes), ["top", "list", "lone", "item", "secret", "places", "jump", "also"]);
}

#[test]
fn every_key_of_a_step_has_a_description() {
    let schema: serde_json::Value = serde_json::from_str(&Rig::empty().run(&["schema"]).exits(0).stdout).unwrap();
    let kinds = schema["allOf"].as_array().unwrap();
    let step = kinds.iter().find(|kind| kind["if"]["properties"]["kind"]["const"] == "step").unwrap();
    let keys = step["then"]["properties"].as_object().unwrap();
    assert!(keys.contains_key("run"));
    for (key, own) in keys {
        assert!(own["description"].is_string() || schema["properties"][key]["description"].is_string(), "{key}");
    }
}

#[test]
fn an_images_matrix_may_decide_its_choices_and_flags() {
    let templated = r#"{kind: image, name: cells, matrix: {t: [gpt]}, table: "{{ matrix.t }}",
        partitions: [{name: a, size: 1MiB, bootable: "{{ matrix.t == 'gpt' }}"}]}"#;
    assert_eq!(refused(&[templated, "{kind: image, name: typo, table: gtp}"]), ["typo"]);
}

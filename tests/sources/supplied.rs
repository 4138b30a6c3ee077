use crate::{ID, fetch, output, recipe, rig, sh, sha256};

#[test]
fn a_missing_file_says_where_to_get_it_and_where_to_put_it() {
    let mut rig = rig("supplied: {file: sdk.bin, from: \"the vendor's portal, under Downloads\"}");
    rig.run(&["check"]).exits(0);
    fetch(&rig, 1).says("the vendor's portal, under Downloads").says("supplied/sdk.bin");
    rig.write("supplied/sdk.bin", "one");
    rig.json(&["run", ID, "--offline"], 0);
    sh(&rig.root(), "mv supplied ../share; chmod +x ../share/sdk.bin");
    fetch(&rig, 1).says("you need to supply sdk.bin");
    rig.set_env("BOARDRIG_SUPPLIED", format!("{}:{}", rig.outside("home").display(), rig.outside("share").display()));
    rig.json(&["run", ID, "--locked"], 0);
    assert_eq!(sh(rig.dir.path(), "cat share/sdk.bin; find . -path './cache/*/blobs/*'"), "one");
}

#[test]
fn another_file_in_the_pinned_ones_place_is_refused_until_accepted() {
    let rig = rig("supplied: {file: sdk.bin, from: the vendor, path: ./files/download}");
    rig.write("recipes/files/download", "one");
    assert_eq!(output(&rig, "sdk.bin"), "one");
    rig.write("recipes/files/download", "two");
    fetch(&rig, 1).says(&sha256("one")).says(&sha256("two"));
    rig.run(&["lock", "--update", "it"]).exits(0);
    assert_eq!(output(&rig, "sdk.bin"), "two");
    rig.recipes(&recipe(&format!(
        "supplied: {{file: sdk.bin, from: x, path: ./files/download}}\nsha256: {}",
        sha256("one")
    )));
    fetch(&rig, 1).says("the recipe's `sha256`");
}

#[test]
fn the_cache_does_not_hide_a_replaced_archive() {
    let rig = rig("supplied: {file: sdk.tar, from: the vendor}\nunpack: true");
    sh(&rig.path("supplied"), "printf one > a; tar cf sdk.tar a");
    assert_eq!(output(&rig, "a"), "one");
    assert_eq!(fetch(&rig, 0).status(ID), "cached");
    sh(&rig.path("supplied"), "printf two > a; tar cf sdk.tar a");
    fetch(&rig, 1).says("a differs from its pin");
}

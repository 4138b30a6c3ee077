//! A run with nothing to do trusts the stamps of what it has checked before. Every change must still be seen.

use crate::step;
use crate::support::Rig;
use std::time::Duration;

const RECIPES: &str = "
kind: step
name: first
inputs: {text: ./files/text, folder: ./files/folder, far: ../current/text}
templates: {config: ../templates/config.j2}
run: |
  cat {{ inputs.text }} {{ inputs.folder }}/* {{ inputs.far }} config > {{ out }}/all
  mkdir {{ out }}/below; ln -s ../all {{ out }}/below/link
";
const STATEMENT: &str = "out/provenance/step/first.intoto.json";

/// Runs until the index has the stamps of the step's folder and of its statement, as they are now.
fn settle(rig: &Rig) {
    // A stamp counts once it is older than a tick of the file system's clock.
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!(rig.json(&["run"], 0).status("step/first"), "cached");
    let index = rusqlite::Connection::open(rig.path(".boardrig/store/index.db")).unwrap();
    assert_eq!(index.query_row("SELECT count(*) FROM checks", [], |row| row.get(0)), Ok(2));
}

#[test]
fn every_change_to_what_a_run_reads_or_has_written_is_seen() {
    let rig = Rig::new(RECIPES);
    for path in ["recipes/files/text", "recipes/files/folder/a", "templates/config.j2", "v1/text"] {
        rig.write(path, "A");
    }
    rig.write("v2/text", "B");
    rig.sh("ln -s v1 current");
    rig.json(&["run"], 0);
    for (change, expected) in [
        ("cp -p recipes/files/text old; printf B > recipes/files/text; touch -r old recipes/files/text", "BAAA"),
        ("printf C > recipes/files/folder/b", "BACAA"),
        ("rm recipes/files/folder/a", "BCAA"),
        ("ln -sfn v2 current", "BCBA"),
        ("printf D > templates/config.j2", "BCBD"),
        ("sed -i 's/ config >/ config config >/' recipes/main.yaml", "BCBDD"),
        ("cp -p out/first/all old; printf 12345 > out/first/all; touch -r old out/first/all", "BCBDD"),
        ("chmod +x out/first/all", "BCBDD"),
        ("touch out/first/stray", "BCBDD"),
        ("touch out/first/below/stray", "BCBDD"),
        ("ln -sfn /etc/passwd out/first/below/link", "BCBDD"),
        ("rm -r out/first", "BCBDD"),
        ("truncate -s 100 out/provenance/step/*", "BCBDD"),
        ("rm -r out/provenance", "BCBDD"),
        ("rm -r .boardrig/store/blobs", "BCBDD"),
    ] {
        settle(&rig);
        rig.sh(change);
        // An old change must be told by its stamp, and not by being too recent to have one.
        std::thread::sleep(Duration::from_millis(50));
        rig.json(&["run"], 0);
        assert_eq!(rig.read("out/first/below/link"), expected, "{change}");
        let listing = rig.sh("cd out/first; find * -printf '%p %m\\n' | LC_ALL=C sort");
        assert_eq!(listing, "all 644\nbelow 755\nbelow/link 777", "{change}");
        let statement: serde_json::Value = serde_json::from_str(&rig.read(STATEMENT)).unwrap();
        assert_eq!(statement["subject"][0]["digest"]["sha256"], rig.sh("sha256sum < out/first/all")[..64], "{change}");
    }
}

#[test]
fn programs_and_what_lies_behind_links_are_watched_too() {
    let mut rig = Rig::new(&step("s", "inputs: {set: ./files/set}", "tool {{ inputs.set }}/far/* > {{ out }}/o"));
    let top = rig.dir.path().display().to_string();
    rig.set_env("PATH", format!("{top}/front:{top}/bin:/usr/bin:/bin"));
    rig.sh("mkdir -p recipes/files/set; cd ..; mkdir front bin other far; ln -s $PWD/far project/recipes/files/set");
    rig.sh("cd ..; ln -s /bin/cat bin/tool; ln -s /bin/cat other/tool");
    for (change, expected) in [
        ("seq 2 > far/a", "1\n2\n"),
        ("seq 3 4 > far/a", "3\n4\n"),
        ("echo 0 > far/b", "3\n4\n0\n"),
        ("ln -sf /usr/bin/tac bin/tool", "4\n3\n0\n"),
        ("ln -s /usr/bin/sort front/tool", "0\n3\n4\n"),
    ] {
        rig.sh(&format!("cd ..; {change}"));
        rig.json(&["run"], 0);
        assert_eq!(rig.read("out/s/o"), expected, "{change}");
        assert_eq!(rig.json(&["run"], 0).status("step/s"), "cached", "{change}");
    }
    rig.set_env("PATH", format!("{top}/other:{top}/bin:/usr/bin:/bin"));
    rig.json(&["run"], 0);
    assert_eq!(rig.read("out/s/o"), "3\n4\n0\n");
}

use crate::{recipe, rig};

#[test]
fn check_names_each_mistake() {
    let rig = rig("");
    for (settings, complaint) in [
        ("", "add one of `url`"),
        ("url: https://example.com/a\npypi: a", "exclude each other"),
        ("url: example.com/a", "is not an address"),
        ("url: https://example.com/", "`filename`"),
        ("url: https://example.com/..%2Fa", "`filename`"),
        ("url: https://me:pw@example.com/a", "a password cannot stand in a recipe"),
        ("url: https://example.com/a\ntoken: abc", "{env: NAME}"),
        ("url: https://example.com/a\nsha256: abc", "64 hexadecimal digits"),
        ("url: https://example.com/a\nrevision: main", "`revision` has no use"),
        ("url: https://example.com/a\ntake: \"[a\"", "is not a pattern"),
        ("url: https://example.com/a\nalso: [{url: \"https://example.com/b\"}]", "this place gives b, not a"),
        ("url: https://example.com/\nfiles: ../a", "not a path inside a folder"),
        ("huggingface: lab/net", "add `files"),
        ("git: ./repo\nrevision: --all", "is not a revision"),
        ("debian: [--purge]", "is not a Debian package"),
        ("debian: {arch: armhf}", "names no package"),
        ("pypi: numpy>=1", "NAME==VERSION"),
        ("supplied: {file: a}", "missing key `from`"),
        (
            "url: https://example.com/w.gz\ndecompress: true\n---\nkind: step\nname: s\ninputs: {w: \"it:w.gz\"}\nrun: \":\"",
            "has no output `w.gz`",
        ),
    ] {
        rig.recipes(&recipe(settings));
        rig.run(&["check"]).exits(2).says(complaint).says("recipes/main.yaml");
    }
}

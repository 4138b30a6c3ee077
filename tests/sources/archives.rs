use crate::server::Server;
use crate::{ID, fetch, go_cold, names, output, outputs, recipe, rig, sh};
use std::os::unix::fs::PermissionsExt;
use tar::EntryType;

const TREE: &str = "
    mkdir -p sdk/bin sdk/empty sdk/doc
    echo tool > sdk/bin/tool; chmod 755 sdk/bin/tool; ln -s tool sdk/bin/alias
    echo notes > sdk/doc/notes.txt; ln sdk/doc/notes.txt sdk/hard.txt";

/// A tar archive with names that tar itself would not write. Each member is a name, a type and a link's target.
fn crafted(members: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, kind, target) in members {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.set_size(0);
        header.set_cksum();
        archive.append(&header, std::io::empty()).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn every_kind_of_archive_gives_the_same_pinned_tree() {
    let server = Server::new();
    sh(server.dir(), TREE);
    sh(server.dir(), "for e in tar tar.gz tar.xz tar.zst tar.bz2; do tar caf a.$e ./sdk; done; zip -qry a.zip sdk");
    let rig = rig(&format!("url: {}/a\nunpack: true", server.url));
    for ending in ["tar", "tar.gz", "tar.xz", "tar.zst", "tar.bz2", "zip"] {
        sh(server.dir(), &format!("cp a.{ending} a"));
        go_cold(&rig);
        let sdk = outputs(&rig).join("sdk");
        let is_executable = |path| sdk.join(path).metadata().unwrap().permissions().mode() & 0o100 != 0;
        assert!(is_executable("bin/tool") && !is_executable("hard.txt") && sdk.join("empty").is_dir(), "{ending}");
        assert_eq!(sdk.join("bin/alias").read_link().unwrap().to_str(), Some("tool"));
    }
    assert_eq!(output(&rig, "sdk/hard.txt"), "notes\n");
    assert_eq!(server.count(), 6);
    sh(server.dir(), "chmod -x sdk/bin/tool; tar cf a sdk");
    go_cold(&rig);
    fetch(&rig, 1).says("differs from its pin");
}

#[test]
fn take_lifts_files_and_folders_to_the_top() {
    let server = Server::new();
    sh(server.dir(), &format!("{TREE}; tar --sort=name -czf a.tgz sdk"));
    let taking = |patterns: &str| recipe(&format!("url: {}/a.tgz\ntake: {patterns}", server.url));
    let rig = rig("");
    rig.recipes(&taking("[\"*/bin\", ./sdk/hard.txt]"));
    assert_eq!(names(&outputs(&rig)), ["bin", "hard.txt"]);
    assert_eq!((output(&rig, "hard.txt"), output(&rig, "bin/alias")), ("notes\n".into(), "tool\n".into()));
    rig.recipes(&taking("sdk/*"));
    assert_eq!(names(&outputs(&rig)), ["bin", "doc", "empty", "hard.txt"]);
    rig.recipes(&taking("sdk/doc/note.txt"));
    fetch(&rig, 1).says("nothing matches").says("sdk/doc/notes.txt");
    sh(server.dir(), "cp sdk/hard.txt sdk/bin/notes.txt; tar czf a.tgz sdk");
    rig.recipes(&taking("\"**/notes.txt\""));
    fetch(&rig, 1).says("two outputs would be named `notes.txt`");
}

#[test]
fn places_with_different_archives_share_one_pin() {
    let server = Server::new();
    sh(
        server.dir(),
        "mkdir d p; for n in a b; do echo $n | xz > d/$n.xz; echo $n | gzip > p/$n.gz; done; tar cf d.tar d",
    );
    let rig = rig(&format!(
        "url: {0}/d.tar\ntake: d/*.xz\ndecompress: true\nalso: [{{url: \"{0}/p\", files: [a.gz, b.gz], decompress: true}}]",
        server.url
    ));
    assert_eq!(names(&outputs(&rig)), ["a", "b"]);
    let lock = rig.read("boardrig.lock");
    sh(server.dir(), "rm d.tar");
    go_cold(&rig);
    assert_eq!((output(&rig, "b"), rig.read("boardrig.lock")), ("b\n".to_owned(), lock));
    sh(server.dir(), "echo c | gzip > p/b.gz");
    go_cold(&rig);
    fetch(&rig, 1).says("404").says("b differs from its pin");
}

#[test]
fn an_archive_that_would_escape_is_refused() {
    let server = Server::new();
    let rig = rig(&format!("url: {}/a\nunpack: true", server.url));
    let (outside, file) = (rig.dir.path().to_str().unwrap(), EntryType::Regular);
    for members in [
        vec![("../../../escaped", file, "")],
        vec![(&*format!("{outside}/escaped"), file, "")],
        vec![("door", EntryType::Symlink, outside), ("door/escaped", file, "")],
        vec![("escaped", EntryType::Link, "../project/boardrig.yaml")],
    ] {
        server.put("a", crafted(&members));
        fetch(&rig, 1).says("escape its folder");
    }
    sh(&server.dir().join("in"), "echo x > ../escaped; zip -q ../a.zip ../escaped; mv ../a.zip ../a");
    fetch(&rig, 1).says("escape its folder");
    assert_eq!(sh(rig.dir.path(), "find . -name escaped"), "");
    server.put("a", crafted(&[("door", EntryType::Symlink, "../x")]));
    fetch(&rig, 0).says("links that lead out of it");
}

#[test]
fn a_damaged_archive_is_never_pinned() {
    let server = Server::new();
    sh(server.dir(), "seq 100000 > n; tar cf n.tar n; tar czf n.tgz n; zip -q n.zip n; mkfifo pipe");
    let rig = rig(&format!("url: {}/a.gz\nunpack: true", server.url));
    for damage in [
        "head -c 9000 n.tar",
        "head -c 9000 n.tgz",
        "head -c -4 n.tgz",
        "head -c 9000 n.zip",
        "cat n",
        "echo '<html>'",
        "tar c pipe",
    ] {
        sh(server.dir(), &format!("{damage} > a.gz"));
        fetch(&rig, 1).says("cannot unpack a.gz");
    }
    server.put("a.gz", "");
    fetch(&rig, 1).says("no files");
    rig.recipes(&recipe(&format!("url: {}/a.gz\ndecompress: true", server.url)));
    fetch(&rig, 1).says("not compressed");
    sh(server.dir(), "head -c 9000 n.tgz > a.gz");
    fetch(&rig, 1).says("cannot decompress a.gz");
}

#[test]
fn a_link_that_is_taken_gives_its_target_which_gc_then_keeps() {
    let server = Server::new();
    sh(server.dir(), &format!("{TREE}; ln -s doc sdk/manual; ln -s gone sdk/broken; tar -czf a.tgz sdk"));
    let taking = |patterns: &str| recipe(&format!("url: {}/a.tgz\ntake: {patterns}", server.url));
    let rig = rig("");
    rig.recipes(&taking("[sdk/broken, sdk/doc]"));
    fetch(&rig, 1).says("`sdk/broken` is a link to something that is missing");
    rig.recipes(&taking("[sdk/bin/alias, sdk/manual]"));
    assert_eq!((output(&rig, "alias"), output(&rig, "manual/notes.txt")), ("tool\n".into(), "notes\n".into()));
    assert!(rig.read("boardrig.lock").contains("tree:"));
    rig.json(&["gc", "--max-size", "0", "--downloads"], 0);
    rig.json(&["run", ID, "--offline"], 0);
}

#[test]
fn a_members_name_of_many_megabytes_is_refused_before_it_is_read() {
    let (server, mut header) = (Server::new(), tar::Header::new_gnu());
    header.set_entry_type(EntryType::GNULongName);
    header.set_size(4 << 30);
    header.set_cksum();
    std::fs::write(server.dir().join("header"), header.as_bytes()).unwrap();
    sh(server.dir(), "head -c 20M /dev/zero | cat header - | gzip -1 > a.tgz");
    fetch(&rig(&format!("url: {}/a.tgz\nunpack: true", server.url)), 1).says("header is over 16 MiB");
}

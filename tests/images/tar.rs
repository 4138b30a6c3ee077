//! Tar archives as GNU tar, bsdtar and Python write them, read as an image's entry and as a source.

use crate::support::Rig;
use crate::{build, debugfs, root_recipe, stat};
use serde_json::Value;

/// The image `card` unpacks `supplied/a.tar`, and so does the source `unpacked`.
fn project() -> Rig {
    let source = "---\nkind: source\nname: unpacked\nsupplied: {file: a.tar, from: us}\nunpack: true";
    let rig = Rig::new(&root_recipe("{from: ../supplied/a.tar, to: /, unpack: true}", source));
    rig.sh("mkdir supplied");
    rig
}

fn listing(rig: &Rig) -> Value {
    serde_json::from_str::<Value>(&rig.read("out/card/card.manifest.json")).unwrap()["partitions"][0]["files"].take()
}

#[test]
fn records_that_follow_a_line_break_count() {
    let rig = project();
    let long = format!("opt/{}/library.so", "d".repeat(120));
    rig.sh(&format!(
        r#"python3 -c 'import io, tarfile
with tarfile.open("supplied/a.tar", "w", format=tarfile.PAX_FORMAT, pax_headers={{"gid": "77"}}) as tar:
    for name, kind in [("{long}", tarfile.REGTYPE), ("soft", tarfile.SYMTYPE), ("hard", tarfile.LNKTYPE)]:
        member = tarfile.TarInfo(name)
        member.type, member.uid, member.mtime = kind, 3000000, 1700000000.75
        member.pax_headers = {{"SCHILY.xattr.user.note": "a\n\n13 path=evil\n"}}
        if member.isreg():
            member.pax_headers["size"] = "3"
            tar.fileobj.write(member.tobuf(tarfile.PAX_FORMAT) + b"abc".ljust(512, b"\0"))
        else:
            member.linkname = "{long}"
            tar.addfile(member)'
        mkdir gnu; tar -C gnu --no-same-owner -xf supplied/a.tar"#
    ));
    assert!(rig.sh("tar --numeric-owner -tvf supplied/a.tar | head -n 1").contains("3000000/77"));
    build(&rig, "card");
    let files = listing(&rig);
    let file = &files[format!("/{long}")];
    assert_eq!((&file["owner"], &file["mtime"], &file["size"]), (&"3000000:77".into(), &1700000000.into(), &3.into()));
    assert_eq!(file["xattrs"]["user.note"], hex::encode("a\n\n13 path=evil\n"));
    assert_eq!((&files["/hard"], &files["/soft"]["target"]), (file, &long.into()));
    rig.json(&["run", "unpacked"], 0);
    rig.sh("diff -r --no-dereference gnu out/unpacked");
}

#[test]
fn every_format_gives_the_files_that_went_in() {
    let rig = project();
    let long = "n".repeat(150);
    rig.sh(&format!(
        "mkdir -p tree/{long}; cd tree; echo text > {long}/{long}; ln -s {long}/{long} soft; ln {long}/{long} hard
        for part in $(seq 30); do echo $part | dd of=holes{long} bs=32K seek=$part status=none; done
        truncate -s 2M holes{long} empty"
    ));
    let pax = "tar --format=pax --sparse-version";
    for tar in ["tar --format=gnu -S", &format!("{pax}=0.0"), &format!("{pax}=0.1"), &format!("{pax}=1.0"), "bsdtar"] {
        rig.sh(&format!("rm -f boardrig.lock; {tar} -C tree -cf supplied/a.tar ."));
        assert!(rig.path("supplied/a.tar").metadata().unwrap().len() < 1 << 20, "{tar} stored the holes");
        rig.sh("rm -rf ../cache");
        rig.json(&["run", "unpacked"], 0);
        rig.sh("diff -r --no-dereference tree out/unpacked");
    }
    rig.sh("rm boardrig.lock; truncate -s 20000 supplied/a.tar");
    rig.json(&["run", "card"], 1).says("cut short");
    rig.json(&["run", "unpacked"], 1).says("cut short");
}

#[test]
fn an_acl_given_as_text_is_stored_like_one_given_as_an_attribute() {
    let rig = project();
    rig.sh("mkdir -p tree/etc tree/journal; getent passwd daemon > tree/etc/passwd; getent group adm > tree/etc/group
        echo log > tree/log; chmod 640 tree/log; setfacl -m u:daemon:rw,u:4321:r tree/log
        setfacl -m g:adm:rx,d:g:adm:rx tree/journal");
    let mut seen = Vec::new();
    for tar in ["tar --xattrs --xattrs-include='*'", "tar --acls", "bsdtar --acls --no-xattrs --format=pax"] {
        rig.sh(&format!("{tar} -C tree -cf supplied/a.tar ."));
        build(&rig, "card");
        let files = listing(&rig);
        seen.push(["/log", "/journal", "/etc"].map(|path| (files[path]["xattrs"].clone(), stat(&rig, "p1", path))));
        assert!(debugfs(&rig, "p1", "ea_list /journal").contains("system.posix_acl_default"), "{tar}");
    }
    assert!(seen[0][0].1.starts_with("0660") && seen[0] == seen[1] && seen[0] == seen[2], "{seen:#?}");

    rig.sh("tar --acls -C tree -cf supplied/a.tar log");
    rig.json(&["run", "card"], 1).says("the user `daemon`, whose id the archive does not have");
}

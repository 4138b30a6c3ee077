//! Checksums beside an image, as the real tools write them.

use super::*;

/// Each script leaves a checksum of `$f` beside it.
const SPELLINGS: [&str; 14] = [
    "sha256sum $f > $f.sha256",
    "sha256sum -b $PWD/$f > v.sha256sum",
    "{ sha256sum ../v.img | sed s/v.img/other.img/; sha256sum ./$f; } > SHA256SUMS",
    "sha256sum $f | sed 's/  / /' > $f.sha",
    "sha512sum --tag $f > CHECKSUM",
    "sha1sum < $f > $f.sha1",
    "md5sum $f > md5sum.txt",
    "sha256sum $f | cut -c-64 | tr a-f A-F | tr -d '\\n' > $f.SHA256.txt",
    "sha256sum $f | sed 's/$/\\r/' | iconv -t UTF-16 > $f.sha256",
    "{ printf '\\357\\273\\277'; sha256sum $f; } > release-1.2.sha256",
    "sha256sum $f | sed 's/  .*/  renamed.img/' > $f.sha256",
    "sha256sum $f | sed 's|  |  build/images/|' > sha256sums",
    "(cd ..; sha256sum v.img) > v.img.sha256",
    "(cd ..; md5sum v.img) > MD5SUMS",
];

#[test]
fn every_spelling_passes_the_right_image_and_refuses_another() {
    let rig = with_small_image();
    rig.sh("gzip -k v.img; cp v.img bad; printf damage | dd of=bad bs=1 seek=9000 conv=notrunc status=none; gzip bad");
    for script in SPELLINGS {
        rig.sh(&format!("rm -rf d; mkdir d; cd d; f=v.img.gz; cp ../$f .; {script}"));
        let checksums = flashes(&rig, "d/v.img.gz").json()["checksums"].take();
        assert_eq!(checksums[0]["unpacked"], script.starts_with("(cd"), "{script}");
        rig.sh("cp bad.gz d/v.img.gz");
        is_refused(&rig, "d/v.img.gz", "does not match the checksum in d/");
    }
}

#[test]
fn a_checksum_that_is_not_understood_refuses_and_one_of_another_file_does_not() {
    let rig = with_small_image();
    rig.sh("echo other > w.img; sha256sum w.img > SHA256SUMS; echo junk > w.img.md5
        gzip -k v.img; sha256sum v.img.gz > v.sha256; mkdir old; cp w.img old/v.img; md5sum old/v.img > MD5SUMS");
    assert_eq!(flashes(&rig, "v.img").json()["checksums"], serde_json::json!([]));
    for script in
        ["echo '<html>404' > v.img.sha1", ": > v.img.sha1", "rm v.img.sha1; sha256sum v.img | cut -c2- >> SHA256SUMS"]
    {
        rig.sh(script);
        is_refused(&rig, "v.img", "cannot understand the checksum file");
    }
    rig.run(&["flash", "v.img", "--to", "sd", "--yes", "--no-checksum"]).exits(0).says("no checksum was checked");
    rig.sh("sha256sum v.img > SHA256SUMS");
    rig.run(&["flash", "v.img", "--to", "sd", "--yes"]).exits(0).says("matches its sha256 in SHA256SUMS");
    rig.sh("md5sum < w.img > v.img.md5");
    is_refused(&rig, "v.img", "checksum in v.img.md5");
}

//! `docs/guides/nightly.md`, followed from an empty folder without root.

use crate::guide::Guide;
use crate::servers::{BOTH, Options, Server};
use crate::support::Rig;
use std::fs;

#[test]
fn the_guide_ends_with_the_commit_of_a_planted_regression() {
    let boot = "mount -t tmpfs none /var/tmp".to_owned();
    let [one, two] = BOTH.map(|daemon| Server::with(Options { daemon, boot: boot.clone(), ..Options::default() }));
    let rig = Rig::empty();
    fs::create_dir(rig.outside("home/.ssh")).unwrap();
    fs::copy(one.key(), rig.outside("home/.ssh/lab")).unwrap();
    fs::copy(one.path("key.pub"), two.path("root/.ssh/authorized_keys")).unwrap();
    fs::write(rig.outside("home/.gitconfig"), "[user]\nname = Nobody\nemail = nobody@example.com\n").unwrap();
    let guide = Guide::open("nightly")
        .with("192.168.1.50", &format!("127.0.0.1:{}", one.port))
        .with("192.168.1.51", &format!("127.0.0.1:{}", two.port));

    let added = guide.follow(&rig, "Add the boards");
    assert_eq!(added.stdout.lines().filter(|line| line.contains(" lab-sbc ") && line.ends_with(" free")).count(), 2);
    assert!(!added.stdout.contains("unreachable"), "{}", added.stdout);
    guide.follow(&rig, "Say what to measure");
    guide.follow(&rig, "Start the baseline").says("4 cells from 5 runs");
    let night = guide.follow(&rig, "When a board changes");
    let failed = Vec::from_iter(night.stdout.lines().filter(|line| line.starts_with('✗')));
    let is_explained = |line: &&str| line.contains("board=sbc-02") && line.ends_with("gate 5%): runtime 1.24 → 1.25");
    assert!(failed.len() == 2 && failed.iter().all(is_explained), "{}", night.stdout);
    night
        .says("detect[board=sbc-01,size=320] → detect[board=sbc-02,size=320]")
        .says("accepted benchmark/detect[board=sbc-02,size=320]");
    let found = guide.follow(&rig, "When a commit is slow").says("12 commits: \"Change 12\"");
    let culprit = rig.sh("git -c safe.directory='*' -C ../app rev-parse main~5");
    found.says(&format!("Culprit: commit {culprit:.12} \"Change 7\" of source app: latency_ms +33%"));
}

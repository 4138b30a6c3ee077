//! The shells and tools that boards come with: BusyBox as Yocto builds it, and Android's mksh and toybox.
//!
//! Use it with `#[path = "../support/userland.rs"] mod userland;`. It needs the packages of `tests/boards`.
#![allow(dead_code, reason = "each test program uses a part of this")]

#[path = "debian.rs"]
pub mod debian;

use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Userland {
    Yocto,
    /// Without `command`, `setsid`, or a `sleep` for less than a second.
    Yocto2016,
    /// Without `awk`, `tr`, `dd` or `gzip`.
    Toybox,
}

impl Userland {
    /// Shell lines that make a folder with all of its programs and no others, unless that is there.
    pub fn install(self, folder: &str) -> String {
        let fill = match self {
            Userland::Yocto => busybox("yocto"),
            Userland::Yocto2016 => busybox("yocto-2016"),
            Userland::Toybox => {
                r#"cp "$(command -v toybox)" .; cp "$(command -v mksh)" sh; for tool in $(./toybox); do ln -s toybox "$tool"; done"#
                    .to_owned()
            }
        };
        format!("[ -d {folder} ] || (mkdir -p {folder}; cd {folder}; {fill})\n")
    }

    /// The end of the `boot` of a dropbear `Server` on which these are the only programs, with `/var/tmp` in RAM.
    pub fn boot(self) -> String {
        self.install("bin")
            + "mkdir -p sbin none; cp /usr/sbin/dropbear sbin; mount -t tmpfs none /var/tmp\n\
               mount --bind none /usr/local; mount --bind sbin /usr/sbin; mount --bind bin /usr/bin; hash -r"
    }
}

fn busybox(build: &str) -> String {
    let program = busybox_builds().join(build);
    format!(r#"cp '{}' busybox; for tool in $(./busybox --list); do ln -s busybox "$tool"; done"#, program.display())
}

fn busybox_builds() -> PathBuf {
    let options = include_str!("yocto-busybox.txt");
    let build = include_str!("build-busybox.sh");
    let fetch = r#"use_archive "deb-src $archive $release main"; apt_get source --download-only busybox"#;
    debian::prepared("busybox", &format!("{fetch}\ncat >options <<'END'\n{options}END\n{build}"))
}

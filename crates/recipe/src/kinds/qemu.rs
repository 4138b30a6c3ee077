//! A board's `qemu:` and `flash:`, the two ways in which it gets an image.

use super::exactly_one;
use crate::units::Size;
use crate::{At, Secret, Text};
use boardrig_core::Error;
use serde::Deserialize;
use std::num::NonZeroU8;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Qemu {
    /// What it boots, unless a benchmark names another image.
    pub image: Option<Text>,
    /// The end of the program's name: `arm`, `aarch64`, `riscv64`.
    pub arch: Text,
    pub machine: String,
    pub cpu: Option<String>,
    pub memory: Option<Size>,
    /// Boot files in the image, as `[PARTITION:]/PATH`.
    pub kernel: Option<Text>,
    pub initrd: Option<Text>,
    pub dtb: Option<Text>,
    /// The kernel's command line.
    pub append: Option<Text>,
    /// A boot loader on this machine, which finds the boot files on the card by itself.
    pub bios: Option<Text>,
    /// How the card is attached, as options of `-drive`. By default `if=sd`.
    pub drive: Option<String>,
    /// Which of the machine's network ports the guest uses, from 1.
    pub nic: Option<NonZeroU8>,
    /// Which of its serial ports is the console, from 1.
    pub serial: Option<NonZeroU8>,
    /// Further arguments for QEMU.
    #[serde(default)]
    pub args: Vec<String>,
    /// The login. By default it is root, with a new key that goes on the kernel's command line.
    pub user: Option<Text>,
    pub key: Option<Secret>,
    pub password: Option<Secret>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Flasher {
    /// Where the card appears on this machine.
    pub device: Option<Text>,
    /// A command that writes `$IMAGE`, in place of `device`.
    pub run: Option<Text>,
    /// Commands that give the card to this machine, and back to the board.
    pub before: Option<Text>,
    pub after: Option<Text>,
}

impl Qemu {
    pub(super) fn check(qemu: &At<Qemu>, errors: &mut Vec<Error>) {
        let owner = Text { value: "qemu".to_owned(), span: qemu.span.clone() };
        exactly_one(&owner, &[("kernel", qemu.kernel.is_some()), ("bios", qemu.bios.is_some())], errors);
        if qemu.arch.is_empty() || !qemu.arch.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            errors.push(
                qemu.arch.error("this is not one of QEMU's architectures").help("write it like `arm` or `aarch64`"),
            );
        }
        for file in [&qemu.kernel, &qemu.initrd, &qemu.dtb]
            .into_iter()
            .flatten()
            .filter(|file| !Qemu::place(file).1.starts_with('/'))
        {
            errors.push(
                file.error("boot files are taken from the image").help("write it like `/zImage` or `boot:/zImage`"),
            );
        }
        for key in [&qemu.initrd, &qemu.dtb, &qemu.append].into_iter().flatten().filter(|_| qemu.bios.is_some()) {
            errors.push(key.error("with `bios`, the boot loader decides this").help("remove this key"));
        }
        let other_user = qemu.user.as_ref().filter(|user| user.value != "root");
        if let Some(cause) = qemu.bios.as_ref().or(other_user).filter(|_| qemu.key.is_none() && qemu.password.is_none())
        {
            let error = cause.error("boardrig can pass a key of its own only to root, and only with `kernel`");
            errors.push(error.help("add `key` or `password`, for a login that the image has"));
        }
    }

    /// A boot file's partition and path.
    pub fn place(file: &str) -> (Option<&str>, &str) {
        file.split_once(':')
            .filter(|_| !file.starts_with('/'))
            .map_or((None, file), |(partition, path)| (Some(partition), path))
    }
}

impl Flasher {
    pub(super) fn check(flasher: &At<Flasher>, errors: &mut Vec<Error>) {
        let owner = Text { value: "flash".to_owned(), span: flasher.span.clone() };
        exactly_one(&owner, &[("device", flasher.device.is_some()), ("run", flasher.run.is_some())], errors);
        errors.extend(flasher.device.as_ref().and_then(|device| device.path().err()));
    }
}

//! A board's `qemu:` and `flash:`, the two ways in which it gets an image.

use super::exactly_one;
use crate::units::Size;
use crate::{At, Secret, Text};
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use std::num::NonZeroU8;

/// A board that QEMU emulates.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Qemu {
    /// What it boots, unless a benchmark names another image.
    pub image: Option<Text>,
    /// The end of the name of QEMU's program: `arm`, `aarch64`, `riscv64`.
    pub arch: Text,
    /// The machine to emulate, such as `mcimx6ul-evk`.
    pub machine: String,
    /// The CPU to emulate.
    pub cpu: Option<String>,
    /// The guest's memory. By default `512MiB`.
    pub memory: Option<Size>,
    /// The kernel in the image, as `[PARTITION:]/PATH`.
    pub kernel: Option<Text>,
    /// The initial RAM disk in the image, as `[PARTITION:]/PATH`.
    pub initrd: Option<Text>,
    /// The device tree in the image, as `[PARTITION:]/PATH`.
    pub dtb: Option<Text>,
    /// The kernel's command line.
    pub append: Option<Text>,
    /// A boot loader on this machine, such as U-Boot, which finds the boot files on the card by itself. It replaces
    /// `kernel`, and needs `key` or `password`.
    pub bios: Option<Text>,
    /// How the card is attached, as options of `-drive`. By default `if=sd`; the machine `virt` needs `if=virtio`.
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
    /// The private key of `user`, as `{file: PATH}` or `{env: NAME}`.
    pub key: Option<Secret>,
    /// The password of `user`, as `{env: NAME}` or `{file: PATH}`.
    pub password: Option<Secret>,
}

/// How an image gets onto a board's card.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Flasher {
    /// Where the card appears on this machine.
    pub device: Option<Text>,
    /// A command that writes `$IMAGE`, whose block map is `$BMAP`, in place of `device`.
    pub run: Option<Text>,
    /// A command that gives the card to this machine.
    pub before: Option<Text>,
    /// A command that gives the card back to the board.
    pub after: Option<Text>,
    /// The hostname that this board's card gets in place of the image's. After changing it, run `boardrig flash IMAGE
    /// --board NAME`.
    pub hostname: Option<Text>,
    /// Gives the card new SSH host keys and a machine-id each time, and logs the public keys.
    pub host_keys: bool,
    /// Further keys that may log in, each as `USER=FILE`.
    pub ssh_keys: Vec<Text>,
    /// Files for this card alone, each as `[PARTITION:]/PATH=LOCAL`.
    pub files: Vec<Text>,
}

impl Qemu {
    /// A boot file's partition and path.
    pub fn place(file: &str) -> (Option<&str>, &str) {
        match file.split_once(':') {
            Some((partition, path)) if !file.starts_with('/') => (Some(partition), path),
            _ => (None, file),
        }
    }
}

impl At<Qemu> {
    pub(super) fn check(&self, errors: &mut Vec<Error>) {
        exactly_one("qemu", &self.span, &[("kernel", self.kernel.is_some()), ("bios", self.bios.is_some())], errors);
        if self.arch.is_empty() || !self.arch.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            let error = self.arch.error("this is not one of QEMU's architectures");
            errors.push(error.help("write it like `arm` or `aarch64`"));
        }
        for file in [&self.kernel, &self.initrd, &self.dtb].into_iter().flatten() {
            let (_, path) = Qemu::place(file);
            if !path.starts_with('/') {
                let error = file.error("boot files are taken from the image");
                errors.push(error.help("write it like `/zImage` or `boot:/zImage`"));
            }
        }
        if self.bios.is_some() {
            for key in [&self.initrd, &self.dtb, &self.append].into_iter().flatten() {
                errors.push(key.error("with `bios`, the boot loader decides this").help("remove this key"));
            }
        }
        let other_user = self.user.as_ref().filter(|user| user.value != "root");
        let has_login = self.key.is_some() || self.password.is_some();
        if !has_login && let Some(cause) = self.bios.as_ref().or(other_user) {
            let error = cause.error("boardrig can pass a key of its own only to root, and only with `kernel`");
            errors.push(error.help("add `key` or `password`, for a login that the image has"));
        }
    }
}

impl At<Flasher> {
    pub(super) fn check(&self, errors: &mut Vec<Error>) {
        exactly_one("flash", &self.span, &[("device", self.device.is_some()), ("run", self.run.is_some())], errors);
        errors.extend(self.device.as_ref().and_then(|device| device.path().err()));
    }
}

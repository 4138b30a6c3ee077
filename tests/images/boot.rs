//! Real kernels, modules and boots, under QEMU.

use crate::support::Rig;
use crate::*;

const JOB: &str = "benchmark/npu-demo-job[board=qemu-imx6ul]";

fn emulators(rig: &Rig) -> String {
    sh(rig, &format!("ls -l /proc/[0-9]*/cwd 2>/dev/null | grep -F {}/.boardrig || :", rig.root().display()))
}

#[test]
fn the_golden_image_builds_boots_and_rebuilds_to_the_same_bytes_without_root() {
    let rig = Rig::new("");
    let outcome = unprivileged(&rig, &["run", "golden-imx6ul", "--json"]).exits(0);
    let job = outcome.task(JOB);
    assert_eq!((&job["status"], &job["metrics"]["job_us"]["n"]), (&"measured".into(), &10.into()));
    assert!(job["flags"].as_array().unwrap().contains(&"emulated".into()));
    assert!(rig.read("boardrig.lock").contains("dropbear-bin"));
    support::wait_until("QEMU is gone", || emulators(&rig).is_empty());
    check_card(&rig, "out/golden-imx6ul/golden-imx6ul.img");
    unprivileged(&rig, &["verify", "golden-imx6ul"]).exits(0);

    // The index is the one that depmod itself would write.
    sh(
        &rig,
        r#"mkdir x; debugfs -R 'rdump /lib x' p2; release=$(ls x/lib/modules)
        ask() { for name in npu_demo ext4 fs-vfat sdhci-esdhc-imx of:NethernetTCfsl,imx6ul-fec unix; do
            modprobe -C /dev/null -d x -S $release --show-depends $name | sort; done; sort x/lib/modules/*/modules.alias | grep -v '^#'; }
        ask > ours; depmod -b x $release; ask | diff - ours; grep -q updates/npu_demo.ko ours"#,
    );

    rig.recipes("{kind: board, name: qemu-imx6ul, extends: qemu-imx6ul, qemu: {initrd: null}}");
    unprivileged(&rig, &["run", "npu-demo-job"]).exits(4).says("the boot failed").says("Kernel panic");
}

#[test]
fn an_emulated_board_that_cannot_start_says_why() {
    let rig = two_partitions("");
    let with = |qemu: &str| {
        rig.recipes(&format!(
            "{TWO_PARTITIONS}---\n{{kind: board, name: vm, boot_timeout: 1s, qemu: {{arch: arm, {qemu}}}}}\n---\n{{kind: benchmark, name: job, boards: [vm], run: 'true'}}"
        ));
        rig.run(&["run", "job"])
    };
    with("machine: virt, kernel: /zImage").exits(2).says("no image to boot");
    with("machine: virt, image: card, kernel: /vmlinuz").exits(4).says("there is no /vmlinuz");
    with("machine: toaster, image: card, kernel: /zImage").exits(4).says("unsupported machine type");
    with("machine: virt, image: card, kernel: /zImage, drive: if=virtio, args: [-S]")
        .exits(4)
        .says("no SSH login within 1s");
    support::wait_until("QEMU is gone", || emulators(&rig).is_empty());
}

#[test]
fn qemu_does_not_outlive_a_killed_run() {
    let rig = two_partitions(
        "---
{kind: board, name: vm, qemu: {arch: arm, machine: virt, image: card, kernel: /zImage, drive: if=virtio, args: [-S]}}
---
{kind: benchmark, name: job, boards: [vm], run: 'true'}",
    );
    let running = rig.start(&["run", "job"]);
    support::wait_until("QEMU runs", || !emulators(&rig).is_empty());
    running.signal("KILL");
    support::wait_until("QEMU is gone", || emulators(&rig).is_empty());
}

#[test]
#[ignore = "slow"]
fn an_image_boots_through_real_u_boot_and_takes_a_module_while_running() {
    let rig = Rig::new(
        r#"
kind: image
name: virt
extends: golden-imx6ul
modules: []
users: {root: {ssh_keys: [./files/key.pub]}}
partitions:
  - name: boot
    filesystem: fat
    size: 32MiB
    files:
      - {from: "debian-armmp-boot:zImage", to: /}
      - {from: "debian-armmp-boot:initrd.img", to: /}
      - {to: /extlinux/extlinux.conf, text: "label linux\nkernel /zImage\ninitrd /initrd.img\nappend root=LABEL=root from=u-boot\n"}
  - name: root
    filesystem: ext4
    files:
      - packages: debian-armhf-minimal
      - packages: debian-armmp-kernel
      - {from: "busybox-init:init.tar", to: /, unpack: true}
      - {to: /etc/modules-load.d/net.conf, text: "virtio_net\n"}
---
kind: kernel-module
name: live
toolchain: armhf-kbuild
kernel: debian-armmp
source: ./files/live.c
device: /dev/live
---
kind: board
name: vm
qemu:
  image: virt
  arch: arm
  machine: virt,highmem=off
  bios: /usr/lib/u-boot/qemu_arm/u-boot.bin
  drive: if=virtio
  key: {file: ./files/key}
  args: [-device, virtio-rng-pci]
---
{kind: benchmark, name: job, boards: [vm], modules: [live], invocations: 2, run: "grep from=u-boot /proc/cmdline; test -c /dev/live"}
"#,
    );
    rig.write(
        "recipes/files/live.c",
        r#"#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
static const struct file_operations operations = {.owner = THIS_MODULE};
static struct miscdevice device = {.minor = MISC_DYNAMIC_MINOR, .name = "live", .fops = &operations};
module_misc_device(device);
MODULE_LICENSE("GPL");
"#,
    );
    sh(&rig, "ssh-keygen -qt ed25519 -N '' -f recipes/files/key");
    rig.run(&["run", "job"]).exits(0);
    assert!(rig.read(".boardrig/logs/console/vm.log").contains("Retrieving file: /zImage"));
}

//! Real kernels, modules and boots, under QEMU.

use crate::guide::Guide;
use crate::support::Rig;
use crate::*;

fn emulators(rig: &Rig) -> String {
    rig.sh(&format!("ls -l /proc/[0-9]*/cwd 2>/dev/null | grep -F {}/.boardrig || :", rig.root().display()))
}

/// Has bmaptool copy an image to `copied`, and checks that.
fn check_copy(rig: &Rig, name: &str) {
    rig.sh(&format!("bmaptool -q copy out/{name}/{name}.img copied"));
    check_card(rig, "copied");
}

/// Builds, boots and verifies one of the catalog's golden images, without root.
fn golden(name: &str, job: &str) -> Rig {
    let rig = Rig::new("");
    let job = unprivileged(&rig, &format!("run {name} --json")).wait().exits(0).task(job);
    assert_eq!((&job["status"], &job["metrics"]["job_us"]["n"]), (&"measured".into(), &10.into()));
    assert!(job["flags"].as_array().unwrap().contains(&"emulated".into()));
    assert!(rig.read("boardrig.lock").contains("dropbear-bin"));
    support::wait_until("QEMU is gone", || emulators(&rig).is_empty());
    check_copy(&rig, name);
    let verified = unprivileged(&rig, &format!("verify {name} --json")).wait().exits(0);
    assert_eq!(verified.status(&format!("image/{name}")), "built");
    rig
}

#[test]
#[ignore = "slow"]
fn golden_imx6ul_builds_boots_and_rebuilds_to_the_same_bytes_without_root() {
    let rig = golden("golden-imx6ul", "benchmark/npu-demo-job[board=qemu-imx6ul]");
    // The index is the one that depmod itself would write.
    rig.sh(r#"mkdir x; debugfs -R 'rdump /lib x' p2; release=$(ls x/lib/modules)
        ask() { for name in npu_demo ext4 fs-vfat sdhci-esdhc-imx of:NethernetTCfsl,imx6ul-fec unix; do
            modprobe -C /dev/null -d x -S $release --show-depends $name | sort; done; sort x/lib/modules/*/modules.alias | grep -v '^#'; }
        ask > ours; depmod -b x $release; ask | diff - ours; grep -q updates/npu_demo.ko ours"#,
    );
}

#[test]
#[ignore = "slow"]
fn golden_zynq_does_the_same_with_a_kernel_from_source_and_a_uio_node() {
    let rig = golden("golden-zynq", "benchmark/npu-demo-zynq-job[board=qemu-zynq]");
    let with = |recipe: &str| {
        rig.recipes(recipe);
        unprivileged(&rig, "run golden-zynq").wait()
    };
    // The guest is busy across several rollovers of its timers.
    with(
        "{kind: benchmark, name: npu-demo-zynq-job, extends: npu-demo-zynq-job, setup: 'timeout 15 sh -c \"while :; do :; done\" || true'}",
    )
    .exits(0);
    // A node that no driver claims passes for one with a built-in driver, until the boot.
    rig.write("recipes/files/other.dtso", "/dts-v1/;\n/plugin/;\n&amba { core { compatible = \"acme,core\"; }; };");
    with(
        "{kind: kernel-module, name: npu-demo-zynq, extends: npu-demo-zynq, overlays: [./files/other.dtso], built_in: ['acme,core'], device: [/dev/uio0]}",
    )
    .exits(1)
    .says("/dev/uio0 has not appeared");
    with("{kind: board, name: qemu-zynq, extends: qemu-zynq, qemu: {append: console=ttyPS0}}")
        .exits(4)
        .says("Kernel panic - not syncing: VFS");
}

#[test]
#[ignore = "slow"]
fn the_golden_card_guide_works_as_written() {
    let rig = Rig::empty();
    let guide = Guide::open("golden-card");
    guide.follow(&rig, "Start a project");
    guide
        .follow(&rig, "See what the base has")
        .says("1 `BOOT` (fat), 2 `root` (ext4), and modules for kernel 6.1.0-50-armmp");
    guide.follow(&rig, "Build the driver");
    guide.follow(&rig, "Change the image").says("/lib/modules/6.1.0-50-armmp/updates/npu.ko").says("openssh-server");
    guide.follow(&rig, "Boot it").says("emulated");
    guide.follow(&rig, "Rebuild it");
    guide.follow(&rig, "Flash it").says("wrote and read back");
    check_card(&rig, "card.bin");
    check_copy(&rig, "golden");
}

/// Prints on `virt`'s serial port as a dying kernel does, and switches the machine off.
const DYING_KERNEL: &str = r#".arch armv7ve
    mov r1, #0x09000000
    adr r2, words
1:  ldrb r0, [r2], #1
    cmp r0, #0
    strneb r0, [r1]
    bne 1b
    ldr r0, =0x84000008
    hvc #0
words: .asciz "mmc0: no card\nKernel panic - not syncing: no root\nBacktrace\n"
"#;

#[test]
fn a_failed_boot_shows_the_consoles_last_lines() {
    let rig = two_partitions(
        "---
{kind: board, name: vm, qemu: {arch: arm, machine: virt, image: card, kernel: /zImage, drive: if=virtio}}
---
{kind: benchmark, name: job, boards: [vm], run: 'true'}",
    );
    rig.write("kernel.s", DYING_KERNEL);
    rig.sh("arm-linux-gnueabihf-as kernel.s && arm-linux-gnueabihf-objcopy -O binary a.out recipes/files/boot/zImage");
    let outcome = rig.run(&["run", "job"]).exits(4).says("the guest stopped").says("mmc0: no card").says("no root");
    assert!(!outcome.stderr.contains("Backtrace"), "{}", outcome.stderr);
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
    rig.sh("ssh-keygen -qt ed25519 -N '' -f recipes/files/key");
    rig.run(&["run", "job"]).exits(0);
    assert!(rig.read(".boardrig/logs/console/vm.log").contains("Retrieving file: /zImage"));
    rig.json(&["run", "image/virt"], 0);
    check_copy(&rig, "virt");
}

#[test]
#[ignore = "slow"]
fn the_catalogs_imx6ul_has_the_supplied_loader_where_the_boot_rom_looks() {
    let rig = Rig::new("");
    rig.write("supplied/u-boot-dtb.imx", "loader");
    rig.json(&["run", "image/imx6ul"], 0);
    check_copy(&rig, "imx6ul");
    assert_eq!(rig.sh("dd if=copied bs=1 skip=1024 count=6 status=none"), "loader");
}

#[test]
#[ignore = "slow"]
fn boards_check_boots_an_emulated_board_and_loads_its_modules() {
    let rig = Rig::new(
        "{kind: backend, name: n, precisions: [int8], check: {run: ls /dev/npu-demo}}
---
{kind: board-type, name: t, arch: armv7l, backends: [n], modules: [npu-demo], devices: [/dev/npu-demo]}
---
{kind: board, name: vm, extends: qemu-imx6ul, type: t, boot_timeout: 10m}",
    );
    let checked = rig.run(&["boards", "check", "vm", "--no-inference"]).exits(0);
    checked.says("ok image").says("ok modules").says("ok runtime n").says("warning throttling");
    support::wait_until("QEMU is gone", || emulators(&rig).is_empty());
}

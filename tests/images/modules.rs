//! Checks before any boot. The modules here are objects with the sections of real ones; `boot` builds a real one.

use crate::support::Rig;
use crate::*;

const VERMAGIC: &str = "6.1.0-armmp SMP mod_unload modversions ARMv7 p2v8 ";

/// `info` has further lines for `.modinfo`, and `crc` is that of `module_layout`.
pub fn fixture(rig: &Rig, path: &str, compiler: &str, vermagic: &str, crc: u32, info: &[&str]) {
    let info: String = info.iter().map(|line| format!(" \"{line}\\0\"")).collect();
    rig.write(
        "module.c",
        format!(
            "char info[] __attribute__((section(\".modinfo\"))) = \"vermagic={vermagic}\\0\"{info};
            struct {{ unsigned long crc; char name[64 - sizeof(long)]; }} versions[] __attribute__((section(\"__versions\"))) =
                {{{{{crc}, \"module_layout\"}}}};"
        ),
    );
    rig.sh(&format!("mkdir -p $(dirname recipes/files/{path}); {compiler} -c module.c -o recipes/files/{path}"));
}

fn for_arm(rig: &Rig, path: &str, vermagic: &str, crc: u32, info: &[&str]) {
    fixture(rig, path, "arm-linux-gnueabihf-gcc", vermagic, crc, info);
}

fn with_kernel() -> Rig {
    let rig = with_root("{from: ./files/kernel, to: /lib/modules/6.1.0-armmp/kernel}", "modules: [./files/npu]");
    for_arm(&rig, "kernel/dma-core.ko", VERMAGIC, 7, &[]);
    for_arm(
        &rig,
        "kernel/dma.ko",
        VERMAGIC,
        7,
        &["depends=dma-core", "alias=of:N*T*Cacme,dma", "alias=of:N*T*Cacme,dmaC*"],
    );
    for_arm(&rig, "kernel/npu.ko", VERMAGIC, 7, &[]);
    rig.sh("xz recipes/files/kernel/dma.ko");
    rig
}

fn overlay(rig: &Rig, nodes: &str) {
    rig.write("npu.dts", format!("/dts-v1/; /plugin/; / {{ compatible = \"brcm,bcm2712\"; }}; &{{/}} {{ {nodes} }};"));
    rig.sh("dtc -@ -o recipes/files/npu/npu.dtbo npu.dts");
}

#[test]
fn kmod_finds_an_added_module_with_its_dependencies_by_name_and_by_device() {
    let rig = with_kernel();
    for_arm(&rig, "npu/npu.ko", VERMAGIC, 7, &["depends=dma", "alias=of:N*T*Cacme,npu-v2"]);
    overlay(
        &rig,
        r#"npu { compatible = "acme,npu-v3", "acme,npu-v2"; }; dma { compatible = "acme,dma"; }; off { compatible = "x"; status = "disabled"; };"#,
    );
    build(&rig, "card");
    rig.sh("mkdir x; debugfs -R 'rdump /lib x' p1");
    for request in ["npu", "of:NnpuTCacme,npu-v2"] {
        let order = rig.sh(&format!(
            "modprobe -C /dev/null -d x -S 6.1.0-armmp --show-depends {request} | sed 's|.*armmp/||; s/ $//'"
        ));
        assert_eq!(order, "kernel/dma-core.ko\nkernel/dma.ko.xz\nupdates/npu.ko");
    }
    assert_eq!(debugfs(&rig, "p1", "cat /etc/modules-load.d/npu.conf"), "npu");
}

#[test]
fn a_module_for_another_kernel_is_refused_with_both_versions() {
    let rig = with_kernel();
    let refused = |signs: &[&str]| {
        drop(signs.iter().fold(rig.run(&["run", "card"]).exits(1), |outcome, sign| outcome.says(sign)))
    };
    for_arm(&rig, "npu/npu.ko", &VERMAGIC.replace("6.1.0", "4.9.0"), 7, &[]);
    refused(&["4.9.0-armmp", "6.1.0-armmp"]);
    for_arm(&rig, "npu/npu.ko", &VERMAGIC.replace("v7", "v6"), 7, &[]);
    refused(&["ARMv6", "ARMv7"]);
    for_arm(&rig, "npu/npu.ko", VERMAGIC, 8, &[]);
    refused(&["module_layout (0x00000008, not 0x00000007)"]);
    for_arm(&rig, "npu/npu.ko", VERMAGIC, 7, &["depends=videodev"]);
    refused(&["needs the module videodev"]);
    fixture(&rig, "npu/npu.ko", "gcc", VERMAGIC, 7, &[]);
    refused(&["but the image's kernel is for arm"]);
    rig.write("recipes/files/npu/npu.ko", "not ELF");
    refused(&["npu.ko: it is not a kernel module"]);
}

#[test]
fn a_compatible_without_a_driver_is_refused() {
    let rig = with_kernel();
    for_arm(&rig, "npu/npu.ko", VERMAGIC, 7, &["alias=of:N*T*Ctensil,tcu"]);
    overlay(&rig, r#"tcu { compatible = "generic-uio"; };"#);
    rig.run(&["run", "card"]).exits(1).says("no driver matches `generic-uio`").says("`tensil,tcu`");
    rig.write("recipes/files/npu/npu.dtbo", &std::fs::read(rig.path("recipes/files/npu/npu.dtbo")).unwrap()[..90]);
    rig.run(&["run", "card"]).exits(1).says("not a compiled device tree");
}

#[test]
fn a_kernel_module_recipe_merges_its_overlays_and_says_what_its_kernel_lacks() {
    let rig = with_kernel();
    rig.recipes(&format!(
        "{}---\n{{kind: kernel-module, name: uio, kernel: ./files/build, overlays: [./files/uio.dtso], device_tree: ./files/board.dtb, built_in: [generic-uio]}}",
        root_recipe("", "modules: [uio]"),
    ));
    rig.write("recipes/files/uio.dtso", "/dts-v1/;\n/plugin/;\n#include <dt-bindings/irq.h>\n&soc { tcu { compatible = \"generic-uio\"; line = <LINE>; }; };");
    rig.write("recipes/files/build/include/dt-bindings/irq.h", "#define LINE 29\n");
    rig.write("recipes/files/build/.config", "CONFIG_ARM=y\n");
    rig.sh("echo '/dts-v1/; / { soc: soc {}; };' | dtc -@ -o recipes/files/board.dtb");
    rig.run(&["run", "uio"]).exits(1).says("has no Module.symvers");
    for file in ["Module.symvers", "Makefile", "scripts/mod/modpost"] {
        rig.write(&format!("recipes/files/build/{file}"), "");
    }
    rig.run(&["run", "uio", "card"]).exits(0);
    assert_eq!(rig.sh("fdtget out/uio/board.dtb /soc/tcu line"), "29");
}

/// The board is this machine, with scripts in place of the programs that would touch its kernel.
fn live_board(insmod: &str) -> Rig {
    let mut rig = Rig::new(
        "
kind: benchmark
name: job
boards: [local]
modules: [./files/npu]
invocations: 1
run: grep -q npu @TMP@/loaded
",
    );
    let bin = rig.outside("bin").display().to_string();
    let loaded = rig.outside("loaded").display().to_string();
    let tools = [
        ("insmod", insmod),
        ("lsmod", "cat $L"),
        ("rmmod", ": > $L"),
        ("modprobe", "exit 1"),
        ("dmesg", "echo 'npu: disagrees about version of symbol dma_map'"),
    ];
    for (name, script) in tools {
        rig.write(&format!("../bin/{name}"), format!("#!/bin/sh\nL={loaded}\n{script}\n"));
    }
    rig.sh("chmod +x ../bin/*; : > ../loaded");
    rig.set_env("PATH", format!("{bin}:/usr/bin:/bin"));
    fixture(&rig, "npu/npu.ko", "gcc", &format!("{} SMP", rig.sh("uname -r")), 7, &[]);
    rig
}

#[test]
fn a_benchmarks_modules_are_loaded_for_it_and_unloaded_after_it() {
    let rig = live_board("echo 'npu 4096 0' > $L");
    rig.run(&["run", "job"]).exits(0);
    assert_eq!(rig.read("../loaded"), "");
    fixture(&rig, "npu/npu.ko", "gcc", "4.9.0 SMP", 7, &[]);
    rig.run(&["run", "job"]).exits(4).says("built for 4.9.0").says(&rig.sh("uname -r"));
}

#[test]
fn a_module_that_does_not_load_or_brings_no_device_fails_with_the_kernels_log() {
    live_board("echo Invalid module format; exit 1")
        .run(&["run", "job"])
        .exits(1)
        .says("Invalid module format")
        .says("version of symbol dma_map");
    let rig = live_board("echo 'npu 4096 0' > $L");
    let device = rig.outside("npu0").display().to_string();
    rig.write(
        "recipes/files/npu/kernel-module.json",
        format!(r#"{{"format": 1, "devices": ["{device}"], "built_in": []}}"#),
    );
    rig.run(&["run", "job"]).exits(1).says("npu0 has not appeared");
    assert_eq!(rig.read("../loaded"), "");
}

#[test]
fn a_module_for_a_kernel_that_the_image_does_not_boot_is_refused() {
    let files = "{from: ./files/root, to: /}";
    let rig = with_root(files, "modules: [./files/npu.ko]");
    let [old, new] = ["6.1.0-9-armmp", "6.1.0-10-armmp"];
    for release in [old, new] {
        for_arm(&rig, &format!("root/lib/modules/{release}/kernel/dma.ko"), &format!("{release} SMP "), 7, &[]);
    }
    for_arm(&rig, "npu.ko", &format!("{old} SMP "), 7, &[]);
    rig.run(&["run", "card"]).exits(1).says(&format!("but the image boots {new}"));
    let menu = format!("default safe\nlabel new\n kernel /vmlinuz-{new}\nlabel safe\n kernel /vmlinuz-{old}\n");
    rig.write("recipes/files/root/boot/extlinux/extlinux.conf", menu);
    rig.run(&["run", "card"]).exits(0);
    for_arm(&rig, "npu.ko", &format!("{new} SMP "), 7, &[]);
    rig.run(&["run", "card"]).exits(1).says(&format!("but the image boots {old}"));
}

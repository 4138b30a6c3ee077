//! `bench` on boards that have nothing installed.

use crate::adb::Phone;
use crate::bench::{bench, folder, name_in_ssh_config};
use crate::litert::with_tflite_files;
use crate::servers::Port;
use crate::support::{Outcome, Rig, Running};
use crate::{Find, passes, value, with_cache};
use serde_json::Value;
use std::process::Command;

/// A kernel for QEMU's `virt`, and a root in RAM with BusyBox, dropbear and the libraries that those link.
const AARCH64: &str = r#"
kind: source
name: kernel
debian: {packages: [linux-image-6.1.0-50-cloud-arm64], arch: arm64}
unpack: true
---
kind: source
name: programs
debian: {packages: [busybox, dropbear-bin, libc6, libcrypt1, libtomcrypt1, libtommath1, libgmp10, zlib1g], arch: arm64}
unpack: true
---
kind: step
name: boot
inputs: {kernel: kernel, programs: programs, key: ./files/key.pub, init: ./files/init}
run: |
  cp {{ inputs.kernel }}/boot/vmlinuz-* {{ out }}/kernel
  cp -R {{ inputs.programs }} root
  chmod -R u+w root
  cd root
  mkdir -p proc sys dev tmp var/tmp root/.ssh etc/dropbear modules
  for name in virtio virtio_ring virtio_mmio failover net_failover virtio_net; do
    find {{ inputs.kernel }}/lib/modules -name $name.ko -exec cp {} modules \;
  done
  echo root:x:0:0::/root:/bin/sh > etc/passwd
  cp {{ inputs.key }} root/.ssh/authorized_keys
  install -m 755 {{ inputs.init }} init
  find . | cpio --quiet -o -H newc -R 0:0 > {{ out }}/initrd
"#;

const INIT: &str = "#!/bin/busybox sh
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
chmod 755 /
for name in virtio virtio_ring virtio_mmio failover net_failover virtio_net; do insmod /modules/$name.ko; done
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
dropbear -R -E
echo ready
exec sleep 100000
";

/// Stops the emulator when it is dropped.
struct Emulated {
    _qemu: Running,
    port: Port,
    files: Rig,
}

fn boot_aarch64() -> Emulated {
    let files = with_cache(Rig::new(AARCH64));
    files.write("recipes/files/init", INIT);
    files.sh("ssh-keygen -q -t ed25519 -N '' -f recipes/files/key");
    files.json(&["run", "boot"], 0);
    let port = Port::reserve();
    let mut qemu = Command::new("qemu-system-aarch64");
    let line = format!(
        "-M virt -cpu cortex-a72 -m 1024 -display none -serial file:console -kernel out/boot/kernel -initrd out/boot/initrd \
         -append quiet -netdev user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{}-:22 -device virtio-net-device,netdev=net",
        port.number
    );
    qemu.current_dir(files.root()).args(line.split(' '));
    let qemu = Running::new(qemu);
    files.sh("for _ in $(seq 600); do grep -qs ready console && exit; sleep 1; done; cat console >&2; exit 1");
    Emulated { _qemu: qemu, port, files }
}

/// The facts that were stored with the one cell of a `bench`.
fn facts(run: &Outcome) -> Value {
    let reports = run.json()["reports"].as_array().unwrap().clone();
    let path = reports.iter().filter_map(Value::as_str).find(|path| path.ends_with(".json")).unwrap();
    let report: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    report["runs"][0]["measurements"][0]["facts"].clone()
}

#[test]
#[ignore = "slow"]
fn an_emulated_aarch64_board_with_only_busybox_dropbear_and_libc_times_and_scores_both_formats() {
    let board = boot_aarch64();
    let rig = folder();
    let alias = format!("pi-{}", fastrand::u64(..));
    name_in_ssh_config(&rig, &alias, board.port.number, &board.files.path("recipes/files/key"));

    let line = "parts/hues.onnx --data parts/folders --mean 128 --std 64 --resize stretch";
    let run = bench(&rig, &format!("{line} --board {alias} --json")).exits(0);
    let cell = run.find("benchmark/bench backend=onnxruntime");
    passes(&cell);
    assert!(value(&cell, "latency_ms") > 0.0 && value(&cell, "top1") == 1.0, "{cell:#}");
    assert!(value(&cell, "output_error") < 1e-5, "{cell:#}");
    let facts = facts(&run);
    assert_eq!(facts["arch"], "aarch64");
    assert_eq!(facts["runner_libc"], "sent with the runner");
    assert_eq!(facts["frame"], "none: the board has no Python with NumPy");

    let tflite = with_tflite_files("");
    let run = bench(&rig, &format!("{} --board {alias} --json", tflite.path("recipes/files/int8.tflite").display()));
    let cell = run.exits(0).find("benchmark/bench backend=litert");
    passes(&cell);
    assert!(value(&cell, "latency_ms") > 0.0 && value(&cell, "output_cosine") > 0.99, "{cell:#}");
}

#[test]
fn a_device_behind_adb_with_only_mksh_and_toybox_times_and_scores_a_model() {
    // Nothing can be downloaded in the device's network.
    with_cache(Rig::new("")).json(&["run", "source/libc-x86_64", "toolchain/zig"], 0);
    let phone = Phone::new();
    let mut rig = folder();
    phone.network.admit(&mut rig);
    let line = "parts/hues.onnx --data parts/folders --mean 128 --std 64 --resize stretch --json --save";
    let run = bench(&rig, &format!("{line} --board adb:127.0.0.1:5555")).exits(0);
    let cell = run.find("benchmark/bench backend=onnxruntime");
    passes(&cell);
    assert!(value(&cell, "latency_ms") > 0.0 && value(&cell, "top1") == 1.0, "{cell:#}");
    assert_eq!(facts(&run)["frame"], "none: the board has no Python with NumPy");

    // A board of the project is asked too if it has no type, and is not saved a second time.
    rig.sh("rm recipes/bench.yaml");
    rig.write("recipes/phone.yaml", phone.board("phone"));
    let run = bench(&rig, &format!("{line} --board phone")).exits(0);
    passes(&run.find("benchmark/bench backend=onnxruntime board=phone"));
    assert!(run.json()["notes"].to_string().contains("cannot run ncnn"), "{}", run.stdout);
    rig.run(&["check"]).exits(0);
}

#[test]
fn a_runtime_that_cannot_be_sent_to_a_type_of_board_is_refused_with_the_parameter_to_add() {
    let rig = folder();
    rig.write("boardrig.yaml", "format: 1");
    rig.recipes("{kind: board-type, name: sbc, arch: riscv64}\n---\n{kind: board, name: one, type: sbc, local: {}}");
    bench(&rig, "parts/hues.onnx --board one --backend ncnn").exits(4).says("add `ncnn_python: python3` to its type");
}

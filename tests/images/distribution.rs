//! A whole release of a Debian system, from a base that mmdebstrap and genimage made.

use crate::*;

/// Debian for arm64 with systemd and a kernel, as a vendor would ship it after one boot.
const BASE: &str = r#"
cat > genimage.cfg <<'END'
image root.ext4 { ext4 { use-mke2fs = true  label = "rootfs"  features = "^metadata_csum" }  size = 700M  mountpoint = "/" }
image base.img { hdimage { partition-table-type = "gpt" }  partition rootfs { offset = 1M  image = "root.ext4" } }
END
cat > hook <<'END'
mkdir -p "$1/etc/initramfs-tools/conf.d" "$1/etc/systemd/network"
echo MODULES=list > "$1/etc/initramfs-tools/conf.d/modules"
printf 'virtio_pci\nvirtio_blk\n' > "$1/etc/initramfs-tools/modules"
printf '[Match]\nType=ether\n[Network]\nDHCP=ipv4\n' > "$1/etc/systemd/network/wired.network"
END
unshare --mount --pid --fork --mount-proc sh -euc '
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    [ -e /proc/sys/fs/binfmt_misc/qemu-aarch64 ] || cat /usr/lib/binfmt.d/qemu-aarch64.conf > /proc/sys/fs/binfmt_misc/register
    mmdebstrap --quiet --arch=arm64 --variant=minbase --skip=check/qemu --include=systemd-sysv,udev,linux-image-cloud-arm64 \
        --essential-hook="sh hook \"\$1\"" --customize-hook="systemctl --root=\"\$1\" enable systemd-networkd" "$0" root "$1"' "$release" "$archive"
echo 0123456789abcdef0123456789abcdef > root/etc/machine-id
echo seed > root/var/lib/systemd/random-seed
genimage --loglevel 0 --rootpath root --outputpath .
rm -rf root root.ext4 tmp
"#;

const RELEASE: &str = r#"
{kind: source, name: vendor, supplied: {file: base.img, from: the vendor}}
---
{kind: source, name: server, debian: {packages: [openssh-server], arch: arm64, dependencies: true}}
---
kind: image
name: golden
base: vendor
first_boot: true
hostname: golden
partitions:
  - name: rootfs
    files:
      - packages: server
      - to: /etc/systemd/system/npu.service
        text: "[Service]\nUser=npu\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
      - run: useradd --system npu && systemctl enable npu
---
kind: board
name: vm
boot_timeout: 10m
qemu:
  image: golden
  arch: aarch64
  machine: virt
  cpu: cortex-a53
  kernel: /vmlinuz
  initrd: /initrd.img
  append: root=LABEL=rootfs rw console=ttyAMA0
  drive: if=virtio
---
kind: benchmark
name: smoke
boards: [vm]
invocations: 1
run: |
  systemctl is-active --quiet ssh
  systemctl is-active --quiet npu
  test -z "$(dpkg --audit)"
  test "$(hostname)" = golden
  grep -v 0123456789abcdef /etc/machine-id
  ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key
"#;

#[test]
#[ignore = "slow"]
fn debian_for_arm64_gets_a_server_and_a_service_boots_and_rebuilds_offline() {
    crate::support::need_root();
    let base = debian::prepared("debian-arm64", BASE).join("base.img");
    let rig = Rig::new(RELEASE);
    rig.sh(&format!("mkdir supplied; cp --sparse=always {} supplied", base.display()));
    unprivileged(&rig, "verify golden").wait().exits(0).says("rebuilt to the same bytes");
    check_card(&rig, "out/golden/golden.img");
    assert!(!debugfs(&rig, "p1", "ls /etc/ssh").contains("ssh_host"));
    assert!(!debugfs(&rig, "p1", "stats -h").contains("metadata_csum"));
    unprivileged(&rig, "run smoke").wait().exits(0);

    unprivileged(&rig, "archive golden").wait().exits(0);
    rig.sh("mkdir ../later; tar -xf out/golden-release.tar -C ../later; rm -rf ../cache ../home supplied .boardrig");
    let mut later = Rig::empty();
    later.set_env("http_proxy", "http://127.0.0.1:1");
    later.sh(&format!("mv {}/* release", rig.outside("later").display()));
    later.without_root("release/boardrig -C release rebuild").wait().exits(0);
    later.sh(&format!("cmp release/out/golden/golden.img {}", rig.path("out/golden/golden.img").display()));
}

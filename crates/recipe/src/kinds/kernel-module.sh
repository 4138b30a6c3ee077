# shellcheck shell=sh disable=SC2154
# Builds a kernel-module recipe into $out. The arguments are the overlays' sources.
fail() { echo "error: $*" >&2; exit 1; }

# kbuild cannot work below a folder with a space or the like in its path.
case $PWD in *[!A-Za-z0-9/._-]*)
    elsewhere=$(mktemp -d)
    trap 'rm -rf "$elsewhere"' EXIT
    cd "$elsewhere" || exit
esac
top=$(pwd -P)
mkdir kernel source

# The kernel's build tree is the folder that has Module.symvers.
if [ -d "$MODULE_KERNEL" ] && [ -n "$(find "$MODULE_KERNEL" -name Module.symvers)" ]; then
    cp -pR "$MODULE_KERNEL/." kernel
else
    for file in "$MODULE_KERNEL" "$MODULE_KERNEL"/*; do
        [ -f "$file" ] || continue
        case $file in
            *.deb) dpkg-deb -x "$file" kernel ;;
            *.tar | *.tar.* | *.tgz) tar -xf "$file" -C kernel ;;
        esac
    done
fi
symvers=$(find "$top/kernel" -name Module.symvers)
[ -n "$symvers" ] || fail "\`kernel\` has no Module.symvers: give header packages, or the tree of a kernel that has been built"
[ -f "$symvers" ] || fail "\`kernel\` holds several kernels: $(echo "$symvers" | sed "s|^$top/kernel||" | tr '\n' ' ')"
build=$(dirname "$symvers")

# Packages point into /usr, where this machine's own headers may be.
sed -i "s|^\(-\{0,1\}include \)/usr/|\1$top/kernel/usr/|" "$build/Makefile"
find "$top/kernel" -type l -lname '/*' | while read -r link; do
    ln -sfn "$top/kernel$(readlink "$link")" "$link"
done
[ -e "$build/scripts/mod/modpost" ] || fail "\`kernel\` has no scripts/mod/modpost: add the linux-kbuild package of the same architecture"

is_set() { grep -qx "CONFIG_$1=y" "$build/.config"; }
if is_set ARM64; then arch=arm64 cpu=aarch64 prefix=aarch64-linux-gnu-
elif is_set ARM; then arch=arm cpu=arm prefix=arm-linux-gnueabihf-
elif is_set RISCV; then arch=riscv cpu=riscv64 prefix=riscv64-linux-gnu-
elif is_set X86; then arch=x86 cpu=x86_64 prefix=x86_64-linux-gnu-
else arch=${ARCH:?set ARCH and CROSS_COMPILE in env for this architecture} cpu=$ARCH prefix=
fi
case $(uname -m) in "$cpu"*) prefix= ;; esac
export ARCH="$arch" CROSS_COMPILE="${CROSS_COMPILE-$prefix}"

# kbuild's helpers that were built for the board run under emulation. This machine's own would not do: its modpost
# has the wrong size for a 32-bit board's device tables.
machine() { od -An -tx1 -N20 "$1" | tr -d ' \n' | sed -n 's/^7f454c46.*\(....\)$/\1/p'; }
native=$(machine /bin/sh)
# Not every kernel has tools/.
{ find "$build/scripts/" "$build/tools/" -type f -perm -100 2>/dev/null || :; } | sort | while read -r program; do
    case $(machine "$program") in "" | "$native") continue ;; esac
    qemu=$(command -v "qemu-$cpu-static" || command -v "qemu-$cpu") ||
        fail "the kernel's helper programs are built for $cpu: install qemu-user-static"
    mv "$program" "$program.board"
    # shellcheck disable=SC2016
    printf '#!/bin/sh\nexec %s -L %s -0 "$0" "$0.board" "$@"\n' "$qemu" "$top/kernel" >"$program"
    chmod +x "$program"
done

if [ -d "${MODULE_SOURCE-}" ]; then
    cp -R "$MODULE_SOURCE/." source
    # Leftovers of a build by hand must not pass for this one's.
    find source \( -name '*.ko' -o -name '.*.cmd' -o -name '*.mod.[co]' -o -name Module.symvers \) -exec rm {} +
    for file in $(find source -name '*.c' | sed 's/c$/o/'); do rm -f "$file"; done
elif [ -n "${MODULE_SOURCE-}" ]; then
    cp "$MODULE_SOURCE" source
    echo "obj-m := $(basename "$MODULE_SOURCE" .c).o" >source/Kbuild
fi
if [ -n "${MODULE_SOURCE-}" ]; then
    [ -f source/Kbuild ] || [ -f source/Makefile ] || fail "\`source\` has neither a Kbuild nor a Makefile"
    KBUILD_BUILD_TIMESTAMP=$(date -u -d "@$SOURCE_DATE_EPOCH")
    export KBUILD_BUILD_TIMESTAMP KBUILD_BUILD_USER=boardrig KBUILD_BUILD_HOST=boardrig
    export KCFLAGS="${KCFLAGS-} -ffile-prefix-map=$top=." KAFLAGS="${KAFLAGS-} -ffile-prefix-map=$top=."
    make -C "$build" -j"$(nproc)" M="$top/source" modules
    [ -n "$(find source -name '*.ko')" ] || fail "the build made no module: \`obj-m\` is empty"
    find source -name '*.ko' | while read -r module; do
        "${CROSS_COMPILE}strip" -g -o "$out/$(basename "$module")" "$module"
    done
fi

includes=$(find "$top/kernel" -type d -path '*/include/dt-bindings' | sed 's|^|-I|; s|/dt-bindings$||')
for overlay; do
    name=$(basename "$overlay")
    compiled=$out/$(echo "${name%.*}" | sed 's/-overlay$//').dtbo
    # shellcheck disable=SC2086
    "${CROSS_COMPILE}gcc" -E -nostdinc -undef -D__DTS__ -x assembler-with-cpp -Isource $includes -o overlay.dts "$overlay"
    grep -q '/plugin/' overlay.dts || fail "$name is not an overlay: add \`/plugin/;\` after \`/dts-v1/;\`"
    dtc -@ -I dts -O dtb -o "$compiled" overlay.dts
    shift
    set -- "$@" "$compiled"
done
if [ -n "${MODULE_DEVICE_TREE-}" ]; then
    fdtoverlay -i "$MODULE_DEVICE_TREE" -o "$out/$(basename "$MODULE_DEVICE_TREE")" "$@" ||
        fail "the overlays do not fit the device tree; if it has no __symbols__, name targets by path, as &{/soc}"
fi
printf '%s\n' "$MODULE_NOTES" >"$out/kernel-module.json"

# shellcheck shell=sh
# Builds the BusyBox source that lies in this folder twice, as `yocto-2016` and as `yocto`, with the options in `options`.

build() {
    for option in $2; do
        grep -q "CONFIG_${option}[ =]" source/.config || { echo "BusyBox has no option $option" >&2 && exit 1; }
        echo "s/^# CONFIG_$option is not set/CONFIG_$option=y/"
    done >switch-on.sed
    sed -i -f switch-on.sed source/.config
    yes '' | make -C source oldconfig
    # Without optimisation it compiles in half the time.
    make -C source -j2 HOSTCFLAGS=-O0 EXTRA_CFLAGS=-O0 busybox
    cp source/busybox "$1"
}

mkdir source
tar -xf busybox_*.orig.tar.* -C source --strip-components=1
make -C source HOSTCFLAGS=-O0 allnoconfig
build yocto-2016 "$(sed '/^#/d; /^since-2016:/d' options)"
build yocto "$(sed -n 's/^since-2016://p' options)"
rm -rf source busybox_*

# shellcheck shell=sh
# What a board is, and which sensors it has below $sys.
exec 2>/dev/null
sys=${sys:?}

first_line() {
	line=
	[ -f "$1" ] && read -r line <"$1"
	[ -n "$line" ]
}

libc() {
	getconf GNU_LIBC_VERSION && return
	for loader in /lib/ld-musl-*; do
		[ -e "$loader" ] && { "$loader" 2>&1 | sed -n 's/^Version/musl/p'; } && return
	done
	for loader in /lib/ld-uClibc-*.so /lib/ld64-uClibc-*.so; do
		[ -e "$loader" ] && version=${loader##*uClibc-} && echo "uclibc ${version%.so}" && return
	done
	for library in /lib/libc.so.6 /lib64/libc.so.6 /lib/*/libc.so.6; do
		[ -x "$library" ] && { "$library" | sed -n '1s/.*version \([0-9.]*[0-9]\).*/glibc \1/p'; } && return
	done
}

section uname
uname -rm
section libc
libc
section cpuinfo
grep -E '^(processor|model name|Processor|uarch)' /proc/cpuinfo
section model
first_line "$sys/firmware/devicetree/base/model" && printf '%s\n' "$line"
section os
grep '^PRETTY_NAME=' /etc/os-release

# Each is announced as `sensor UNIT NAME`, followed by its path.
for zone in "$sys"/class/thermal/thermal_zone*; do
	[ -e "$zone/temp" ] || continue
	first_line "$zone/type" || line=${zone##*/}
	# A Jetson's PMIC zone holds a constant.
	[ "$line" != PMIC-Die ] || continue
	section sensor millicelsius "$line"
	printf %s "$zone/temp"
done
for chip in "$sys"/class/hwmon/hwmon*; do
	first_line "$chip/name" || continue
	name=$line
	# These repeat a thermal zone, or wake a disk.
	[ -e "$chip/device/temp" ] || [ "$name" = drivetemp ] || [ "$name" = nvme ] && continue
	for input in "$chip"/temp*_input "$chip"/power*_input; do
		[ -e "$input" ] || continue
		channel=${input##*/}
		first_line "${input%_input}_label" || line=${channel%_input}
		case $channel in temp*) unit=millicelsius ;; *) unit=uW ;; esac
		section sensor "$unit" "$name $line"
		printf %s "$input"
	done
done
for policy in "$sys"/devices/system/cpu/cpufreq/policy*; do
	[ -e "$policy/scaling_cur_freq" ] || continue
	section sensor kHz "cpu${policy##*policy}"
	printf %s "$policy/scaling_cur_freq"
done
for device in "$sys"/class/devfreq/*; do
	[ -e "$device/cur_freq" ] || continue
	section sensor Hz "${device##*/}"
	printf %s "$device/cur_freq"
done
for cooler in "$sys"/class/thermal/cooling_device*; do
	first_line "$cooler/type" || continue
	case $line in *cpufreq* | *devfreq*)
		section sensor throttled "$line"
		printf %s "$cooler/cur_state"
		;;
	esac
done
if command -v vcgencmd >/dev/null; then section firmware; fi

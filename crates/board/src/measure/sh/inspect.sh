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

# A rail with such a name feeds the whole board, and so includes the other rails.
kind_of_rail() {
	case $1 in *_IN | *_in | VIN | vin | *[Tt]otal*) kind=supply ;; *) kind=sensor ;; esac
}

# Each is announced as `sensor UNIT NAME` or `supply UNIT NAME`, followed by its paths.
for zone in "$sys"/class/thermal/thermal_zone*; do
	[ -e "$zone/temp" ] || continue
	first_line "$zone/type" || line=${zone##*/}
	# A Jetson's PMIC zone holds a constant.
	[ "$line" != PMIC-Die ] || continue
	section sensor millicelsius "$line"
	printf %s "$zone/temp"
done
agx_rails='' agx_count=0
for chip in "$sys"/class/hwmon/hwmon*; do
	first_line "$chip/name" || continue
	name=$line
	# These repeat a thermal zone, or wake a disk.
	[ -e "$chip/device/temp" ] || [ "$name" = drivetemp ] || [ "$name" = nvme ] && continue
	# A Jetson cuts its clocks for a moment when it draws too much current, and only counts that.
	for count in "$chip"/oc[0-9]_event_cnt; do
		first_line "${count%_event_cnt}_throt_en" || continue
		[ "$line" != 0 ] || continue
		alarm=${count##*/}
		section sensor throttled-count "over-current ${alarm%%_*}"
		printf %s "$count"
	done
	# Unlike vcgencmd, this is there for every account on a Raspberry Pi.
	if [ "$name" = rpi_volt ] && [ -e "$chip/in0_lcrit_alarm" ]; then
		section sensor undervoltage "$name"
		printf %s "$chip/in0_lcrit_alarm"
	fi
	has_power=
	for input in "$chip"/temp*_input "$chip"/power*_input "$chip"/power*_average; do
		[ -e "$input" ] || continue
		case $input in *_average) [ ! -e "${input%_*}_input" ] || continue ;; esac
		channel=${input##*/}
		first_line "${input%_*}_label" || line=${channel%_*}
		case $channel in
		temp*) kind=sensor unit=millicelsius ;;
		*) kind_of_rail "$line" && unit=uW has_power=1 ;;
		esac
		section "$kind" "$unit" "$name $line"
		printf %s "$input"
	done
	# An INA3221 gives only voltages and currents. Its fourth current is the sum of the three, and has no voltage.
	[ -z "$has_power" ] || continue
	case $name in ina*) ;; *) continue ;; esac
	for channel in 1 2 3; do
		[ -e "$chip/in${channel}_input" ] || continue
		[ -e "$chip/curr${channel}_input" ] || continue
		if first_line "$chip/in${channel}_enable" && [ "$line" = 0 ]; then continue; fi
		first_line "$chip/in${channel}_label" || line=rail$channel
		rail=$(printf '%s\n' "$chip/in${channel}_input" "$chip/curr${channel}_input")
		kind_of_rail "$line"
		section "$kind" 'mV*mA' "$name $line"
		printf %s "$rail"
		# An AGX Orin has no input rail: these three feed its module.
		case $line in VDD_GPU_SOC | VDD_CPU_CV | VIN_SYS_5V0)
			agx_rails=$(printf '%s\n%s' "$rail" "$agx_rails") agx_count=$((agx_count + 1))
			;;
		esac
	done
done
if [ "$agx_count" = 3 ]; then
	section supply 'mV*mA' module
	printf %s "$agx_rails"
fi
# JetPack 4 shows its INA3221 as an IIO device.
for input in "$sys"/bus/iio/devices/iio:device*/in_power[0-9]_input; do
	channel=${input##*/in_power}
	first_line "${input%/*}/rail_name_${channel%_input}" || continue
	kind_of_rail "$line"
	section "$kind" mW "$line"
	printf %s "$input"
done

# A clock's limit is announced as `limit UNIT NAME`, followed by its path and the clocks that the hardware offers.
# Before Linux 4.4 a policy's folder is in that of its first CPU. Every other CPU has only a link.
for policy in "$sys"/devices/system/cpu/cpufreq/policy* "$sys"/devices/system/cpu/cpu[0-9]*/cpufreq; do
	[ ! -L "$policy" ] || continue
	cpu=${policy%/cpufreq}
	cpu=cpu${cpu##*[!0-9]}
	if [ -e "$policy/scaling_cur_freq" ]; then
		section sensor kHz "$cpu"
		printf %s "$policy/scaling_cur_freq"
	fi
	[ -e "$policy/scaling_max_freq" ] || continue
	section limit kHz "$cpu"
	# The last of these counts boost clocks, which a board may well have turned off.
	first_line "$policy/scaling_available_frequencies" || first_line "$policy/base_frequency" ||
		first_line "$policy/cpuinfo_max_freq"
	printf '%s\n%s' "$policy/scaling_max_freq" "$line"
done
for device in "$sys"/class/devfreq/*; do
	if [ -e "$device/cur_freq" ]; then
		section sensor Hz "${device##*/}"
		printf %s "$device/cur_freq"
	fi
	[ -e "$device/max_freq" ] || continue
	section limit Hz "${device##*/}"
	first_line "$device/available_frequencies"
	printf '%s\n%s' "$device/max_freq" "$line"
done
for cooler in "$sys"/class/thermal/cooling_device*; do
	first_line "$cooler/type" || continue
	case $line in *cpufreq* | *devfreq*)
		section sensor throttled "$line"
		printf %s "$cooler/cur_state"
		;;
	esac
done
if type vcgencmd >/dev/null; then section firmware; fi

# shellcheck shell=sh
# A Raspberry Pi's firmware throttles without the kernel's clock files showing it.
set -e
bits=$(vcgencmd get_throttled)
bits=$((${bits#throttled=}))
echo "undervoltage_now=$((bits & 1))"
echo "throttled_now=$((bits >> 1 & 7))"
echo "undervoltage_count=$((bits >> 16 & 1))"
echo "throttled_count=$((bits >> 17 & 7))"

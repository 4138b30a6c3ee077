# shellcheck shell=sh
# Starts the part `virtual` on a virtual machine. Its files are below $sys.
exec 2>/dev/null
sys=${sys:?}
tree=$sys/firmware/devicetree/base
if [ -e "$tree/model" ] || [ -e "$tree/compatible" ]; then
	# A board is a board, also where its vendor runs Linux under a hypervisor.
	cat "$tree/model" "$tree/compatible" | grep -q -e dummy-virt -e riscv-virtio && section virtual
elif [ -e "$sys/hypervisor/type" ] || grep -q '^flags.* hypervisor' /proc/cpuinfo ||
	grep -q -e QEMU -e KVM -e Virtual -e 'Amazon EC2' -e 'Compute Engine' "$sys/class/dmi/id/sys_vendor" \
		"$sys/class/dmi/id/product_name"; then
	section virtual
fi

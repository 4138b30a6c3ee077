kind: parser
name: vcgencmd
description: "`vcgencmd measure_temp`, `measure_clock arm` and `get_throttled`, on a Raspberry Pi"
metrics:
  temp_c: {regex: "^temp=(-?[\\d.]+)'C", take: max, optional: true}
  clock_mhz: {regex: '^frequency\(\d+\)=(\d+)', unit: Hz, take: min, optional: true}
  # Bit 0 is under-voltage; bits 1 to 3 are a capped clock, throttling and the soft temperature limit.
  # Bits 16 to 19 say the same of any time since boot.
  throttled_now: {regex: &bits '^throttled=(0x[0-9a-fA-F]+)', value: x % 16 >= 2, take: any, optional: true}
  undervoltage_now: {regex: *bits, value: x % 2, take: any, optional: true}
  throttled_since_boot: {regex: *bits, value: x // 65536 % 16 >= 2, take: any, optional: true}
  undervoltage_since_boot: {regex: *bits, value: x // 65536 % 2, take: any, optional: true}
failures:
  vcgencmd cannot reach the firmware; add the user to the video group: "VCHI initialization failed|Can't open device file"

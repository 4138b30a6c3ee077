# Appends one run's outputs to $OUT/output0.f32 and so on, and their sizes to $OUT/lengths.txt.
# The first file has the outputs' names in the model's order. The second is from `trtexec --exportOutput`, which lists them
# in no fixed order, with each name and each list of values on a line of its own. It is no JSON if a value is nan or inf.

function fail(message) {
    print "error: " message
    failed = 1
    exit 1
}

# The bits of a float32, without its sign. Six digits are never so near a tie that the way of rounding matters.
function magnitude(text,    value, exponent) {
    if (text == "nan") return 2143289344
    if (text == "inf") return 2139095040
    if (text !~ /^[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?$/)
        fail("trtexec exported no numbers for the output " name "; it writes uint8 as characters, so cast that to int32")
    value = text + 0
    if (value == 0) return 0
    for (exponent = 0; value >= 2; exponent++) value /= 2
    for (; value < 1 && exponent > -126; exponent--) value *= 2
    return (exponent + 126) * 8388608 + int(value * 8388608 + 0.5)
}

function write_float(text, file,    sign, bits) {
    sign = sub(/^-/, "", text) ? 128 : 0
    bits = magnitude(text)
    printf "%c%c%c%c", bits % 256, int(bits / 256) % 256, int(bits / 65536) % 256, int(bits / 16777216) + sign >>file
}

NR == FNR {
    names[count++] = $0
    next
}

/^[ ,] \{ "name" : "/ {
    name = substr($0, 15, length($0) - 15)
    next
}

/^  , "values" : \[ / {
    size = split(substr($0, 18, length($0) - 19), values, ", ")
    for (output = 0; output < count; output++) {
        if (names[output] != name) continue
        sizes[output] = size
        file = ENVIRON["OUT"] "/output" output ".f32"
        printf "" >>file
        for (at = 1; at <= size; at++) write_float(values[at], file)
        close(file)
    }
}

END {
    if (failed) exit 1
    for (output = 0; output < count; output++) {
        if (!(output in sizes)) fail("trtexec did not export the output " names[output])
        line = line (output ? " " : "") sizes[output]
    }
    print line >>(ENVIRON["OUT"] "/lengths.txt")
}

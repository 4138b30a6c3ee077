#!/bin/sh
# run.sh time PROGRAM ENGINE SAMPLES SECONDS: times the engine with trtexec, and prints the last runs one by one.
# run.sh infer PROGRAM ENGINE SAMPLES OUT: starts trtexec once for each run of the packed samples.
# run.sh check PROGRAM
set -eu
action=$1 program=$2
scripts=$(cd "$(dirname "$0")" && pwd)
export LC_ALL=C

fail() {
    echo "error: $*" >&2
    exit 1
}

banner=$("$program" --help 2>&1) || fail "$program did not start: $banner. JetPack's package libnvinfer-bin has it"
# It is 8502 for 8.5.2, and 100300 for 10.3.0.
version=$(printf '%s\n' "$banner" | sed -n 's/.*\[TensorRT v\([0-9][0-9]*\)\].*/\1/p' | head -n 1)
[ -n "$version" ] || fail "$program does not print its version of TensorRT"
[ "$(awk 'BEGIN { printf "%c%c", 0, 200 }' | wc -c)" -eq 2 ] ||
    fail "this board's awk cannot write binary files, which TensorRT's outputs need; install mawk or gawk"
if [ "$action" = check ]; then
    echo "runtime: TensorRT $version"
    exit
fi

engine=$3 samples=$4 here=$PWD
list=load.txt
[ "$version" -ge 9000 ] || list=load-int32.txt
inputs=$(cat "$samples/$list")

# The input files are named without their folder, since a comma or a colon in a path would split the option.
run_on() (
    cd "$samples/run$1"
    shift
    "$program" "--loadEngine=$engine" "--loadInputs=$inputs" "$@"
)

if [ "$action" = time ]; then
    run_on 0 --noDataTransfers --warmUp=500 "--duration=$5" "--exportTimes=$here/times.json"
    sed -n 's/.*"computeMs" : \([^ ,]*\).*/run: inference \1 ms/p' times.json | tail -n 1000
    exit
fi

run=0
while [ -d "$samples/run$run" ]; do
    rm -f outputs.json
    status=0
    run_on "$run" --warmUp=0 --duration=0 --iterations=1 "--exportOutput=$here/outputs.json" >trtexec.log 2>&1 || status=$?
    # Its log is long, and alike for every run.
    if [ "$run" -eq 0 ] || [ "$status" -ne 0 ]; then
        cat trtexec.log
    else
        grep -F '[E]' trtexec.log || true
    fi
    [ "$status" -eq 0 ] || exit "$status"
    [ -s outputs.json ] || fail "trtexec exported no outputs"
    OUT=$5 awk -f "$scripts/outputs.awk" "$samples/outputs.txt" outputs.json
    run=$((run + 1))
done

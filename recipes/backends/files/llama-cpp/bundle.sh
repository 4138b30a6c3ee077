#!/bin/sh
# bundle.sh PREFIX OUT: copies llama.cpp's programs and their libraries from a conda environment, as a folder for boards.
#
# conda-forge's build for the CPU links MKL and Vulkan, which would add over 400 MB. It calls two functions of MKL, and
# OpenBLAS has both. Vulkan's one entry point is never called, since programs.sh sets GGML_DISABLE_VULKAN.
set -eu
prefix=$1
out=$2

copy_libraries_of() {
    for library in $(patchelf --print-needed "$1"); do
        # What the environment lacks is glibc, which the board has.
        if [ -e "$prefix/lib/$library" ] && [ ! -e "$out/lib/$library" ]; then
            cp "$prefix/lib/$library" "$out/lib"
            copy_libraries_of "$out/lib/$library"
        fi
    done
}

mkdir "$out/bin" "$out/lib"
cp "$prefix/bin/llama-bench" "$prefix/bin/llama-perplexity" "$out/bin"
cp "$prefix/lib/libggml.so.0" "$prefix/lib/libggml-blas.so.0" "$out/lib"
printf '%s\n' 'MKL_Set_Num_Threads openblas_set_num_threads' 'ggml_backend_vk_reg ggml_backend_cpu_reg' >symbols
for file in "$out"/bin/* "$out"/lib/*; do
    patchelf --remove-needed libggml-vulkan.so.0 "$file"
    patchelf --replace-needed libmkl_rt.so.3 libopenblas.so.0 "$file"
    patchelf --rename-dynamic-symbols symbols "$file"
    copy_libraries_of "$file"
done
uname -m >"$out/machine"

#!/usr/bin/env bash
# Cross-builds lowtri, and then llama.cpp with its CMake flag, or with --stock without it. Prints the
# folder of the programs.
source "$(dirname "$0")/common.sh"
source "$root/scripts/llama-common.sh"

usage="usage: scripts/llama-cross.sh windows|macos|sve [--stock] TARGET..."
(($# > 1)) || die "$usage"
platform=$1
shift

# install_lowtri DIRECTORY: sets `installed`, and builds none of the tests.
install_lowtri() {
    installed=$1/installed
    quietly meson compile -C "$1" ./lowtri:{shared,static}_library lowtri-tune
    quietly meson install -C "$1" --no-rebuild --only-changed --destdir "$installed"
}

# use_compilers CMAKE_SYSTEM_NAME PROCESSOR C_COMPILER CXX_COMPILER [FLAGS]: sets `options`.
use_compilers() {
    options=("-DCMAKE_SYSTEM_NAME=$1" "-DCMAKE_SYSTEM_PROCESSOR=$2" "-DCMAKE_C_COMPILER=$3"
        "-DCMAKE_CXX_COMPILER=$4" "-DCMAKE_"{C,CXX}"_FLAGS=${5-}")
}

case $platform in
windows)
    need_packages g++-mingw-w64-x86-64-posix
    installed=$("$root/run" windows)
    use_compilers Windows AMD64 x86_64-w64-mingw32-{gcc,g++}-posix \
        '-D_WIN32_WINNT=0x0A00 -Wa,-mbig-obj,-muse-unaligned-vector-move'
    options+=(-DCMAKE_EXE_LINKER_FLAGS=-static)
    ;;
macos)
    "$root/scripts/check-macos.sh"
    use_newest_meson
    install_lowtri "$build/macos"
    use_compilers Darwin arm64 "$(realpath "$venv")"/macos/{cc,c++}
    # Zig has none of Apple's frameworks.
    options+=(-DGGML_{NATIVE,METAL,BLAS,ACCELERATE}"=OFF" -DCMAKE_INSTALL_NAME_TOOL=true)
    ;;
sve)
    configure_arm
    install_lowtri "$build/arm"
    use_compilers Linux aarch64 aarch64-linux-gnu-{gcc,g++}
    options+=(-DGGML_NATIVE=OFF -DGGML_CPU_ARM_ARCH=armv8.6-a+sve -DBUILD_SHARED_LIBS=OFF
        '-DCMAKE_EXE_LINKER_FLAGS=-static-libstdc++ -static-libgcc')
    # gcc 12 vectorises the last block of ggml's q4_0 and q5_0 products wrongly, which spoils the
    # answer that the checks compare with.
    options+=(-DCMAKE_C_FLAGS=-fno-tree-vectorize)
    ;;
*) die "$usage" ;;
esac

if [[ $1 == --stock ]]; then
    options+=(-UCMAKE_PROJECT_INCLUDE)
    shift
else
    options+=("-DCMAKE_PROJECT_INCLUDE=$(find "$installed" -name ggml.cmake)")
fi
folder=$(llama_folder "$platform")
configure_llama "$folder" -DCMAKE_BUILD_TYPE=None -DGGML_OPENMP=OFF \
    "-DCMAKE_PROJECT_ggml_INCLUDE=$root/tests/llama.cpp/cross.cmake" "${options[@]}"
compile_llama "$folder" "$@"
echo "$folder/bin"

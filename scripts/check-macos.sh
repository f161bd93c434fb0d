#!/usr/bin/env bash
# Compiles and links the library and the tuner for Apple silicon, with Zig's copy of the system's
# headers and symbols. Nothing here can run them.
source "$(dirname "$0")/common.sh"
source "$root/scripts/cross-common.sh"

host=aarch64-apple-darwin prefix=$venv/macos directory=$build/macos
need_packages ninja-build pkgconf llvm
need_python_tools ziglang==0.17.1
use_newest_meson # Debian's does not know Zig's linker
zig=$("$venv/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')/zig
mkdir -p "$prefix"
cd "$prefix" # where Zig leaves an a.o when it is probed
# Unlike Apple's clang, Zig takes extensions only after the name of a CPU.
for compiler in cc c++; do
    cat >"$prefix/$compiler" <<END
#!/bin/bash
exec "$zig" $compiler -target aarch64-macos.14.4 "\${@/#-march=armv8.2-a/-mcpu=apple_m1}"
END
    chmod +x "$prefix/$compiler"
done
(
    export CC=$prefix/cc AR=llvm-ar RANLIB=llvm-ranlib NM=llvm-nm
    need_sleef
    need_hwloc
    need_json_c Darwin
    need_cli11
    write_cross_file darwin "cpp=$prefix/c++" strip=llvm-strip
)

# The Arm build compiles the same kernels in full.
configure "$directory" --cross-file "$prefix/cross.ini" -Dwerror=true -Dtests=disabled \
    -Dchart_js= "-Dc_args=$quick_flags"
compile "$directory" liblowtri.0.dylib tune/lowtri-tune
for file in liblowtri.0.dylib tune/lowtri-tune; do
    ! llvm-nm -m "$directory/$file" | grep 'dynamically looked up' || die "$file lacks those symbols"
done

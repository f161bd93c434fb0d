#!/usr/bin/env bash
# ./run static [DIRECTORY]
source "$(dirname "$0")/common.sh"
source "$root/scripts/cross-common.sh"

[[ $# -le 1 && ${1-} != -* ]] || die "usage: ./run static [DIRECTORY]

Installs the library for cc -static, into dist/static by default. Debian has no static SLEEF, and its
static hwloc needs the shared libudev, so this builds all three dependencies from source."
destination=$(realpath --canonicalize-missing "${1:-$root/dist/static}")

need_packages "${library_packages[@]}"
host=$(gcc -dumpmachine) prefix=$venv/static
(
    export CC=gcc AR=ar
    unset CFLAGS
    need_sleef
    need_hwloc
    need_json_c Linux
)
PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig configure "$build/static" "--prefix=$destination" \
    --libdir lib -Ddefault_library=static -Dtools=disabled -Dtests=disabled
compile "$build/static"
quietly meson install -C "$build/static" --no-rebuild
cp "$prefix"/lib/lib{sleef,hwloc,json-c}.a "$destination/lib/"
add_licences "$destination/licences"
echo "$destination"

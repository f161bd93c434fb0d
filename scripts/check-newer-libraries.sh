#!/usr/bin/env bash
# Builds and tests against conda-forge's SLEEF, hwloc and json-c, which are newer than Debian's.
source "$(dirname "$0")/common.sh"

command -v micromamba >/dev/null || die "this check needs micromamba on PATH"
need_packages "${library_packages[@]}" libcmocka-dev
libraries=$venv/newer-libraries
[[ -d $libraries ]] || conda_create "$libraries" sleef libhwloc json-c libxml2-devel

export PKG_CONFIG_PATH=$libraries/lib/pkgconfig
for name in sleef hwloc json-c; do
    [[ $(pkg-config --path $name) == "$libraries"/* ]] || die "conda-forge's $name was not found"
    say "$name $(pkg-config --modversion $name)"
done

forget_settings
configure "$build/newer" -Dwerror=true "-Dc_link_args=-Wl,-rpath,$libraries/lib" \
    "-Dcpp_link_args=-Wl,-rpath,$libraries/lib"
compile "$build/newer"
meson test -C "$build/newer" --no-rebuild --print-errorlogs

#!/usr/bin/env bash
# Compares the shared library's ABI with the recorded one, or records it.
source "$(dirname "$0")/common.sh"

[[ ${1-} =~ ^(check|record)$ ]] || die "usage: scripts/abi.sh check | record"
baseline=$root/tests/abi/liblowtri.abi

need_packages "${library_packages[@]}" abigail-tools
configure "$build" -Ddebug=true
quietly meson compile -C "$build" ./lowtri:shared_library

abidw --headers-dir "$root/include" --drop-private-types --exported-interfaces-only \
    --no-corpus-path --no-comp-dir-path --no-show-locs --no-architecture --no-elf-needed \
    --no-parameter-names --short-locs --type-id-style hash \
    --out-file "$build/liblowtri.abi" "$build/liblowtri.so"
grep -q "name='kv_heads'" "$build/liblowtri.abi" || die "abidw did not see the descriptors' fields"

if [[ $1 == record ]]; then
    cp "$build/liblowtri.abi" "$baseline"
else
    abidiff "$baseline" "$build/liblowtri.abi" ||
        die "the ABI changed. If it only gained functions, or fields at the end of a" \
            "descriptor, run scripts/abi.sh record"
fi

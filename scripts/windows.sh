#!/usr/bin/env bash
# ./run windows [test [MESON_TEST_ARGUMENT...]]
source "$(dirname "$0")/common.sh"
source "$root/scripts/cross-common.sh"

[[ ${1-test} == test ]] || die "usage: ./run windows [test [MESON_TEST_ARGUMENT...]]"
host=x86_64-w64-mingw32 prefix=$venv/windows directory=$build/windows

# need_libraries [BINARY=PATH...]: those go in the cross file.
need_libraries() (
    export CC=$host-gcc-win32 AR=$host-ar
    need_sleef
    need_hwloc
    need_json_c Windows
    need_cli11
    need_cmake_library cmocka Windows -DWITH_STATIC_LIB=ON -DWITH_EXAMPLES=OFF
    write_cross_file windows "cpp=$host-g++-win32" "strip=$host-strip" "$@"
)

# The tuner writes a profile, and another process loads it.
check_tuner() {
    local tune=(wine "$directory/tune/lowtri-tune.exe") shape=(--heads 4 --queries 256 --keys 256)
    local named='C:\réglages été\日本語 1.json' place shown
    unset LOWTRI_PROFILE
    rm -rf "$WINEPREFIX"/drive_c/{réglages*,users/*/AppData/Local/lowtri}
    for place in '\AppData\Local\lowtri\profile-' "$named"; do
        [[ $place != "$named" ]] || tune+=(--profile "$named")
        quietly "${tune[@]}" "${shape[@]}" --budget 5
        shown=$("${tune[@]}" --show)
        [[ $shown == *"$place"* && $shown == *loaded* ]] || die "no profile at $place: $shown"
    done
    [[ -f $WINEPREFIX/drive_c/"réglages été/日本語 1.json" ]] || die "$named got another name"
}

# The import library in Microsoft's form, since its linker does not promise to read MinGW's.
write_import_library() {
    need_packages llvm
    { echo EXPORTS && grep -oP '^LOWTRI_API [^(]*\b\Klowtri_\w+(?=\()' "$root/include/lowtri.h"; } \
        >"$directory/lowtri.def"
    llvm-dlltool -m i386:x86-64 -D liblowtri-0.dll -d "$directory/lowtri.def" -l "$1"
}

need_packages meson ninja-build pkgconf {gcc,g++}-mingw-w64-x86-64-win32
options=(--cross-file "$prefix/cross.ini" --prefix / --libdir lib -Dwerror=true -Dtools=auto)
if (($#)); then
    need_libraries "exe_wrapper=$prefix/wine"
    forget_settings
    export WINEPATH="$directory;$prefix/bin"
    need_wine
    printf '#!/bin/sh\nexec wine "$@"\n' >"$prefix/wine"
    chmod +x "$prefix/wine"
    configure "$directory" "${options[@]}" -Dtests=auto
    compile "$directory"
    meson test -C "$directory" --no-rebuild --print-errorlogs --timeout-multiplier 3 "${@:2}"
    check_tuner
else
    need_libraries
    configure "$directory" "${options[@]}" -Dtests=disabled
    compile "$directory"
    quietly meson install -C "$directory" --no-rebuild --strip --destdir "$root/dist/windows"
    write_import_library "$root/dist/windows/lib/lowtri.lib"
    add_licences "$root/dist/windows/licences"
    cp /usr/share/doc/libcli11-dev/copyright "$root/dist/windows/licences/cli11"
    echo "$root/dist/windows"
fi

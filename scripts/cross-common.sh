# shellcheck shell=bash disable=SC2154
# Libraries for builds that cannot use the system's: the wheel, Windows, macOS and cc -static.
# Source it after common.sh.

# need_source PACKAGE [DEBIAN_RELEASE]: its source, in .venv/sources/PACKAGE. apt's own settings stay
# as they are.
need_source() {
    local folder=$venv/sources/$1 own=$venv/sources/apt release
    [[ ! -d $folder ]] || return 0
    need_packages bzip2 xz-utils
    say "downloading the source of $1"
    mkdir -p "$own/lists/partial" "$folder.part"
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    apt-get indextargets --no-release-info --format "deb-src \$(REPO_URI) ${2:-$release} main" \
        "Release: $release" | sort --unique >"$own/sources.list"
    local apt=(env -C "$own" apt-get -o "Dir::Etc::SourceList=$own/sources.list"
        -o Dir::Etc::SourceParts=/dev/null -o "Dir::State::Lists=$own/lists" -o "Dir::Cache=$own")
    quietly "${apt[@]}" update
    quietly "${apt[@]}" source --download-only "$1"
    tar --extract --no-same-owner --strip-components 1 --directory "$folder.part" \
        --file "$(find "$own" -name "$1_*.orig.tar.*" ! -name '*.asc')"
    mv "$folder.part" "$folder"
}

# add_licences FOLDER: lowtri's, and those of the libraries that the functions below build.
add_licences() {
    install -D -m 644 "$root/LICENSE" "$1/lowtri"
    install -m 644 "$venv/sources/sleef/LICENSE.txt" "$1/sleef"
    install -m 644 "$venv/sources/hwloc/COPYING" "$1/hwloc"
    install -m 644 "$venv/sources/json-c/COPYING" "$1/json-c"
}

# Wine keeps its C: drive in .venv/, and says nothing unless a DLL is missing.
need_wine() {
    local prefix=$venv/windows
    need_packages wine wine64
    export WINEPREFIX=$prefix/drives WINEDEBUG=-all,err+module LC_ALL=C.UTF-8
    export WINEDLLOVERRIDES='mscoree,mshtml=;winedbg.exe=d'
    # By default the server ends after its last program, and one that starts just then fails.
    mkdir -p "$WINEPREFIX"
    wineserver --wait
    wineserver --persistent &>/dev/null
    trap 'wineserver --kill' EXIT
    wineboot &>"$prefix/wine.log" || die "wine did not start: see $prefix/wine.log"
}

# The functions below build static libraries into $prefix, with $CC, for the GNU triplet $host.

# Only its portable scalars, which need none of its code generators. Debian's header declares them.
need_sleef() {
    [[ ! -f $prefix/lib/libsleef.a ]] || return 0
    need_source sleef trixie
    need_packages libsleef-dev
    say "building SLEEF for $host"
    local work=$prefix/work/sleef precision
    mkdir -p "$work" "$prefix"/{include,lib/pkgconfig}
    for precision in IN_FLOATS IN_DOUBLES; do
        quietly "$CC" -c -O2 -fPIC -fvisibility=hidden -ffp-contract=off -fno-math-errno -DNDEBUG \
            "-D$precision" "-I$venv/sources/sleef/src/"{arch,common,libm} \
            "$root/packaging/sleef_scalars.c" -o "$work/$precision.o"
    done
    cp "/usr/include/$(gcc -print-multiarch)/sleef.h" "$prefix/include/"
    printf 'Name: sleef\nDescription:\nVersion: 0\nCflags: %s\nLibs: %s\n' \
        "-DSLEEF_STATIC_LIBS -isystem $prefix/include" "-L$prefix/lib -lsleef" \
        >"$prefix/lib/pkgconfig/sleef.pc"
    "$AR" rcs "$prefix/lib/libsleef.a" "$work"/*.o
}

# Without the parts that find devices or parse XML, which would bring many libraries more.
need_hwloc() {
    [[ ! -f $prefix/lib/pkgconfig/hwloc.pc ]] || return 0
    need_source hwloc
    need_packages make
    say "building hwloc for $host"
    local work=$prefix/work/hwloc
    mkdir -p "$work"
    quietly env -C "$work" CFLAGS=-O2 CONFIG_SHELL=/bin/sh "$venv/sources/hwloc/configure" \
        "--host=$host" "--prefix=$prefix" --enable-static --with-pic \
        --disable-{shared,dependency-tracking,picky,libxml2,io,libudev,cairo}
    quietly make -j "$(nproc)" -C "$work/hwloc" install
    quietly make -C "$work/include" install
    install -D -m 644 "$work/hwloc.pc" "$prefix/lib/pkgconfig/hwloc.pc"
}

# need_cmake_library PACKAGE CMAKE_SYSTEM_NAME [CMAKE_OPTION...]
need_cmake_library() {
    [[ ! -f $prefix/lib/pkgconfig/$1.pc ]] || return 0
    need_source "$1"
    need_packages cmake ninja-build
    say "building $1 for $host"
    quietly cmake -G Ninja -S "$venv/sources/$1" -B "$prefix/work/$1" "-DCMAKE_SYSTEM_NAME=$2" \
        "-DCMAKE_INSTALL_PREFIX=$prefix" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_POSITION_INDEPENDENT_CODE=ON "${@:3}"
    quietly ninja -C "$prefix/work/$1" install
}

# need_json_c CMAKE_SYSTEM_NAME
need_json_c() {
    need_cmake_library json-c "$1" -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF -DDISABLE_WERROR=ON \
        -DDISABLE_EXTRA_LIBS=ON
}

# Debian's copy, apart from its other headers.
need_cli11() {
    need_packages libcli11-dev
    cp --recursive --update /usr/include/CLI "$prefix/include/"
    printf 'Name: CLI11\nDescription:\nVersion: 0\nCflags: -isystem %s\n' "$prefix/include" \
        >"$prefix/lib/pkgconfig/CLI11.pc"
}

# write_cross_file MESON_SYSTEM [BINARY=PATH...]: $prefix/cross.ini
write_cross_file() {
    local binary
    {
        printf "[host_machine]\nsystem = '%s'\nendian = 'little'\n" "$1"
        printf "%s = '${host%%-*}'\n" cpu_family cpu
        printf "[properties]\npkg_config_libdir = '%s'\n[binaries]\n" "$prefix/lib/pkgconfig"
        for binary in "c=$CC" "ar=$AR" pkgconfig=pkg-config pkg-config=pkg-config "${@:2}"; do
            printf "%s = '%s'\n" "${binary%%=*}" "${binary#*=}"
        done
    } >"$prefix/cross.ini"
}

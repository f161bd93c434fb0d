#!/usr/bin/env bash
# ./run wheel [--aarch64 | --sdist] [DIRECTORY]
source "$(dirname "$0")/common.sh"
source "$root/scripts/cross-common.sh"

usage="usage: ./run wheel [--aarch64 | --sdist] [DIRECTORY]

Builds a wheel that needs only NumPy, or the source package, into dist/ by default."

# Sets `python`, and the compilers of conda-forge, whose C library is that of manylinux_2_28.
use_old_c_library() {
    local tools=$venv/wheel-tools-$architecture platform=linux-${architecture/x86_/}
    [[ -d $tools ]] ||
        conda_create "$tools" python=3.10 pip "gxx_impl_$platform=14" "sysroot_$platform=2.28"
    host=$architecture-conda-linux-gnu python=$tools/bin/python
    export CC=$tools/bin/$host-gcc CXX=$tools/bin/$host-g++ AR=$tools/bin/$host-ar
    STRIP=$tools/bin/$host-strip promised_glibc=28
}

use_own_c_library() {
    [[ $architecture == "$(uname -m)" ]] || die "a wheel for $architecture needs micromamba on your PATH"
    say "without micromamba, this wheel needs a C library as new as this system's"
    host=$(gcc -dumpmachine) python=$venv/bin/python STRIP=strip
    export CC=gcc CXX=g++ AR=ar
}

need_libraries() {
    need_sleef
    need_hwloc
    need_json_c Linux
    need_cli11
}

# retag WHEEL: auditwheel finds the oldest glibc that would do, but can be told none for another CPU.
retag() {
    [[ $1 =~ manylinux_2_([0-9]+)_ ]] || die "auditwheel gave $1 no manylinux tag"
    local needed=${BASH_REMATCH[1]}
    local promised=${promised_glibc:-$needed}
    ((needed <= promised)) || die "the wheel needs glibc 2.$needed, not 2.$promised"
    quietly wheel tags --remove --python-tag cp310 \
        --platform-tag "manylinux_2_${promised}_$architecture" "$1"
}

build_wheel() {
    local python host prefix promised_glibc=
    if command -v micromamba >/dev/null; then use_old_c_library; else use_own_c_library; fi
    prefix=$venv/wheel-$host
    need_libraries
    local options=(-Dtools=enabled '-Dcpp_link_args=-static-libstdc++ -static-libgcc')
    if [[ $architecture != "$(uname -m)" ]]; then
        write_cross_file linux "cpp=$CXX" "python=$python" "strip=$STRIP"
        options+=("--cross-file=$prefix/cross.ini")
        unset CC CXX AR
    fi

    say "building the wheel"
    PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig _PYTHON_HOST_PLATFORM=linux-$architecture \
        quietly "$python" -m pip wheel --no-deps --wheel-dir "$scratch/built" "$root" \
        "${options[@]/#/--config-settings=setup-args=}"
    quietly auditwheel repair --plat auto --only-plat \
        --wheel-dir "$scratch/repaired" "$scratch"/built/*.whl
    quietly wheel unpack --dest "$scratch/unpacked" "$scratch"/repaired/*.whl
    local contents=("$scratch"/unpacked/*)
    local licences=${contents[0]}/lowtri.libs/licences
    add_licences "$licences"
    cp /usr/share/doc/libcli11-dev/copyright "$licences/cli11"
    cp /usr/share/doc/libjs-chart.js/copyright "$licences/chart.js"
    quietly wheel pack --dest-dir "$scratch/result" "${contents[0]}"
    retag "$scratch"/result/*.whl
}

build_sdist() {
    need_packages git
    quietly "$venv/bin/python" -m build --sdist --outdir "$scratch/result" "$root"
}

architecture=$(uname -m) job=build_wheel
case ${1-} in
--aarch64) architecture=aarch64 && shift ;;
--sdist) job=build_sdist && shift ;;
-h | --help) echo "$usage" && exit ;;
esac
[[ $# -le 1 && ${1-} != -* ]] || die "$usage"
destination=${1:-$root/dist}

need_packages "${library_packages[@]}" "${report_packages[@]}"
need_python_tools 'auditwheel>=6.4' build patchelf wheel
PATH=$venv/bin:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/result" "$destination"
$job
result=("$scratch"/result/*)
mv "${result[0]}" "$destination/"
echo "$destination/${result[0]##*/}"

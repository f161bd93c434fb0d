#!/usr/bin/env bash
# ./run wheel [DIRECTORY]: a wheel that carries its own SLEEF, hwloc and json-c, in dist/ by default.
source "$(dirname "$0")/common.sh"

# add_licences UNPACKED_WHEEL: Debian's copyright file for each bundled library, and the common
# licences that those refer to. auditwheel names a library NAME-HASH.so.VERSION.
add_licences() {
    if ! command -v dpkg-query >/dev/null; then
        say "add the bundled libraries' licences before you pass this wheel on"
        return
    fi
    local libraries=$1/lowtri.libs library package
    mkdir "$libraries/licences"
    for library in "$libraries"/*.so*; do
        library=${library##*/}
        package=$(dpkg-query --search "*/${library%-*}.so.${library#*.so.}" | sed 's/[:,].*//;q')
        cp "/usr/share/doc/$package/copyright" "$libraries/licences/$package"
    done
    cp /usr/share/common-licenses/{BSD,LGPL-2.1} "$libraries/licences/"
}

[[ $# -le 1 && ${1-} != -* ]] || die "usage: ./run wheel [DIRECTORY]"
destination=${1:-$root/dist}
need_packages "${library_packages[@]}"
need_python_tools auditwheel patchelf wheel
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

say "building the wheel"
quietly "$venv/bin/python" -m pip wheel --no-deps --wheel-dir "$scratch" "$root"
PATH=$venv/bin:$PATH quietly auditwheel repair --wheel-dir "$scratch/repaired" "$scratch"/*.whl
quietly "$venv/bin/wheel" unpack --dest "$scratch/unpacked" "$scratch"/repaired/*.whl
contents=("$scratch"/unpacked/*)
add_licences "${contents[0]}"
quietly "$venv/bin/wheel" pack --dest-dir "$scratch/unpacked" "${contents[0]}"
wheel=("$scratch"/unpacked/*.whl)
mkdir -p "$destination"
mv "${wheel[0]}" "$destination/"
echo "$destination/${wheel[0]##*/}"

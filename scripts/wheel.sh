#!/usr/bin/env bash
# ./run wheel [DIRECTORY]: a wheel that carries its own SLEEF, hwloc and json-c, in dist/ by default.
source "$(dirname "$0")/common.sh"

[[ $# -le 1 && ${1-} != -* ]] || die "usage: ./run wheel [DIRECTORY]"
destination=${1:-$root/dist}
need_packages "${library_packages[@]}"
need_python_tools auditwheel patchelf
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

say "building the wheel"
quietly "$venv/bin/python" -m pip wheel --no-deps --wheel-dir "$scratch" "$root"
PATH=$venv/bin:$PATH quietly auditwheel repair --wheel-dir "$scratch/repaired" "$scratch"/*.whl
wheel=("$scratch"/repaired/*.whl)
mkdir -p "$destination"
mv "${wheel[0]}" "$destination/"
echo "$destination/${wheel[0]##*/}"

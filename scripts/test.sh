#!/usr/bin/env bash
# ./run test [c [MESON_TEST_ARGUMENT...] | python [PYTEST_ARGUMENT...]]
source "$(dirname "$0")/common.sh"

test_c() {
    meson test -C "$build" --no-rebuild --print-errorlogs "$@"
}

test_python() {
    need_python_tools numpy pytest cffi matplotlib
    (cd "$root" && "$venv/bin/python" -m pytest --quiet tests/python tests/tune tests/report "$@")
}

[[ ${1-c} =~ ^(c|python)$ ]] ||
    die "usage: ./run test [c [MESON_TEST_ARGUMENT...] | python [PYTEST_ARGUMENT...]]"
forget_settings
build_all
for part in ${1-c python}; do "test_$part" "${@:2}"; done

#!/usr/bin/env bash
# ./run tune [ARGUMENT...]
source "$(dirname "$0")/common.sh"

need_packages "${library_packages[@]}" "${tuner_packages[@]}"
configure "$build" -Dtools=auto -Dtests=disabled
compile "$build" tune/lowtri-tune
exec "$build/tune/lowtri-tune" "$@"

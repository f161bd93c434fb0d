#!/usr/bin/env bash
# ./run report [ARGUMENT...]
source "$(dirname "$0")/common.sh"

need_packages "${library_packages[@]}" "${report_packages[@]}"
configure "$build" -Dtools=enabled -Dtests=disabled
compile "$build" bench/lowtri-report
exec "$build/bench/lowtri-report" "$@"

#!/usr/bin/env bash
# ./run bench [GOOGLE_BENCHMARK_FLAG...]
source "$(dirname "$0")/common.sh"

need_packages "${library_packages[@]}" "${bench_packages[@]}"
configure "$build" -Dtools=auto
compile "$build" bench/kernels/lowtri-bench
# There are thousands, so each gets a tenth of the usual time. A later flag overrules this one.
exec "$build/bench/kernels/lowtri-bench" --benchmark_min_time=0.05 "$@"

#!/usr/bin/env bash
# ./run tune-bench [ROW...]: the suite row first tunes, into a profile that is then thrown away.
source "$(dirname "$0")/common.sh"

need_packages "${library_packages[@]}" "${tuner_packages[@]}"
configure "$build" -Dtools=auto -Dtests=disabled
compile "$build" tune/lowtri-tune bench/tuning/lowtri-tuning-bench

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export LOWTRI_PROFILE=$scratch/profile.json
if [[ " ${*:-suite} " == *" suite "* ]]; then
    "$build/tune/lowtri-tune" | sed '/^Wrote /,$d'
fi
"$build/bench/tuning/lowtri-tuning-bench" "$@"

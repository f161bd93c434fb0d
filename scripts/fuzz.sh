#!/usr/bin/env bash
# Runs libFuzzer under ASan and UBSan. Corpora and findings stay in build/asan/fuzz/.
source "$(dirname "$0")/common.sh"

usage="usage: scripts/fuzz.sh SECONDS [descriptor | profile | model | calls]... [-LIBFUZZER_FLAG...]"
[[ ${1-} =~ ^[1-9][0-9]*$ ]] || die "$usage"
flags=("-max_total_time=$1" -timeout=60 -rss_limit_mb=2048 -verbosity=0 -print_funcs=0 -print_final_stats=1)
targets=()
for argument in "${@:2}"; do
    case $argument in
    descriptor | profile | model | calls) targets+=("$argument") ;;
    -*) flags+=("$argument") ;;
    *) die "$usage" ;;
    esac
done
((${#targets[@]})) || targets=(descriptor profile model calls)

configure_asan
compile "$build/asan" "${targets[@]/#/tests/fuzz/fuzz_}"
for target in "${targets[@]}"; do
    say "fuzzing $target"
    work=$build/asan/fuzz/$target
    mkdir -p "$work/corpus"
    own=(-max_len=4096 "-dict=$root/tests/fuzz/json.dict")
    [[ $target != descriptor ]] || own=(-max_len=320 -len_control=0)
    "$build/asan/tests/fuzz/fuzz_$target" "${own[@]}" "${flags[@]}" "-artifact_prefix=$work/" \
        "$work/corpus" "$root/tests/fuzz/inputs/$target" ||
        die "once this is mended, keep its input in tests/fuzz/inputs/$target/"
done

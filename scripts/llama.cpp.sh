#!/usr/bin/env bash
# ./run llama.cpp --cmake, or ./run llama.cpp [--static] TREE
source "$(dirname "$0")/common.sh"
source "$root/scripts/llama-common.sh"

usage="usage: ./run llama.cpp --cmake
       ./run llama.cpp [--static] TREE

--cmake builds lowtri, and prints the file to give any ggml build as -DCMAKE_PROJECT_INCLUDE.

Otherwise it builds lowtri against the llama.cpp source in TREE. It prints the library to put in
LD_PRELOAD, or with --static the flags to link a static llama.cpp with."

if [[ $* == --cmake ]]; then
    need_ggml_cmake
    exec echo "$LOWTRI_GGML_CMAKE"
fi

answer=LOWTRI_GGML_PRELOAD trees=()
for argument; do
    case $argument in
    --static) answer=LOWTRI_GGML_LINK_FLAGS ;;
    -h | --help) echo "$usage" && exit ;;
    -* | "") die "$usage" ;;
    *) trees+=("$argument") ;;
    esac
done
((${#trees[@]} == 1)) || die "$usage"

LOWTRI_LLAMA_TREE=${trees[0]}
need_lowtri_ggml
echo "${!answer}"

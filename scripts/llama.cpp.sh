#!/usr/bin/env bash
# ./run llama.cpp --cmake, or ./run llama.cpp TREE
source "$(dirname "$0")/common.sh"
source "$root/scripts/llama-common.sh"

usage="usage: ./run llama.cpp --cmake
       ./run llama.cpp TREE

--cmake builds lowtri, and prints the file to give any ggml build, shared or static, as
-DCMAKE_PROJECT_INCLUDE.

Otherwise it builds lowtri against the llama.cpp source in TREE, and prints the library to put in
LD_PRELOAD."

(($# == 1)) || die "$usage"
case $1 in
--cmake)
    need_ggml_cmake
    echo "$LOWTRI_GGML_CMAKE"
    ;;
-h | --help) echo "$usage" ;;
-* | "") die "$usage" ;;
*)
    LOWTRI_LLAMA_TREE=$1
    need_lowtri_ggml
    echo "$LOWTRI_GGML_PRELOAD"
    ;;
esac

#!/usr/bin/env bash
# ./run peers [ARGUMENT...]
source "$(dirname "$0")/common.sh"
source "$root/scripts/llama-common.sh"

# LOWTRI_VLLM_TREE: vLLM's C++ source. `pip download` would run its setup.py, so pip only names it.
need_vllm_tree() {
    local release=vllm-0.35.0 link
    export LOWTRI_VLLM_TREE=${LOWTRI_VLLM_TREE:-$venv/$release}
    [[ ! -d $LOWTRI_VLLM_TREE/csrc ]] || return 0
    need_packages curl
    say "downloading $release"
    link=$("$python" -m pip index versions -vv vllm 2>&1 | grep -oP "http\S*/$release.tar.gz" | sort -u)
    curl --fail --silent --show-error --location --output "$venv/$release.tar.gz" "$link"
    tar --extract --no-same-owner --directory "$venv" --file "$venv/$release.tar.gz" "$release/csrc"
    rm "$venv/$release.tar.gz"
}

[[ $* != *--against* ]] || need_packages git
build_all
library_build=$build
need_python_tools numpy cffi
python=$venv/bin/python

needs=$("$python" "$root/bench/peers" --needs "$@")
[[ $needs != usage:* ]] || exec echo "$needs"
requirements=()
for need in $needs; do
    case $need in
    pytorch | shapes) requirements+=(torch) ;;
    onnxruntime) requirements+=(onnx onnxruntime) ;;
    openvino) requirements+=(openvino) ;;
    real) requirements+=(transformers) ;;
    vllm)
        need_vllm_tree
        requirements+=(torch setuptools)
        ;;
    ggml) need_llama ggml ;;
    llama.cpp)
        need_llama llama-bench llama-batched-bench
        need_built_in_ggml
        need_gguf q8_0
        ;;
    esac
done
if ((${#requirements[@]})); then
    need_torch cffi "${requirements[@]}"
    python=$torch_env/bin/python
fi
exec "$python" "$root/bench/peers" "$@"

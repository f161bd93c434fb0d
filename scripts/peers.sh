#!/usr/bin/env bash
# ./run peers [ARGUMENT...]
source "$(dirname "$0")/common.sh"
source "$root/scripts/llama-common.sh"

build_all
need_python_tools numpy
python=$venv/bin/python

needs=$("$python" "$root/bench/peers" --needs "$@")
[[ $needs != usage:* ]] || exec echo "$needs"
requirements=()
for need in $needs; do
    case $need in
    pytorch) requirements+=(torch) ;;
    onnxruntime) requirements+=(onnx onnxruntime) ;;
    openvino) requirements+=(openvino) ;;
    real) requirements+=(transformers) ;;
    ggml) need_llama ggml ;;
    llama.cpp)
        need_llama llama-bench
        need_lowtri_ggml
        need_gguf q8_0
        ;;
    esac
done
if ((${#requirements[@]})); then
    need_torch "${requirements[@]}"
    python=$torch_env/bin/python
fi
exec "$python" "$root/bench/peers" "$@"

#!/usr/bin/env bash
# ./run python-bench activated | models | onnx | onnx-graphs | overhead | training [ARGUMENT...]
source "$(dirname "$0")/common.sh"

case ${1-} in
activated)
    need_torch
    environment=$torch_env
    ;;
models)
    need_torch transformers diffusers
    environment=$torch_env
    ;;
onnx)
    need_torch onnxruntime onnx onnxscript transformers onnxruntime-genai
    export ORT_DISABLE_TELEMETRY=1
    environment=$torch_env
    set -- onnx_models "${@:2}" # a script named onnx would hide the package
    ;;
onnx-graphs)
    need_torch onnxruntime onnx
    export ORT_DISABLE_TELEMETRY=1
    environment=$torch_env
    set -- onnx_graphs "${@:2}"
    ;;
overhead)
    need_python_tools numpy
    environment=$venv
    ;;
training)
    need_torch transformers cffi
    environment=$torch_env
    ;;
*) die "usage: ./run python-bench activated | models | onnx | onnx-graphs | overhead | training [ARGUMENT...]" ;;
esac
build_all
PYTHONPATH=$PYTHONPATH:$root/bench/peers # the suite's rows
exec "$environment/bin/python" "$root/bench/python/$1.py" "${@:2}"

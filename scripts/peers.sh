#!/usr/bin/env bash
# ./run peers [ARGUMENT...]
source "$(dirname "$0")/common.sh"

build_all
need_torch onnx onnxruntime openvino transformers
exec "$torch_env/bin/python" "$root/bench/peers" "$@"

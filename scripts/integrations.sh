#!/usr/bin/env bash
# ./run integrations [PYTEST_ARGUMENT...]
source "$(dirname "$0")/common.sh"

build_all
need_torch pytest transformers onnx gguf
cd "$root"
exec "$torch_env/bin/python" -m pytest tests/torch tests/llama.cpp "$@"

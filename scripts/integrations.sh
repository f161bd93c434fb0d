#!/usr/bin/env bash
# ./run integrations [PYTEST_ARGUMENT...]
source "$(dirname "$0")/common.sh"
source "$root/scripts/llama-common.sh"

build_all
need_llama test-backend-ops llama-perplexity llama-server
need_lowtri_ggml
need_gguf f16
need_torch pytest transformers onnx gguf diffusers
cd "$root"
exec "$torch_env/bin/python" -m pytest tests/torch tests/transformers tests/llama.cpp "$@"

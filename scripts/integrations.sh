#!/usr/bin/env bash
# ./run integrations [PYTEST_ARGUMENT...]
source "$(dirname "$0")/common.sh"
source "$root/scripts/llama-common.sh"

(($#)) || "$root/scripts/oldest.sh"
need_onnxruntime pytest transformers onnx onnxscript gguf diffusers onnxruntime-genai
build_all
library_build=$build
need_llama test-backend-ops llama-perplexity llama-server
need_built_in_ggml
need_lowtri_ggml
need_gguf f16
need_packages make ccache # as the guide has them
need_packages clang-tools-14 lld libwine-dev # to stand in for Microsoft's tools
cd "$root"
exec "$torch_env/bin/python" -m pytest tests/{torch,transformers,onnxruntime,llama.cpp,docs} "$@"

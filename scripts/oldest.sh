#!/usr/bin/env bash
# A short selection of the tests, on the oldest version of each host that lowtri supports.
# ./run integrations starts with it.
source "$(dirname "$0")/common.sh"

# floor NAME: the version after NAME>= in pyproject.toml.
floor() {
    grep --only-matching --max-count=1 --perl-regexp "\\b$1( = \")?>=\\K[0-9.]+" "$root/pyproject.toml"
}

oldest=$venv/oldest
need_onnxruntime pytest onnx onnxscript
build_all
if [[ ! -x $oldest/bin/pip ]]; then
    command -v micromamba >/dev/null || die "the oldest versions need micromamba on your PATH"
    conda_create "$oldest" "python=$(floor requires-python)" "pytorch-cpu=$(floor torch)" \
        "numpy=$(floor numpy)" pip
fi
need_pip "$oldest" "numpy==$(floor numpy).*" "transformers==$(floor transformers).*" pytest ml_dtypes
found=$("$oldest/bin/python" -c 'import importlib.metadata as m, sys
print(sys.version.split()[0], m.version("torch"))')
[[ $found == "$(floor requires-python)".*" $(floor torch)".* ]] ||
    die "$oldest has Python and PyTorch $found, which are not the oldest: remove it"

# with_onnxruntime VERSION PYTEST_ARGUMENT...: it has no build for the oldest Python.
with_onnxruntime() {
    local folder=$oldest/onnxruntime-$1 python=$torch_env/bin/python
    [[ -d $folder ]] || quietly "$python" -m pip install --no-deps --target "$folder" "onnxruntime==$1.*"
    PYTHONPATH=$PYTHONPATH:$folder "$python" -m pytest -q -m 'not heavy' "${@:2}"
}

cd "$root"
# The oldest transformers has no Gemma 4, and cannot itself draft tokens for these tiny models.
"$oldest/bin/python" -m pytest -q -m 'not heavy' -k 'not (gemma4 or lookup or assistant)' \
    tests/python/test_{arguments,direct,foreign}.py \
    tests/torch/test_{internals,tensors,compiled_kernels,stats}.py \
    tests/transformers/test_masks.py \
    tests/transformers/test_cache.py::test_generation_{is_that_of_eager_with_its_own_cache,never_copies_the_keys}
with_onnxruntime "$(floor onnxruntime)" tests/onnxruntime/test_{hosts,sessions}.py
api=$(sed -n 's/.*RUNTIME_API_VERSION = \([0-9]*\).*/\1/p' integrations/onnxruntime/host/api.h)
with_onnxruntime "1.$api" tests/onnxruntime/test_hosts.py -k c_host

#!/usr/bin/env bash
# ./run python-bench overhead | prefill [ARGUMENT...]
source "$(dirname "$0")/common.sh"

case ${1-} in
overhead)
    need_python_tools numpy
    environment=$venv
    ;;
prefill)
    need_torch transformers
    environment=$torch_env
    ;;
*) die "usage: ./run python-bench overhead | prefill [ARGUMENT...]" ;;
esac
build_all
exec "$environment/bin/python" "$root/integrations/python/benchmarks/$1.py" "${@:2}"

#!/usr/bin/env bash
# ./run figures --cpu NAME [--only PART...]
source "$(dirname "$0")/common.sh"

need_packages git
need_python_tools numpy matplotlib
build_all
exec "$venv/bin/python" "$root/bench/figures/figures.py" "$@"

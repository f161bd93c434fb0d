#!/usr/bin/env bash
# Builds the wheels and the sdist, and uses each outside the checkout. Arguments go to pytest.
source "$(dirname "$0")/common.sh"

need_packages gcc cmake git debootstrap qemu-user
need_python_tools pytest abi3audit
cd "$root"
exec "$venv/bin/python" -m pytest tests/install "$@"

#!/usr/bin/env bash
# ./run arm-model
source "$(dirname "$0")/common.sh"

need_packages llvm-19 python3
configure_arm
compile "$build/arm" kernels/libkernels_{neon,neondot,neonbf16,neoni8mm}.a
python3 "$root/bench/kernels/arm_model.py" "$build/arm/kernels"

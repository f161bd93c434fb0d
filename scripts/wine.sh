#!/usr/bin/env bash
# scripts/wine.sh PROGRAM [ARGUMENT...]: runs a Windows program.
source "$(dirname "$0")/common.sh"
source "$root/scripts/cross-common.sh"

need_wine
wine "$@"

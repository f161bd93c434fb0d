# shellcheck shell=bash disable=SC2034
# What every script needs: packages, Python tools and a build. Source it; it keeps the caller's
# working directory, so that paths in arguments mean what the user meant.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
venv=$root/.venv
onnxruntime_headers=${LOWTRI_ONNXRUNTIME_HEADERS:-$venv/onnxruntime-headers}

library_packages=(gcc libc6-dev meson ninja-build pkgconf libsleef-dev libhwloc-dev libjson-c-dev)
tuner_packages=(g++ libcli11-dev)
report_packages=("${tuner_packages[@]}" libjs-chart.js)
bench_packages=(g++ libbenchmark-dev)
python_packages=(python3-dev python3-venv ca-certificates)
test_packages=("${library_packages[@]}" "${report_packages[@]}" "${python_packages[@]}" libcmocka-dev)

# For a build that checks packaging or linking: slow kernels, which compile several times sooner.
quick_flags='-O1 -DLOWTRI_UNSPECIALISED'

# For tests, which a developer's own settings must not reach.
forget_settings() {
    unset LOWTRI_ISA LOWTRI_THREADS LOWTRI_RECORD
    export LOWTRI_PROFILE=$build/no-profile.json
}

say() { echo "== $*" >&2; }

die() {
    echo "run: $*" >&2
    exit 1
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        echo "$output" >&2
        die "failed: $*"
    }
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "there is no sudo; run this as root, then try again: $*"
    fi
}

# Before a command that installs, so that jobs which run side by side take turns.
in_turn=(flock --close "$root/scripts/common.sh")

# need_packages DEBIAN_PACKAGE...
need_packages() {
    [[ -z ${LOWTRI_SKIP_PACKAGES-} ]] || return 0
    command -v apt-get >/dev/null ||
        die "there is no apt here. Install your system's equivalents of these Debian packages," \
            "then set LOWTRI_SKIP_PACKAGES=1: $*"
    local package missing=() native
    native=$(dpkg --print-architecture)
    for package; do
        dpkg-query --show --showformat '${db:Status-Status} ${Architecture}\n' "$package" 2>/dev/null |
            grep -Ex "installed (all|$native|${package##*:})" >/dev/null || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    # One unreachable source fails the update; the install says whether that matters.
    as_root "${in_turn[@]}" apt-get update -qq >&2 || true
    quietly as_root "${in_turn[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes \
        --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
}

# need_pip ENVIRONMENT REQUIREMENT...: the dry run asks no server, and passes if nothing is missing.
need_pip() {
    local pip=("$1/bin/python" -m pip install --disable-pip-version-check) plan
    shift
    plan=$("${pip[@]}" --dry-run --no-index "$@" 2>&1) && [[ $plan != *"Would install"* ]] && return
    say "installing $*"
    quietly "${in_turn[@]}" "${pip[@]}" "$@"
}

# The system's Python, since Meson builds the extension for that one.
need_venv() {
    need_packages "${python_packages[@]}"
    [[ -x $1/bin/pip ]] || quietly /usr/bin/python3 -m venv "$1"
}

# need_python_tools REQUIREMENT...: into .venv/.
need_python_tools() {
    need_venv "$venv"
    need_pip "$venv" "$@"
}

use_newest_meson() {
    need_venv "$venv/meson"
    need_pip "$venv/meson" meson
    mkdir -p "$venv/meson/alone" # without that environment's Python
    ln -sf ../bin/meson "$venv/meson/alone/"
    export PATH=$venv/meson/alone:$PATH
}

# configure DIRECTORY MESON_OPTION...
configure() {
    local directory=$1 again=() oldest_meson=1.0.1
    shift
    printf '%s\n' $oldest_meson "$(meson --version 2>/dev/null)" | sort --version-sort --check=quiet ||
        use_newest_meson
    if [[ -f $directory/build.ninja ]]; then
        again=(--reconfigure)
        # Meson 1.0's --reconfigure keeps the old compiler flags. It does report any bad option.
        meson configure "$directory" "$@" >/dev/null 2>&1 || true
    fi
    quietly meson setup "${again[@]}" "$@" "$directory" "$root"
    quietly ninja -C "$directory" build.ninja # or the build would open by configuring again, aloud
}

# compile DIRECTORY [TARGET...]: progress goes to stderr, which leaves stdout to the job.
compile() {
    say "building in $1"
    ninja -j "$(nproc)" -C "$@" >&2
}

# The Meson option that checks ONNX Runtime's provider against its headers, if they are here.
onnxruntime_option() {
    echo "-Donnxruntime=$([[ ! -d $onnxruntime_headers ]] || realpath "$onnxruntime_headers")"
}

# Everything, in build/. The Python package is then importable from there.
build_all() {
    need_packages "${test_packages[@]}"
    configure "$build" -Dtools=enabled -Dtests=enabled -Dllama_cpp= "$(onnxruntime_option)"
    compile "$build"
    export PYTHONPATH=$build/integrations/python${PYTHONPATH:+:$PYTHONPATH}
}

# conda_create DIRECTORY PACKAGE...
conda_create() {
    say "installing ${*:2} from conda-forge"
    quietly "${in_turn[@]}" micromamba create --yes --override-channels --channel conda-forge \
        --prefix "$@"
}

# Debian and PyPI do not have them, so without micromamba this may leave them missing.
fetch_onnxruntime_headers() {
    if [[ -n ${LOWTRI_ONNXRUNTIME_HEADERS-} ]]; then
        [[ -d $onnxruntime_headers ]] ||
            die "LOWTRI_ONNXRUNTIME_HEADERS is $onnxruntime_headers, which is not a folder"
    elif [[ ! -d $onnxruntime_headers/include ]] && command -v micromamba >/dev/null; then
        conda_create "$onnxruntime_headers" onnxruntime-cpp=1.24.2 --no-deps
    fi
}

# need_onnxruntime [REQUIREMENT...]: the headers, and the runtime in `torch_env`. Build after this.
need_onnxruntime() {
    fetch_onnxruntime_headers
    [[ -d $onnxruntime_headers ]] ||
        die "this needs ONNX Runtime's C headers: put micromamba on your PATH, or set" \
            "LOWTRI_ONNXRUNTIME_HEADERS to a folder that has them"
    need_torch 'onnxruntime>=1.32' "$@"
    export LOWTRI_ONNXRUNTIME_HEADERS=$onnxruntime_headers ORT_DISABLE_TELEMETRY=1
}

# need_torch [REQUIREMENT...]: sets `torch_env` to an environment with PyTorch and the rest.
# conda-forge's CPU build is preferred because PyPI's brings gigabytes of CUDA libraries.
need_torch() {
    torch_env=${LOWTRI_TORCH_ENV:-$venv/torch}
    if [[ -n ${LOWTRI_TORCH_ENV-} ]]; then
        [[ -x $torch_env/bin/python ]] || die "LOWTRI_TORCH_ENV is $torch_env, which has no bin/python"
    elif [[ ! -x $torch_env/bin/pip ]] && command -v micromamba >/dev/null; then
        need_packages "${python_packages[@]}"
        conda_create "$torch_env" \
            "python=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_python_version())')" \
            pytorch-cpu numpy pip
    else
        need_venv "$torch_env"
    fi
    need_pip "$torch_env" torch numpy "$@"
}

# configure_sanitized NAME SANITIZERS C_FLAGS [MESON_OPTION...]: build/NAME, with clang.
configure_sanitized() {
    need_packages "${test_packages[@]}" clang libclang-rt-dev llvm
    CC=clang CXX=clang++ configure "$build/$1" "-Db_sanitize=$2" -Db_lundef=false -Dwerror=true \
        -Doptimization=1 -Ddebug=false "-Dc_args=-DLOWTRI_UNSPECIALISED -gline-tables-only $3" "${@:4}"
}

# One build serves the tests under ASan and UBSan, and the fuzzers.
configure_asan() {
    local coverage="-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth"
    configure_sanitized asan address,undefined "-fno-sanitize-recover=all $coverage" -Dtools=enabled
}

# need_architecture DEBIAN_ARCHITECTURE
need_architecture() {
    { dpkg --print-architecture && dpkg --print-foreign-architectures; } | grep -x "$1" >/dev/null ||
        as_root "${in_turn[@]}" dpkg --add-architecture "$1"
}

# The cross build, in build/arm. Without Chart.js it leaves the report out.
configure_arm() {
    need_architecture arm64
    need_packages "${library_packages[@]}" qemu-user {gcc,g++}-aarch64-linux-gnu \
        libc6-dev-arm64-cross libcli11-dev lib{sleef,hwloc,json-c,cmocka}-dev:arm64
    configure "$build/arm" --cross-file "$root/.ci/aarch64.ini" -Dwerror=true -Dtools=auto -Dchart_js=
}

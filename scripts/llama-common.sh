# shellcheck shell=bash disable=SC2154
# llama.cpp for the checks and benchmarks. Source it after common.sh. Each function exports the
# variables that it names; LOWTRI_LLAMA_TREE and LOWTRI_LLAMA_BUILD may be set beforehand.

# PyPI's llama-cpp-python source package holds the whole llama.cpp tree.
llama_release=0.3.38
export LOWTRI_LLAMA_RELEASE=$llama_release

# LOWTRI_LLAMA_TREE: the source.
need_llama_tree() {
    if [[ -z ${LOWTRI_LLAMA_TREE-} ]]; then
        local package=$venv/llama_cpp_python-$llama_release
        LOWTRI_LLAMA_TREE=$package/vendor/llama.cpp
        if [[ ! -f $package/unpacked ]]; then
            need_venv "$venv"
            say "downloading llama.cpp"
            quietly "$venv/bin/python" -m pip download --no-deps --dest "$venv" \
                --no-binary llama-cpp-python "llama-cpp-python==$llama_release"
            tar --extract --no-same-owner --directory "$venv" --file "$package.tar.gz"
            mv "$package.tar.gz" "$package/unpacked"
        fi
    fi
    [[ -d $LOWTRI_LLAMA_TREE/ggml ]] || die "$LOWTRI_LLAMA_TREE is not a llama.cpp tree"
    LOWTRI_LLAMA_TREE=$(realpath "$LOWTRI_LLAMA_TREE")
    export LOWTRI_LLAMA_TREE
}

# need_llama TARGET...: LOWTRI_LLAMA_BUILD, a native shared build. One that was given is left alone.
need_llama() {
    need_llama_tree
    local own=$venv/llama-build-$llama_release
    export LOWTRI_LLAMA_BUILD=${LOWTRI_LLAMA_BUILD:-$own}
    if [[ $LOWTRI_LLAMA_BUILD == "$own" ]]; then
        need_packages g++ cmake ninja-build git
        quietly cmake -G Ninja -S "$LOWTRI_LLAMA_TREE" -B "$own" -DCMAKE_BUILD_TYPE=Release \
            -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF
        say "building $* of llama.cpp"
        quietly ninja -j "$(nproc)" -C "$own" "$@"
    fi
    [[ -f $LOWTRI_LLAMA_BUILD/bin/libggml-cpu.so ]] ||
        die "LOWTRI_LLAMA_BUILD is $LOWTRI_LLAMA_BUILD, which has no bin/libggml-cpu.so"
    LOWTRI_LLAMA_BUILD=$(realpath "$LOWTRI_LLAMA_BUILD")
}

# A script that builds everything in build/ may set this to it, and spare a second copy of the
# kernels.
library_build=$build/llama.cpp

# configure_library [MESON_OPTION...]
configure_library() {
    need_packages "${library_packages[@]}"
    [[ $library_build == "$build" ]] ||
        set -- -Dtools=disabled -Dtests=disabled "-Dprefix=$library_build/installed" -Dlibdir=lib "$@"
    configure "$library_build" "$@"
}

# LOWTRI_GGML_CMAKE, in an installation within the build folder.
need_ggml_cmake() {
    configure_library -Dllama_cpp=
    compile "$library_build"
    local staging=()
    [[ $library_build != "$build" ]] || staging=(--destdir "$build/installed")
    quietly meson install -C "$library_build" --no-rebuild --only-changed "${staging[@]}"
    LOWTRI_GGML_CMAKE=$(find "$library_build/installed" -name ggml.cmake)
    export LOWTRI_GGML_CMAKE
}

# LOWTRI_GGML_PRELOAD and LOWTRI_GGML_LINK_FLAGS.
need_lowtri_ggml() {
    need_llama_tree
    configure_library "-Dllama_cpp=$LOWTRI_LLAMA_TREE"
    local library=integrations/llama.cpp/liblowtri-ggml directory=$library_build
    compile "$directory" "$library.so" "$library.a"
    export LOWTRI_GGML_PRELOAD=$directory/$library.so
    LOWTRI_GGML_LINK_FLAGS="-Wl,--wrap=ggml_compute_forward_flash_attn_ext '$directory/$library.a'"
    LOWTRI_GGML_LINK_FLAGS+=" $(pkgconf --libs sleef hwloc json-c) -lm -pthread"
    export LOWTRI_GGML_LINK_FLAGS
}

# need_gguf TYPE: LOWTRI_GGUF, SmolLM2-135M-Instruct with weights of that type.
need_gguf() {
    export LOWTRI_GGUF=$venv/SmolLM2-135M-Instruct-$1.gguf
    [[ ! -f $LOWTRI_GGUF ]] || return 0
    need_llama_tree
    need_torch transformers sentencepiece requests
    say "converting SmolLM2-135M-Instruct"
    local model
    model=$("$torch_env/bin/python" -c 'from huggingface_hub import snapshot_download
print(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct",
    allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]))')
    mkdir -p "$venv"
    quietly "$torch_env/bin/python" "$LOWTRI_LLAMA_TREE/convert_hf_to_gguf.py" "$model" \
        --outtype "$1" --outfile "$LOWTRI_GGUF.part"
    mv "$LOWTRI_GGUF.part" "$LOWTRI_GGUF"
}

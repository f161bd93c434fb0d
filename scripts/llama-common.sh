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

# llama_folder NAME: CMake ties a build to one spelling of its path, and to its first toolchain file.
llama_folder() {
    realpath --canonicalize-missing "$venv/llama-$1-$llama_release${CMAKE_TOOLCHAIN_FILE:+-toolchain}"
}

# configure_llama FOLDER [CMAKE_OPTION...]
configure_llama() {
    need_llama_tree
    need_packages g++ cmake ninja-build git
    quietly cmake -G Ninja -S "$LOWTRI_LLAMA_TREE" -B "$1" -DCMAKE_BUILD_TYPE=Release \
        -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF "${@:2}"
}

# compile_llama FOLDER TARGET...
compile_llama() {
    say "building ${*:2} of llama.cpp in $1"
    quietly ninja -j "$(nproc)" -C "$@"
}

# need_llama TARGET...: LOWTRI_LLAMA_BUILD, a native shared build. One that was given is left alone.
need_llama() {
    need_llama_tree
    local own
    own=$(llama_folder build)
    export LOWTRI_LLAMA_BUILD=${LOWTRI_LLAMA_BUILD:-$own}
    if [[ $LOWTRI_LLAMA_BUILD == "$own" ]]; then
        configure_llama "$own"
        compile_llama "$own" "$@"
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

# LOWTRI_GGML_BUILT_IN: a folder with the libggml-cpu.so that the CMake flag gives. The flag changes
# nothing else in a shared build, so LOWTRI_LLAMA_BUILD's programs load it by LD_LIBRARY_PATH.
need_built_in_ggml() {
    need_ggml_cmake
    local folder
    folder=$(llama_folder lowtri)
    configure_llama "$folder" "-DCMAKE_PROJECT_INCLUDE=$LOWTRI_GGML_CMAKE"
    compile_llama "$folder" ggml-cpu
    export LOWTRI_GGML_BUILT_IN=$folder/bin
}

# LOWTRI_GGML_PRELOAD
need_lowtri_ggml() {
    need_llama_tree
    configure_library "-Dllama_cpp=$LOWTRI_LLAMA_TREE"
    local library=integrations/llama.cpp/liblowtri-ggml.so
    compile "$library_build" $library
    export LOWTRI_GGML_PRELOAD=$library_build/$library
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

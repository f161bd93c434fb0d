#include "measure/weights_file.h"

#include <stdio.h>
#include <string.h>

#include "dispatch/os/files.h"

#define BYTES(literal) literal, sizeof(literal) - 1

static const struct {
    const char *format;
    size_t offset;
    const char *bytes;
    size_t length;
} signatures[] = {
    {"a GGUF file", 0, BYTES("GGUF")},
    {"a ggml file", 0, BYTES("lmgg")},
    {"a ggml file", 0, BYTES("tjgg")},
    /* The top half of a 64-bit length, then the JSON header that it measures. */
    {"a safetensors file", 4, BYTES("\0\0\0\0{")},
    {"a zip archive, such as a PyTorch checkpoint", 0, BYTES("PK\3\4")},
    {"a pickle, such as an old PyTorch checkpoint", 0, BYTES("\x80\2")},
    {"an HDF5 file, such as a Keras checkpoint", 0, BYTES("\x89HDF")},
    {"a NumPy array", 0, BYTES("\x93NUMPY")},
    {"a TensorFlow Lite file", 4, BYTES("TFL3")},
};

/* These formats start with no fixed bytes. */
static const struct {
    const char *format, *suffix;
} suffixes[] = {
    {"an ONNX file", ".onnx"},
    {"a Flax checkpoint", ".msgpack"},
    {"a binary file", ".bin"},
};

const char *lowtri_weights_format(const char *path) {
    /* A pipe cannot be read a second time. */
    FILE *file = lowtri_file_kind(path) == FILE_REGULAR ? lowtri_open_to_read(path) : NULL;
    if (!file) return NULL;
    char start[16];
    const size_t length = fread(start, 1, sizeof start, file);
    (void)fclose(file);
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++) {
        if (signatures[i].offset + signatures[i].length <= length &&
            memcmp(start + signatures[i].offset, signatures[i].bytes, signatures[i].length) == 0)
            return signatures[i].format;
    }
    const char *suffix = strrchr(path, '.');
    for (size_t i = 0; suffix && i < sizeof suffixes / sizeof *suffixes; i++)
        if (strcmp(suffix, suffixes[i].suffix) == 0) return suffixes[i].format;
    return NULL;
}

#include "dispatch/profile/names.h"

const char *const lowtri_precision_names[PRECISION_COUNT] = {
    [LOWTRI_PRECISION_DEFAULT] = "default",
    [LOWTRI_PRECISION_FAST] = "fast",
    [LOWTRI_PRECISION_F32] = "f32",
    [LOWTRI_PRECISION_HALF] = "half",
};

#define ALGORITHM_NAME(name, id) [id] = #name,
const char *const lowtri_algorithm_names[ALGORITHM_COUNT] = {FOR_EACH_ALGORITHM(ALGORITHM_NAME)};

const char *const lowtri_engine_names[ENGINE_COUNT] = {
    [ENGINE_F32] = "f32", [ENGINE_INT16] = "int16", [ENGINE_BF16] = "bf16", [ENGINE_INT8] = "int8"};

/* Compiled with an ISA's flags, and so kept apart from the code that checks for that ISA. */
#include "tests/kernels/inline_functions.h"

#include "kernels/softmax/transcendental.h"

void apply_exp(float *values, int count) {
    for (int i = 0; i < count; i += LANES) vec_store(values + i, vec_exp(vec_load(values + i)));
}

void apply_tanh(float *values, int count) {
    for (int i = 0; i < count; i += LANES) vec_store(values + i, vec_tanh(vec_load(values + i)));
}

/* The inline functions of one ISA, on arrays whose length is a multiple of 16. */
#ifndef LOWTRI_TESTS_KERNELS_INLINE_FUNCTIONS_H
#define LOWTRI_TESTS_KERNELS_INLINE_FUNCTIONS_H

void apply_exp(float *values, int count);
void apply_tanh(float *values, int count);

#endif

/* What the tests of the backward pass share. They leave that pass's `trace`. */
#ifndef LOWTRI_TESTS_API_BOTH_PASSES_H
#define LOWTRI_TESTS_API_BOTH_PASSES_H

#include "tests/api/harness.h"
#include "tests/oracle/gradients.h"

lowtri_attention random_training_call(int64_t work);

/* Narrow heads make room for several parts, strips and blocks of the bias. */
lowtri_attention random_long_call(void);

/* dQ, dK and dV in f32, with Q as dO. */
lowtri_gradients plain_gradients(const lowtri_attention *call);

/* From the output and LSE that the call holds. */
struct gradient_values run_backward(const lowtri_attention *call,
                                    const lowtri_gradients *gradients);

struct gradient_values differentiate(const lowtri_attention *call,
                                     const lowtri_gradients *gradients);

/* With a forward pass in f32. In int16, it gives a row that sees a wild value another LSE. */
struct gradient_values differentiate_from_f32(const lowtri_attention *call,
                                              const lowtri_gradients *gradients);

void assert_right_gradients(const lowtri_attention *call, const lowtri_gradients *gradients,
                            struct gradient_values result);
void assert_same_gradients(struct gradient_values a, struct gradient_values b);

/* A random row of Q, K, V or dO as NaN must reach what it does in float64, and no other bit. */
void check_a_spoiled_row(lowtri_attention call);

#endif

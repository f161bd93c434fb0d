/* What the stream offers beside its two rows in the table of algorithms. */
#ifndef LOWTRI_KERNELS_STREAM_DECODE_H
#define LOWTRI_KERNELS_STREAM_DECODE_H

#include "kernels/stream/state.h"

extern const struct decode_engine decode_stream PER_SIMD(decode_stream);
extern const struct decode_engine few_rows_stream PER_SIMD(few_rows_stream);
extern const struct decode_engine ordered_stream PER_SIMD(ordered_stream);

/* The weights of a job of one row. Only the entries of visible keys are written. */
void weigh_row(const struct job *job, void *scratch, float *weights) PER_SIMD(weigh_row);

#endif

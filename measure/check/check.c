#include "measure/check/check.h"

#include <math.h>
#include <string.h>

#include "dispatch/api/steered.h"
#include "dispatch/error.h"
#include "kernels/contract/formats.h"
#include "measure/check/reference.h"
#include "measure/shapes/random.h"

static int64_t row_count(const lowtri_attention *call) {
    return call->batch * call->heads * call->queries;
}

static lowtri_row row_at(const lowtri_attention *call, int64_t index) {
    return (lowtri_row){.sequence = index / call->queries / call->heads,
                        .head = index / call->queries % call->heads,
                        .query = index % call->queries};
}

double lowtri_sampled_error(const lowtri_attention *call, const lowtri_attention *truth,
                            int samples) {
    const int64_t rows = row_count(call);
    uint64_t state = 0;
    double error_squared = 0, size_squared = 0;
    for (int sample = 0; sample < samples; sample++) {
        /* Not the first row: it sees one key, and its size would drown the error of the rest. */
        const lowtri_row row = row_at(call, sample == 0 ? rows - 1 : random_below(&state, rows));
        double exact[LOWTRI_MAX_WIDTH], found[LOWTRI_MAX_WIDTH];
        lowtri_exact_rows(truth, &row, 1, exact);
        lowtri_output_row(call, row, found);
        for (int64_t i = 0; i < call->value_width; i++) {
            error_squared += (found[i] - exact[i]) * (found[i] - exact[i]);
            size_squared += exact[i] * exact[i];
        }
    }
    return error_squared == 0 ? 0 : sqrt(error_squared / size_squared);
}

static double bound_of(lowtri_type type) {
    return type == LOWTRI_BF16 ? 5e-3 : type == LOWTRI_F16 ? 5e-4 : 2e-6;
}

/* The table of docs/reference/precision.md. */
double lowtri_error_bound(const lowtri_attention *call) {
    if (call->precision == LOWTRI_PRECISION_FAST) return 1e-2;
    if (call->precision == LOWTRI_PRECISION_HALF) return fmax(1e-3, bound_of(call->out.type));
    /* The bounds are stated up to 8k keys. Past that, f32 sums drift as a random walk. */
    return fmax(bound_of(call->q.type), bound_of(LOWTRI_F32) * sqrt((double)call->keys / 8192));
}

lowtri_status lowtri_check_call(lowtri_context *context, const lowtri_attention *call,
                                const struct tiling *tiling, lowtri_error *error) {
    /* All ones is NaN in every output type. */
    memset((void *)call->out.data, 0xff,
           (size_t)bytes_in(call->out.type, row_count(call) * call->value_width));
    TRY(lowtri_attend_steered(context, call, &(struct steering){.tiling = tiling}, error));
    for (int64_t row = 0; row < row_count(call); row++) {
        double values[LOWTRI_MAX_WIDTH], sum = 0;
        lowtri_output_row(call, row_at(call, row), values);
        for (int64_t i = 0; i < call->value_width; i++) sum += values[i];
        if (!isfinite(sum))
            return REFUSE(error, "wrong output: row %lld is not finite", (long long)row);
    }
    const double found = lowtri_sampled_error(call, call, CHECKED_ROWS),
                 bound = lowtri_error_bound(call);
    if (!(found <= bound))
        return REFUSE(error, "wrong output: its error against float64 is %.2g, above %.2g", found,
                      bound);
    return LOWTRI_OK;
}

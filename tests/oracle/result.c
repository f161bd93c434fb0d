#include "tests/oracle/result.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* The documented bound is on a whole output. Each row is also held to a multiple of it, so that a
 * wrong one cannot hide among many; a handful of values is too few for more than that. */
enum { ROW_FACTOR = 4, FEWEST_ROWS = 4, FEWEST_VALUES = 64 };

struct result take_result(struct scene *scene, const lowtri_attention *call) {
    struct result result = {.rows = row_count(call), .width = value_width_of(call)};
    result.out = NEW(scene, float, result.rows *result.width);
    result.lse = call->lse ? NEW(scene, float, result.rows) : NULL;
    for (int64_t index = 0, row = 0; index < call->batch; index++) {
        const struct sequence sequence = sequence_of(call, index);
        for (int64_t query = 0; query < sequence.queries; query++) {
            for (int64_t head = 0; head < call->heads; head++, row++) {
                const struct line line = out_line(call, &sequence, head, query);
                for (int64_t i = 0; i < result.width; i++)
                    result.out[row * result.width + i] = (float)load(line, i);
                blank(line, result.width);
                if (!result.lse) continue;
                float *lse = call->lse + sequence.first_query + query +
                             (sequence.query_batch * call->heads + head) * call->queries;
                result.lse[row] = *lse;
                memset(lse, BLANK, sizeof *lse);
            }
        }
    }
    result.wrote_between_elements =
        !is_blank(scene, call->out.data) || (call->lse && !is_blank(scene, call->lse));
    return result;
}

double error_bound(const lowtri_attention *call, lowtri_type output_type) {
    static const double bounds[] = {[LOWTRI_F32] = 2e-6, [LOWTRI_F16] = 5e-4, [LOWTRI_BF16] = 5e-3};
    if (call->precision == LOWTRI_PRECISION_FAST) return 1e-2;
    if (call->precision == LOWTRI_PRECISION_HALF) return fmax(1e-3, bounds[output_type]);
    const lowtri_type products =
        call->precision == LOWTRI_PRECISION_F32 ? LOWTRI_F32 : call->q.type;
    return fmax(bounds[products], bounds[output_type]);
}

static double growth_at(double logit) {
    return fmax(1, fabs(logit) / 16);
}

double bound_growth(const struct expected_row *row) {
    return growth_at(row->top_score);
}

bool is_near(double value, double expected, double tolerance) {
    return value == expected || fabs(value - expected) <= tolerance ||
           (isnan(value) && isnan(expected));
}

double underflow_error(lowtri_type type, double expected) {
    if (is_left_out(type, expected)) return 0x1p-14; /* the emulator writes zero */
    return type == LOWTRI_F16 && fabs(expected) < 0x1p-14 ? 0x1p-25 : 0x1p-100;
}

bool is_close(const lowtri_attention *call, const struct result *result,
              const struct expected_row *expected) {
    if (result->wrote_between_elements) return COMPLAIN("wrote outside the output's elements\n");
    const double bound = error_bound(call, call->out.type);
    double all_errors = 0, all_squares = 0;
    int64_t measured_rows = 0;
    for (int64_t row = 0; row < result->rows; row++) {
        const struct expected_row *want = &expected[row];
        const double growth = bound_growth(want);
        const double lse_bound =
            ROW_FACTOR * growth_at(want->top_logit) * error_bound(call, LOWTRI_F32);
        if (result->lse && !is_near(result->lse[row], want->lse, lse_bound))
            return COMPLAIN("row %" PRId64 " has an LSE of %.9g, not %.9g\n", row, result->lse[row],
                            want->lse);

        double errors = 0, squares = 0;
        for (int64_t i = 0; i < result->width; i++) {
            const double value = result->out[row * result->width + i];
            if (!isnan(want->out[i])) squares += want->out[i] * want->out[i];
            const double rounding =
                want->visible_keys ? underflow_error(call->out.type, want->out[i]) : 0;
            if (!is_near(value, want->out[i], rounding))
                errors += pow(fabs(value - want->out[i]) - rounding, 2);
        }
        errors /= growth * growth;
        squares = fmax(squares, want->term_squares);
        if (!(sqrt(errors) <= ROW_FACTOR * bound * sqrt(squares)))
            return COMPLAIN("row %" PRId64 ", which sees %" PRId64
                            " keys, is off by %.3g against a "
                            "bound of %.3g; it starts with %.9g for %.9g\n",
                            row, want->visible_keys, sqrt(errors / squares), bound,
                            result->out[row * result->width], want->out[0]);
        all_errors += errors;
        all_squares += squares;
        measured_rows += squares > 0;
    }
    if (measured_rows >= FEWEST_ROWS && measured_rows * result->width >= FEWEST_VALUES &&
        !(sqrt(all_errors / all_squares) <= bound))
        return COMPLAIN("the output is off by %.3g against a bound of %.3g\n",
                        sqrt(all_errors / all_squares), bound);
    return true;
}

static void print_number(const char *name, double value) {
    if (value != 0) (void)fprintf(stderr, " %s=%.10g", name, value);
}

static void print_array(const char *name, const int32_t *values, int64_t count) {
    if (!values) return;
    (void)fprintf(stderr, " %s=[", name);
    for (int64_t i = 0; i < count; i++) (void)fprintf(stderr, i ? " %d" : "%d", values[i]);
    (void)fputs("]", stderr);
}

static void print_tensor(const char *name, const lowtri_tensor *tensor) {
    static const char *const types[] = {"f32",  "f16",  "bf16", "q8_0", "q4_0",  "fp8",
                                        "bool", "q4_1", "q5_0", "q5_1", "iq4_nl"};
    static const char *const layouts[] = {"unset", "token-major", "strided", "head-major"};
    if (!tensor->data) return;
    (void)fprintf(stderr, "\n  %s: %s %s", name, types[tensor->type], layouts[tensor->layout]);
    if (tensor->layout == LOWTRI_STRIDED)
        (void)fprintf(stderr, " %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, tensor->batch_stride,
                      tensor->head_stride, tensor->token_stride, tensor->element_stride);
}

#define NUMBER(field) print_number(#field, (double)call->field)
#define PRESENCE(field) print_number(#field, call->field != NULL)
#define LENGTHS(field, extra) print_array(#field, call->field, call->batch + (extra))
#define TENSOR(field) print_tensor(#field, &call->field)

void print_call(const lowtri_attention *call) {
    NUMBER(batch), NUMBER(heads), NUMBER(kv_heads), NUMBER(queries), NUMBER(keys), NUMBER(width);
    NUMBER(value_width), NUMBER(precision), NUMBER(threads), NUMBER(has_scale), NUMBER(scale);
    NUMBER(causal), NUMBER(softcap), NUMBER(has_q_offset), NUMBER(q_offset);
    NUMBER(has_window_left), NUMBER(window_left), NUMBER(has_window_right), NUMBER(window_right);
    NUMBER(global_keys), NUMBER(chunk), NUMBER(block_rows), NUMBER(block_keys);
    NUMBER(has_mask_below), NUMBER(mask_below), NUMBER(pages.page_size), NUMBER(pages.stride);
    PRESENCE(lse), PRESENCE(alibi_slopes), PRESENCE(sinks), PRESENCE(k_descale);
    PRESENCE(v_descale), PRESENCE(q_positions), PRESENCE(bias_scale);
    PRESENCE(q_segments), PRESENCE(key_indices.data), NUMBER(dropout), NUMBER(reproducible);
    LENGTHS(q_offsets, 0), LENGTHS(cache_lens, 0), LENGTHS(key_starts, 0), LENGTHS(key_ends, 0);
    LENGTHS(q_lens, 0), LENGTHS(prefix_lens, 0), LENGTHS(cu_seqlens_q, 1), LENGTHS(cu_seqlens_k, 1);
    TENSOR(q), TENSOR(k), TENSOR(v), TENSOR(out);
    TENSOR(visible), TENSOR(blocked), TENSOR(block_mask), TENSOR(bias);
    (void)fputs("\n", stderr);
}

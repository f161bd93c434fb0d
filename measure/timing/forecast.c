/* The constants are round figures for a recent core. A forecast only has to be within a few times
 * the truth: the tools stop at their deadline in any case, and it keeps one call from outlasting
 * the whole budget. */
#include "measure/timing/forecast.h"

#include "measure/check/check.h"
#include "measure/shapes/workload.h"

static const double SHARE_OF_PEAK = 0.75;
static const double READ_BYTES_A_SECOND = 20e9;

/* Work beside the products, as the FLOPs that would take as long. With narrow heads or few keys it
 * is most of a call. */
static const double SOFTMAX_FLOPS_A_PAIR = 40, FLOPS_A_ROW = 10e3;

static const double DRAW_SECONDS = 3e-9;       /* for one random element, rounded and stored */
static const double TOUCH_SECONDS = 0.7e-9;    /* for one byte of fresh memory */
static const double EXACT_SECONDS = 4e-9;      /* for one element read as a double and used */
static const double EXACT_PAIR_SECONDS = 4e-8; /* for the mask and weight of one pair in float64 */

static double query_rows(const struct shape *shape) {
    return (double)shape->batch * (double)shape->heads * (double)shape->queries;
}

double lowtri_forecast_read(double bytes) {
    return bytes / READ_BYTES_A_SECOND;
}

double lowtri_forecast_call(const struct shape *shape, double peak_flops) {
    const double flops = lowtri_shape_flops(shape) +
                         SOFTMAX_FLOPS_A_PAIR * lowtri_shape_pairs(shape) +
                         FLOPS_A_ROW * query_rows(shape);
    return flops / (SHARE_OF_PEAK * peak_flops) +
           lowtri_forecast_read(lowtri_shape_cache_bytes(shape));
}

double lowtri_forecast_drawing(const struct shape *shape) {
    const double key_rows = (double)shape->batch * (double)shape->kv_heads * (double)shape->keys;
    const double drawn = query_rows(shape) * (double)shape->width +
                         key_rows * (double)(shape->width + shape->value_width);
    return DRAW_SECONDS * drawn;
}

double lowtri_forecast_workload(const struct shape *shape) {
    return lowtri_forecast_drawing(shape) + TOUCH_SECONDS * lowtri_workload_bytes(shape);
}

double lowtri_forecast_check(const struct shape *shape) {
    const double pair_seconds =
        EXACT_PAIR_SECONDS + EXACT_SECONDS * (double)(shape->width + shape->value_width);
    const double seen_keys = lowtri_shape_pairs(shape) / query_rows(shape);
    return CHECKED_ROWS * seen_keys * pair_seconds +
           EXACT_SECONDS * query_rows(shape) * (double)shape->value_width;
}

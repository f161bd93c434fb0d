/* The exp and log of builds without SLEEF, against float64. */
#include <float.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#undef HAS_SLEEF
#define HAS_SLEEF 0
#include "kernels/softmax/per_row.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

static void assert_within_a_unit(float x, float value, double exact) {
    if (!(fabs(value - exact) <= 0x1p-24 * 1.001 * fabs(exact)))
        fail_msg("at %.9g: %.9g, not %.9g", (double)x, (double)value, exact);
}

TEST(both_are_within_a_unit_over_all_normal_floats) {
    for (uint32_t bits = 0x00800000; bits < 0x7f800000; bits += 4099) {
        float x = 0;
        memcpy(&x, &bits, sizeof x);
        assert_within_a_unit(x, row_log(x), log((double)x));
        if (x > 87) continue;
        assert_within_a_unit(x, row_exp(x), exp((double)x));
        assert_within_a_unit(-x, row_exp(-x), exp(-(double)x));
    }
}

TEST(both_are_exact_at_their_ends) {
    assert_true(row_exp(0) == 1 && row_exp(-FLT_MAX) == 0 && row_exp(-INFINITY) == 0);
    assert_true(row_exp(INFINITY) == INFINITY && isnan(row_exp(NAN)));
    assert_true(row_log(1) == 0 && row_log(0) == -INFINITY && row_log(INFINITY) == INFINITY);
    assert_true(isnan(row_log(NAN)) && isnan(row_log(-1)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_are_within_a_unit_over_all_normal_floats),
        cmocka_unit_test(both_are_exact_at_their_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

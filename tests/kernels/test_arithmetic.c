/* One tier's exp and tanh against SLEEF's in float64, and its conversions at every code and every
 * tie. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sleef.h>

#include "kernels/contract/float_mode.h"
#include "kernels/contract/softmax_state.h"
#include "tests/kernels/tiers.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

enum { SAMPLES = 200000 };

static const struct kernel_set *kernels;
static const struct tier_checks *checks;

static float apply(void (*function)(float *, int), float x) {
    IN_OUR_FLOAT_MODE;
    float values[MAX_LANES] = {x};
    function(values, MAX_LANES);
    return values[0];
}

static void assert_relative_error(float x, double value, double exact, double bound) {
    if (!(fabs(value - exact) <= bound * fabs(exact)))
        fail_msg("at %.9g: %.9g, not %.9g", (double)x, value, exact);
}

/* Evenly spaced in the logarithm, from 1e-9 to `most`. */
static float sample(int i, double most) {
    return (float)(most * pow(1e-9 / most, (double)i / SAMPLES));
}

TEST(exp_is_within_its_stated_error) {
    for (int i = 0; i < SAMPLES; i++) {
        const float x = -sample(i, 87);
        assert_relative_error(x, apply(checks->exp, x), Sleef_expd1_u10purec(x), 2.5e-7 - 8e-8 * x);
    }
}

TEST(exp_is_exact_at_its_ends_and_never_subnormal) {
    assert_true(apply(checks->exp, 0) == 1 && apply(checks->exp, -0.0F) == 1);
    assert_true(isnan(apply(checks->exp, NAN)));
    const float far[] = {-87.4F, -88, -95, -104, -1e9F, -1e30F, -FLT_MAX, -INFINITY};
    for (size_t i = 0; i < sizeof far / sizeof *far; i++)
        assert_true(apply(checks->exp, far[i]) == 0);
}

TEST(tanh_is_within_its_stated_error) {
    for (int i = 0; i < SAMPLES; i++) {
        const float x = sample(i, 30) * (i % 2 ? -1.0F : 1.0F);
        assert_relative_error(x, apply(checks->tanh, x), Sleef_tanhd1_u10purec(x), 4e-7);
    }
    assert_relative_error(INFINITY, apply(checks->tanh, INFINITY), 1, 4e-7);
    assert_true(apply(checks->tanh, 0) == 0 && isnan(apply(checks->tanh, NAN)));
}

struct small_float {
    lowtri_type type;
    int fraction_bits, bias;
    uint16_t sign, first_not_finite;
};

static double decode(const struct small_float *format, int code) {
    const int exponent = code >> format->fraction_bits, one = 1 << format->fraction_bits;
    return ldexp((exponent ? one : 0) + code % one,
                 (exponent ? exponent : 1) - format->bias - format->fraction_bits);
}

static float widen(lowtri_type type, uint16_t code) {
    alignas(CACHE_LINE) float floats[MAX_LANES];
    const lowtri_tensor scalar = {.type = type, .element_stride = unit_bytes(type)};
    kernels->widen_row(floats, &scalar, (const char *)&code, 1);
    return floats[0];
}

static int narrow(lowtri_type type, float value) {
    alignas(CACHE_LINE) const float floats[MAX_LANES] = {value};
    const lowtri_tensor scalar = {.type = type, .element_stride = unit_bytes(type)};
    uint16_t code = 0;
    kernels->narrow_row((char *)&code, &scalar, floats, 1);
    return code;
}

static void check_format(struct small_float format) {
    const lowtri_type type = format.type;
    for (int code = 0; code < format.first_not_finite; code++) {
        const float value = (float)decode(&format, code);
        assert_true(widen(type, code) == value && widen(type, code | format.sign) == -value);
        assert_int_equal(narrow(type, value), code);
        assert_int_equal(narrow(type, -value), code | format.sign);

        /* Past its last finite value, fp8 saturates and the others reach infinity. */
        const int next =
            code + 1 == format.first_not_finite && type == LOWTRI_FP8 ? code : code + 1;
        const float tie = (float)((value + decode(&format, code + 1)) / 2);
        assert_int_equal(narrow(type, nextafterf(tie, 0)), code);
        assert_int_equal(narrow(type, tie), code % 2 ? next : code);
        assert_int_equal(narrow(type, nextafterf(tie, INFINITY)), next);
    }
    assert_true(isnan(widen(type, narrow(type, NAN))));
    assert_true(widen(type, narrow(type, -INFINITY)) == (type == LOWTRI_FP8 ? -448 : -INFINITY));
}

TEST(f16_rounds_to_nearest_even) {
    check_format((struct small_float){LOWTRI_F16, 10, 15, 0x8000, 0x7c00});
}

TEST(bf16_rounds_to_nearest_even) {
    check_format((struct small_float){LOWTRI_BF16, 7, 127, 0x8000, 0x7f80});
}

TEST(fp8_rounds_to_nearest_even) {
    check_format((struct small_float){LOWTRI_FP8, 3, 7, 0x80, 0x7f});
}

int main(int argc, char **argv) {
    if (argc != 2) return 1;
    const lowtri_status status = lowtri_find_kernels(argv[1], "the ISA", &kernels, NULL);
    if (status != LOWTRI_OK) return status == LOWTRI_UNSUPPORTED ? EXIT_SKIPPED : 1;
    checks = checks_of(kernels->name);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_is_within_its_stated_error),
        cmocka_unit_test(exp_is_exact_at_its_ends_and_never_subnormal),
        cmocka_unit_test(tanh_is_within_its_stated_error),
        cmocka_unit_test(f16_rounds_to_nearest_even),
        cmocka_unit_test(bf16_rounds_to_nearest_even),
        cmocka_unit_test(fp8_rounds_to_nearest_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

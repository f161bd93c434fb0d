/* What the cmocka programs share. Each takes the ISA to test as its argument.
 *
 * LOWTRI_TEST_PERCENT scales the number of random cases. LOWTRI_TEST_SEED runs that case alone. */
#ifndef LOWTRI_TESTS_API_HARNESS_H
#define LOWTRI_TESTS_API_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "dispatch/api/steered.h"
#include "tests/oracle/random_call.h"
#include "tests/oracle/result.h"

enum { MOST_THREADS = 7, SMALL_WORK = 2000000, LARGE_WORK = 16000000 };

/* A new scene for each test and each random case, and one context for the program. */
extern struct scene *const scene;
extern lowtri_context *context;
extern lowtri_error error;
extern struct trace trace; /* of the latest attend() */

#define INTS(...) ARRAY(scene, int32_t, __VA_ARGS__)
#define FLOATS(...) ARRAY(scene, float, __VA_ARGS__)

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define CASE(name) cmocka_unit_test_teardown(name, end_test)
int end_test(void **state);
int run_on_isa(int argc, char **argv, const struct CMUnitTest *tests, size_t count);

/* Like the program's own context: MOST_THREADS threads and no profile. */
lowtri_context *new_context(void);

/* LOWTRI_TEST_PERCENT of a count. */
int64_t scaled(int64_t count);

/* A failure names its seed. */
void for_random_cases(int count, void (*check)(void));

/* cmocka's failures leave by longjmp, which it does not tell analysers. */
#define FAIL(...)              \
    do {                       \
        fail_msg(__VA_ARGS__); \
        __builtin_trap();      \
    } while (0)

void assert_ok(lowtri_status status);
/* Unlike cmocka's comparison of floats, this fails on an unexpected NaN. */
void assert_near(double value, double expected, double tolerance);

/* The message must hold `words`. Every miss is reported, and fails the test at its end. */
void check_refusal(lowtri_status status, const char *words, int line);

#define REFUSES(words, status) check_refusal(status, words, __LINE__)

/* Applies the changes to a copy, named `call`, of a valid descriptor. */
#define REFUSES_CHANGE(try, valid, words, ...)      \
    do {                                            \
        __auto_type call = (valid);                 \
        __VA_ARGS__;                                \
        check_refusal(try(&call), words, __LINE__); \
    } while (0)

/* These hold for attend() and counts_of() until the scene ends. */
void force_tiling(struct tiling tiling);
void force_algorithm(enum algorithm_id algorithm);
void force_engine(enum engine_id engine); /* or the last before it that the call can have */
/* Random calls are mostly too small to get the integer engines by themselves. */
void sometimes_force_an_engine(void);
const struct tiling *forced_tiling(void); /* NULL if nothing is forced */

#define FOR_EACH_FORCED_ALGORITHM(id) \
    for (enum algorithm_id id = 0; (id) < ALGORITHM_COUNT && (force_algorithm(id), true); (id)++)

/* The pairs that the latest attend() multiplied. */
int64_t traced_pairs(void);

lowtri_counts counts_of(lowtri_attention call);

/* Fails if a forced algorithm is not the one that ran. */
struct result attend(const lowtri_attention *call);
void assert_close(const lowtri_attention *call, struct result result,
                  const struct expected_row *expected);
void assert_matches_reference(const lowtri_attention *call);

struct result rows_of(struct result result, int64_t first, int64_t count);
void assert_same_bits(const lowtri_attention *call, struct result a, struct result b);

#endif

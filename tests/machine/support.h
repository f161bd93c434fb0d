/* Scratch folders and made-up machines, for the tests of dispatch and the tuner. */
#ifndef LOWTRI_TESTS_MACHINE_SUPPORT_H
#define LOWTRI_TESTS_MACHINE_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

#include "dispatch/api/context.h"
#include "dispatch/machine/tiers.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
/* Runs in an empty folder, which is also HOME, with no lowtri or hwloc variable set. */
#define ISOLATED_TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_scratch)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

int enter_scratch(void **state);
int leave_scratch(void **state);

/* Makes any missing folders. */
void write_file(const char *path, const char *text);
/* Valid until the next call. */
const char *read_file(const char *path);

/* Later contexts see this hwloc synthetic topology. */
void pretend_machine(const char *description);
lowtri_context *make_context(lowtri_options options);

void assert_contains(const char *text, const char *part);
void assert_exits_cleanly(pid_t child);

/* f32, 32/8 heads of width 128. */
struct problem example_problem(int64_t queries, int64_t keys);

/* An entry for an example problem, on the portable kernels. Zero cores are the machine's. */
struct example_entry {
    int queries, keys, key_tile;
    int threads, cores;
    bool isa_is_fixed, is_stale;
    const char *more_fields; /* each after a comma */
};

/* A profile for the machine that later contexts will see. */
void write_profile(const char *path, const struct example_entry *entries, int count);

#endif

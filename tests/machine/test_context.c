#include <errno.h>
#include <hwloc.h>
#include <json.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/api/workspace.h"
#include "tests/machine/support.h"

/* ---- Allocations that lowtri makes or asks for, counted, and failing on cue -------------------
 */

static int calls, failing_call, live_blocks;

static bool fails(void) {
    if (++calls != failing_call) return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block) {
    live_blocks += block != NULL;
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): --wrap sets these names
#define WRAP(type, name, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters

WRAP(void *, malloc, (size_t bytes)) {
    return fails() ? NULL : counted(__real_malloc(bytes));
}
WRAP(void *, calloc, (size_t count, size_t bytes)) {
    return fails() ? NULL : counted(__real_calloc(count, bytes));
}
WRAP(void *, aligned_alloc, (size_t alignment, size_t bytes)) {
    return fails() ? NULL : counted(__real_aligned_alloc(alignment, bytes));
}
WRAP(void, free, (void *block)) {
    live_blocks -= block != NULL;
    __real_free(block);
}
WRAP(int, hwloc_topology_init, (hwloc_topology_t * machine)) {
    return fails() ? -1 : __real_hwloc_topology_init(machine);
}
WRAP(int, hwloc_topology_load, (hwloc_topology_t machine)) {
    return fails() ? -1 : __real_hwloc_topology_load(machine);
}
WRAP(hwloc_bitmap_t, hwloc_bitmap_alloc, (void)) {
    return fails() ? NULL : __real_hwloc_bitmap_alloc();
}
WRAP(json_tokener *, json_tokener_new, (void)) {
    return fails() ? NULL : __real_json_tokener_new();
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

/* ---- Tests ----------------------------------------------------------------------------------- */

static void assert_refused(lowtri_options options, lowtri_status status, const char *message) {
    options.size = sizeof options;
    lowtri_context *context = NULL;
    lowtri_error error = {""};
    const int live_before = live_blocks;
    assert_int_equal(lowtri_context_create(&options, &context, &error), status);
    assert_contains(error.message, message);
    assert_null(context);
    assert_int_equal(live_blocks, live_before);
}

TEST(each_allocation_may_fail) {
    write_profile("profile.json", &(struct example_entry){.queries = 1, .keys = 1, .key_tile = 64},
                  1);
    const lowtri_options options = {.profile = "profile.json"};
    calls = live_blocks = 0;
    lowtri_context_destroy(make_context(options));
    assert_int_equal(live_blocks, 0);
    const int allocations = calls;
    assert_true(allocations >= 10);
    for (failing_call = 1; failing_call <= allocations; failing_call++) {
        calls = 0;
        assert_refused(options, LOWTRI_OUT_OF_MEMORY, "memory");
    }
    failing_call = 0;
}

TEST(workspaces_are_reused_and_never_shared) {
    live_blocks = 0;
    lowtri_context *context = make_context((lowtri_options){0});
    char *borrowed[WORKSPACE_SLOTS + 3];
    for (int i = 0; i < COUNT(borrowed); i++) {
        borrowed[i] = lowtri_borrow_workspace(lowtri_context_workspaces(context), 1000);
        memset(borrowed[i], i, 1000);
    }
    for (int i = 0; i < COUNT(borrowed); i++) {
        assert_int_equal(borrowed[i][999], i);
        lowtri_return_workspace(lowtri_context_workspaces(context), borrowed[i]);
    }
    calls = 0;
    for (size_t bytes = 0; bytes <= 1100; bytes += 100)
        lowtri_return_workspace(lowtri_context_workspaces(context),
                                lowtri_borrow_workspace(lowtri_context_workspaces(context), bytes));
    assert_int_equal(calls, 0);

    failing_call = 1;
    assert_null(lowtri_borrow_workspace(lowtri_context_workspaces(context),
                                        (size_t)5 * READY_WORKSPACE_BYTES));
    failing_call = 0;
    assert_null(lowtri_borrow_workspace(lowtri_context_workspaces(context), SIZE_MAX));
    lowtri_context_destroy(context);
    assert_int_equal(live_blocks, 0);
}

static void assert_settings(lowtri_options options, const char *isa, int threads) {
    lowtri_context *context = make_context(options);
    lowtri_info info = {.size = sizeof info};
    assert_int_equal(lowtri_context_info(context, &info, NULL), LOWTRI_OK);
    assert_string_equal(info.isa, isa ? isa : info.usable_isas[0]);
    assert_int_equal(info.threads,
                     threads ? threads : lowtri_default_threads(lowtri_context_topology(context)));
    lowtri_context_destroy(context);
}

TEST(options_come_before_the_environment) {
    setenv("LOWTRI_ISA", "", 1);
    setenv("LOWTRI_THREADS", "", 1);
    assert_settings((lowtri_options){0}, NULL, 0);
    setenv("LOWTRI_ISA", "portable", 1);
    setenv("LOWTRI_THREADS", " 77\n", 1);
    assert_settings((lowtri_options){0}, "portable", 77);
    setenv("LOWTRI_ISA", "nonsense", 1);
    setenv("LOWTRI_THREADS", "nonsense", 1);
    assert_settings((lowtri_options){.isa = "portable", .threads = 4096}, "portable", 4096);
}

TEST(bad_settings_are_named) {
    const lowtri_status invalid = LOWTRI_INVALID_ARGUMENT;
    assert_refused((lowtri_options){.threads = -1}, invalid, "options.threads is -1");
    assert_refused((lowtri_options){.threads = 4097}, invalid, "options.threads is 4097");
    assert_refused((lowtri_options){.isa = "sse"}, invalid, "options.isa is \"sse\"");
    char long_path[MAX_PATH_BYTES + 1] = "";
    memset(long_path, 'x', MAX_PATH_BYTES);
    assert_refused((lowtri_options){.profile = long_path}, invalid, "options.profile is longer");

    static const char *const counts[] = {
        "0", "-2", "4097", "two", "2.5", " ", "99999999999999999999"};
    for (int i = 0; i < COUNT(counts); i++) {
        setenv("LOWTRI_THREADS", counts[i], 1);
        assert_refused((lowtri_options){0}, invalid, "LOWTRI_THREADS is");
    }
#ifdef __x86_64__
    setenv("LOWTRI_ISA", "neon", 1);
#else
    setenv("LOWTRI_ISA", "avx2", 1);
#endif
    assert_refused((lowtri_options){0}, LOWTRI_UNSUPPORTED, "LOWTRI_ISA is");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ISOLATED_TEST(each_allocation_may_fail),
        ISOLATED_TEST(workspaces_are_reused_and_never_shared),
        ISOLATED_TEST(options_come_before_the_environment),
        ISOLATED_TEST(bad_settings_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

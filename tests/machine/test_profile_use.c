/* Which file a context loads, and which of its entries a problem gets. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dispatch/api/steered.h"
#include "tests/machine/support.h"

/* The entries below use key tiles that are never the default. */
static struct tiling tiling_for(lowtri_options options, struct problem problem) {
    lowtri_context *context = make_context(options);
    assert_int_equal(lowtri_context_profile(context)->status, PROFILE_LOADED);
    struct tiling tiling = lowtri_choose_tiling(lowtri_context_chooser(context), &problem);
    if (tiling.key_tile ==
        lowtri_default_tiling(lowtri_context_chooser(context), &problem).key_tile)
        tiling.key_tile = 0;
    lowtri_context_destroy(context);
    return tiling;
}

static int key_tile_for(struct problem problem) {
    return tiling_for((lowtri_options){0}, problem).key_tile;
}

TEST(near_problems_take_the_nearest_entry) {
    const struct example_entry entries[] = {{.queries = 64, .keys = 64, .key_tile = 320},
                                            {.queries = 2048, .keys = 2048, .key_tile = 384},
                                            {.queries = 1, .keys = 4096, .key_tile = 448}};
    write_profile("profile.json", entries, COUNT(entries));
    assert_int_equal(key_tile_for(example_problem(2048, 2048)), 384);
    assert_int_equal(key_tile_for(example_problem(900, 5000)), 384);
    assert_int_equal(key_tile_for(example_problem(100, 200)), 320);
    assert_int_equal(key_tile_for(example_problem(1, 64)), 448);
    assert_int_equal(key_tile_for(example_problem(1 << 20, 1 << 20)), 0);
    assert_int_equal(key_tile_for(example_problem(0, 0)), 0);

    const struct problem tuned = example_problem(2048, 2048);
    struct problem others[] = {tuned, tuned, tuned};
    others[0].key_type = LOWTRI_F16;
    others[1].allows_bf16_dot = true;
    others[2].width = others[2].value_width = 256;
    for (int i = 0; i < COUNT(others); i++) assert_int_equal(key_tile_for(others[i]), 0);
}

TEST(rounding_never_depends_on_the_thread_count) {
    const struct example_entry entries[] = {
        {.queries = 2048, .keys = 2048, .key_tile = 320},
        {.queries = 2048, .keys = 2048, .key_tile = 384, .cores = 5},
        {.queries = 2048, .keys = 2048, .key_tile = 448, .is_stale = true}};
    write_profile("profile.json", entries, COUNT(entries));
    for (int threads = 0; threads < 7; threads++) {
        const lowtri_options options = {.threads = threads};
        assert_int_equal(tiling_for(options, example_problem(2048, 2048)).key_tile, 384);
    }
}

TEST(a_thread_limit_stays_with_its_cores_and_its_size) {
    const struct example_entry entries[] = {
        {.queries = 1, .keys = 512, .key_tile = 320, .threads = 1},
        {.queries = 512, .keys = 512, .key_tile = 320, .threads = 1, .cores = 4000}};
    write_profile("profile.json", entries, COUNT(entries));
    const lowtri_options usual = {0}, other_pool = {.threads = 4000};
    const struct tiling exact = tiling_for(usual, example_problem(1, 512));
    assert_true(exact.threads == 1 && exact.placement == PLACEMENT_COMPACT);
    assert_int_equal(tiling_for(usual, example_problem(1, 200)).threads, 1);
    assert_int_equal(tiling_for(usual, example_problem(1, 2048)).threads, 0);
    assert_int_equal(tiling_for(other_pool, example_problem(1, 512)).threads, 0);
    assert_int_equal(tiling_for(other_pool, example_problem(512, 512)).threads, 0);
    const struct tiling foreign = tiling_for(usual, example_problem(512, 512));
    assert_true(foreign.key_tile == 320 && foreign.threads == 0);
}

TEST(a_fixed_isa_is_never_changed_nor_passed_on) {
    const struct example_entry entries[] = {
        {.queries = 512, .keys = 512, .key_tile = 320},
        {.queries = 512, .keys = 512, .key_tile = 384, .isa_is_fixed = true}};
    write_profile("profile.json", entries, COUNT(entries));
    const struct problem problem = example_problem(512, 512);
    const struct tiling free_choice = tiling_for((lowtri_options){0}, problem);
    assert_string_equal(free_choice.kernels->name, "portable");
    assert_int_equal(free_choice.key_tile, 320);

    const struct kernel_set *usable[TIER_COUNT];
    const int count = lowtri_usable_kernels(usable);
    for (int i = 0; i < count; i++) {
        const struct tiling fixed = tiling_for((lowtri_options){.isa = usable[i]->name}, problem);
        assert_ptr_equal(fixed.kernels, usable[i]);
        assert_int_equal(fixed.key_tile, i == count - 1 ? 384 : 0);
    }
}

/* Rows on either side of every line between algorithms, on every tier. */
TEST(an_entry_serves_only_the_algorithm_that_it_was_tuned_on) {
    for (int tuned = 1; tuned <= 16; tuned *= 2) {
        const struct example_entry entry = {.queries = tuned, .keys = 4096, .key_tile = 320};
        write_profile("profile.json", &entry, 1);
        lowtri_context *context = make_context((lowtri_options){0});
        const struct profile_entry *stored = lowtri_context_profile(context)->entries.items;
        const struct kernel_set *kernels = lowtri_context_kernels(context);
        int served = 0;
        for (int rows = 1; rows <= 64; rows++) {
            struct problem problem = example_problem(rows, 4096);
            problem.group = rows % 4 ? 1 : 4;
            problem.queries /= problem.group;
            const struct tiling tiling =
                lowtri_choose_tiling(lowtri_context_chooser(context), &problem);
            if (!tiling.entry) continue;
            served++;
            assert_ptr_equal(algorithm_for(&tiling, &problem),
                             algorithm_for(&tiling, &stored->problem));
            assert_ptr_equal(lowtri_fastest_algorithm(kernels, &problem),
                             lowtri_fastest_algorithm(kernels, &stored->problem));
        }
        assert_true(served > 0);
        lowtri_context_destroy(context);
    }
}

TEST(a_tuned_algorithm_serves_only_its_rows_and_a_split_only_its_class) {
    const struct example_entry entry = {
        .queries = 1,
        .keys = 4096,
        .key_tile = 320,
        .more_fields = ", \"algorithm\": \"prefill\", \"least_rows\": 3, \"most_rows\": 4, "
                       "\"engine\": \"f32\", \"key_parts\": 4, \"job_heads\": 2"};
    write_profile("profile.json", &entry, 1);
    const lowtri_options usual = {0};
    const struct tiling own = tiling_for(usual, example_problem(1, 4096));
    assert_true(own.overrules_algorithm && own.algorithm == ALGORITHM_PREFILL);
    assert_true(own.overrules_engine && own.key_parts == 4 && own.job_heads == 2);
    const struct tiling near = tiling_for(usual, example_problem(1, 1024));
    assert_true(near.overrules_algorithm && !near.overrules_engine && !near.key_parts);
    struct problem fewer_rows = example_problem(1, 4096);
    fewer_rows.group = 2;
    assert_false(tiling_for(usual, fewer_rows).entry);
}

enum { CALL_QUERIES = 16, CALL_KEYS = 640 };

static struct trace trace_example_call(int32_t threads) {
    static float q[32][CALL_QUERIES][128], out[32][CALL_QUERIES][128], k[8][CALL_KEYS][128];
    const lowtri_attention call = {.size = sizeof call,
                                   .batch = 1,
                                   .heads = 32,
                                   .kv_heads = 8,
                                   .queries = CALL_QUERIES,
                                   .keys = CALL_KEYS,
                                   .width = 128,
                                   .threads = threads,
                                   .q.data = q,
                                   .k.data = k,
                                   .v.data = k,
                                   .out.data = out};
    lowtri_context *context = make_context((lowtri_options){0});
    struct trace trace = {0};
    assert_int_equal(
        lowtri_attend_steered(context, &call, &(struct steering){.trace = &trace}, NULL),
        LOWTRI_OK);
    lowtri_context_destroy(context);
    return trace;
}

TEST(a_real_call_runs_on_its_entrys_tier_and_tiles) {
    const struct example_entry entries[] = {
        {.queries = 1, .keys = CALL_KEYS, .key_tile = 448},
        {.queries = CALL_QUERIES, .keys = CALL_KEYS, .key_tile = 320}};
    write_profile("profile.json", entries, COUNT(entries));
    const struct trace trace = trace_example_call(0);
    assert_int_equal(trace.tiling.entry, 2);
    assert_string_equal(trace.tiling.kernels->name, "portable");
    const int panel_rows = trace.tiling.kernels->algorithms[ALGORITHM_PREFILL]->set_rows;
    assert_int_equal(trace.kernels.tiles, 32 * CALL_QUERIES / panel_rows * (CALL_KEYS / 320));
}

TEST(a_real_call_keeps_to_the_tuned_thread_limit) {
    pretend_machine("core:4 pu:1");
    const struct example_entry entry = {
        .queries = CALL_QUERIES, .keys = CALL_KEYS, .key_tile = 320, .threads = 1};
    const int64_t usual = trace_example_call(0).workers;
    if (usual == 1) skip(); /* a CPU quota */
    write_profile("profile.json", &entry, 1);
    assert_int_equal(trace_example_call(0).workers, 1);
    assert_int_equal(trace_example_call(3).workers, 3);
}

static void assert_profile(const char *path, const char *status, const char *reason) {
    lowtri_context *context = make_context((lowtri_options){.profile = path});
    lowtri_info info = {.size = sizeof info};
    assert_int_equal(lowtri_context_info(context, &info, NULL), LOWTRI_OK);
    assert_string_equal(info.profile_path, *path ? path : "from-variable.json");
    assert_string_equal(info.profile_status, status);
    assert_contains(info.profile_reason, reason);
    assert_int_equal(*info.profile_reason == '\0', *reason == '\0');
    const struct problem problem = example_problem(512, 512);
    assert_int_equal(
        lowtri_choose_tiling(lowtri_context_chooser(context), &problem).key_tile,
        *reason ? lowtri_default_tiling(lowtri_context_chooser(context), &problem).key_tile : 320);
    lowtri_context_destroy(context);
}

TEST(a_profile_that_cannot_be_used_leaves_the_defaults) {
    const struct example_entry entries[] = {{.queries = 512, .keys = 512, .key_tile = 320},
                                            {.queries = 1, .keys = 512, .key_tile = 1}};
    write_profile("from-variable.json", entries, 1);
    write_profile("edited.json", entries, 2);
    assert_int_equal(mkfifo("pipe", 0600), 0);
    setenv("LOWTRI_PROFILE", "from-variable.json", 1);
    assert_profile("", "loaded", "");
    assert_profile("absent.json", "missing", "no such file");
    assert_profile("edited.json", "rejected", "entries[1].key_tile is 1");
    assert_profile("pipe", "rejected", "not a regular file");
    assert_profile(".", "rejected", "not a regular file");
    assert_profile(STORED_PROFILE, "rejected", "another machine");
    assert_int_equal(truncate("edited.json", (off_t)1 << 32), 0);
    assert_profile("edited.json", "rejected", "larger than 1 MiB");
}

static void assert_located_in(const struct identity *identity, const char *folder) {
    char path[MAX_PATH_BYTES];
    lowtri_locate_profile(identity, "system", path);
    assert_contains(path, folder);
}

TEST(the_users_file_comes_before_the_systems) {
    const struct identity identity = lowtri_identify(&(struct topology){.cpu_name = "some CPU"});
    char path[MAX_PATH_BYTES];
    assert_located_in(&identity, "/.cache/lowtri/profile-");
    setenv("XDG_CACHE_HOME", "relative", 1);
    assert_located_in(&identity, "/.cache/lowtri/profile-");
    setenv("XDG_CACHE_HOME", "/nowhere", 1);
    assert_located_in(&identity, "/nowhere/lowtri/profile-");
    unsetenv("XDG_CACHE_HOME");

    assert_true(lowtri_profile_path_in("system", &identity, path));
    write_file(path, "{}");
    assert_located_in(&identity, "system/profile-");
    assert_true(lowtri_user_profile_path(&identity, path));
    write_file(path, "{}");
    assert_located_in(&identity, "/.cache/lowtri/profile-");
    unsetenv("HOME");
    assert_located_in(&identity, "system/profile-");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ISOLATED_TEST(near_problems_take_the_nearest_entry),
        ISOLATED_TEST(rounding_never_depends_on_the_thread_count),
        ISOLATED_TEST(a_thread_limit_stays_with_its_cores_and_its_size),
        ISOLATED_TEST(a_fixed_isa_is_never_changed_nor_passed_on),
        ISOLATED_TEST(an_entry_serves_only_the_algorithm_that_it_was_tuned_on),
        ISOLATED_TEST(a_tuned_algorithm_serves_only_its_rows_and_a_split_only_its_class),
        ISOLATED_TEST(a_real_call_runs_on_its_entrys_tier_and_tiles),
        ISOLATED_TEST(a_real_call_keeps_to_the_tuned_thread_limit),
        ISOLATED_TEST(a_profile_that_cannot_be_used_leaves_the_defaults),
        ISOLATED_TEST(the_users_file_comes_before_the_systems),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

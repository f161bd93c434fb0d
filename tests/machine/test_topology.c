#include <hwloc.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/machine/support.h"

static lowtri_context *context_on(const char *description) {
    pretend_machine(description);
    return make_context((lowtri_options){0});
}

/* `expected` is the start of the order, as CPU numbers. */
static void assert_order(const lowtri_context *context, enum placement placement, int caller,
                         const char *expected) {
    struct cpu order[256];
    lowtri_order_cpus(&lowtri_context_topology(context)->usable, placement, caller, order);
    char text[2048] = "";
    bool is_taken[256] = {false};
    for (int i = 0; i < lowtri_context_topology(context)->usable.cpu_count; i++) {
        assert_false(is_taken[order[i].number]);
        is_taken[order[i].number] = true;
        const size_t used = strlen(text);
        if (used < strlen(expected))
            (void)snprintf(text + used, sizeof text - used, i ? " %d" : "%d", order[i].number);
    }
    assert_string_equal(text, expected);
}

static struct tiling tiling_at_width(const lowtri_context *context, int32_t width) {
    struct problem problem = example_problem(2048, 2048);
    problem.width = problem.value_width = width;
    return lowtri_choose_tiling(lowtri_context_chooser(context), &problem);
}

TEST(whole_cores_come_before_smt_siblings) {
    lowtri_context *context = context_on("package:1 l3:1 core:4 pu:2");
    assert_int_equal(lowtri_context_topology(context)->usable.cpu_count, 8);
    assert_int_equal(lowtri_context_threads(context),
                     (int)fmax(1, fmin(4, lowtri_context_topology(context)->quota)));
    assert_order(context, PLACEMENT_SPREAD, 0, "0 2 4 6 1 3 5 7");
    /* The caller's core is taken whichever of its threads the caller is on. */
    assert_order(context, PLACEMENT_SPREAD, 5, "5 2 0 6 1 3 4 7");
    assert_order(context, PLACEMENT_SPREAD, -1, "0 2 4 6");
    lowtri_context_destroy(context);
}

TEST(two_sockets_are_two_domains) {
    lowtri_context *context = context_on("package:2 [numa] l3:1 core:3 pu:1");
    assert_int_equal(lowtri_context_topology(context)->usable.domain_count, 2);
    assert_order(context, PLACEMENT_SPREAD, 0, "0 3 1 4 2 5");
    assert_order(context, PLACEMENT_COMPACT, 0, "0 1 2 3 4 5");
    assert_order(context, PLACEMENT_COMPACT, 4, "4 3 5 0 1 2");
    lowtri_context_destroy(context);
}

TEST(a_domain_is_the_smaller_of_l3_and_numa_node) {
    lowtri_context *context = context_on("package:2 [numa] l3:8 core:8 pu:2");
    assert_int_equal(lowtri_context_topology(context)->usable.core_count, 128);
    assert_int_equal(lowtri_context_topology(context)->usable.domain_count, 16);
    assert_order(context, PLACEMENT_SPREAD, 224, "224 240 0 16 32");
    assert_order(context, PLACEMENT_COMPACT, 16, "16 18 20 22 24 26 28 30 32");
    lowtri_context_destroy(context);

    context = context_on("package:1 l3:1 group:4 [numa] core:2 pu:1");
    assert_int_equal(lowtri_context_topology(context)->usable.domain_count, 4);
    lowtri_context_destroy(context);
}

static void register_kind(hwloc_topology_t machine, const char *cpus, int efficiency) {
    hwloc_cpuset_t set = hwloc_bitmap_alloc();
    assert_int_equal(hwloc_bitmap_list_sscanf(set, cpus), 0);
    assert_int_equal(hwloc_cpukinds_register(machine, set, efficiency, 0, NULL, 0), 0);
    hwloc_bitmap_free(set);
}

/* Four slow cores that share an L2, then two fast ones with SMT and an L2 each. */
static void pretend_hybrid_machine(void) {
    hwloc_topology_t machine = NULL;
    assert_int_equal(hwloc_topology_init(&machine), 0);
    hwloc_topology_set_synthetic(machine, "package:1 l3:1 l2:3(size=1048576) core:4 pu:2");
    assert_int_equal(hwloc_topology_load(machine), 0);
    hwloc_cpuset_t kept = hwloc_bitmap_alloc();
    assert_int_equal(hwloc_bitmap_list_sscanf(kept, "0,2,4,6,8-9,16-17"), 0);
    assert_int_equal(hwloc_topology_restrict(machine, kept, HWLOC_RESTRICT_FLAG_REMOVE_CPULESS), 0);
    hwloc_bitmap_free(kept);
    register_kind(machine, "0,2,4,6", 0);
    register_kind(machine, "8-9,16-17", 1);
    assert_int_equal(hwloc_topology_export_xml(machine, "hybrid.xml", 0), 0);
    hwloc_topology_destroy(machine);
    setenv("HWLOC_XMLFILE", "hybrid.xml", 1);
}

TEST(fast_cores_come_first_and_set_the_tiles) {
    pretend_hybrid_machine();
    lowtri_context *context = make_context((lowtri_options){0});
    assert_int_equal(lowtri_context_topology(context)->core_kinds, 2);
    assert_int_equal(lowtri_context_topology(context)->usable.core_count, 6);
    assert_int_equal(lowtri_context_topology(context)->cores_per_l2, 1);
    assert_order(context, PLACEMENT_SPREAD, 8, "8 16 0 2 4 6 9 17");
    lowtri_context_destroy(context);
}

TEST(default_tiles_shrink_with_a_cores_share_of_l2) {
    int32_t tiles[3];
    static const char *const machines[] = {"l2:4(size=1048576) l1d:1(size=49152) core:1 pu:2",
                                           "l2:4(size=262144) l1d:1(size=32768) core:1 pu:2",
                                           "l2:1(size=1048576) l1d:4(size=32768) core:1 pu:1"};
    for (int i = 0; i < COUNT(machines); i++) {
        lowtri_context *context = context_on(machines[i]);
        tiles[i] = tiling_at_width(context, 128).query_tile;
        lowtri_context_destroy(context);
    }
    assert_true(tiles[0] > tiles[1]);
    assert_int_equal(tiles[1], tiles[2]);
}

TEST(missing_or_absurd_caches_give_sane_tiles) {
    static const char *const machines[] = {"pu:3", "package:1 core:3 pu:1",
                                           "l2:3(size=1) l1d:1(size=1) core:1 pu:1",
                                           "l2:3(size=8GB) l1d:1(size=4GB) core:1 pu:1"};
    for (int i = 0; i < COUNT(machines); i++) {
        lowtri_context *context = context_on(machines[i]);
        assert_int_equal(lowtri_context_topology(context)->usable.core_count, 3);
        for (int32_t width = 1; width <= LOWTRI_MAX_WIDTH; width++) {
            const struct tiling tiling = tiling_at_width(context, width);
            assert_in_range(tiling.query_tile, TILE_STEP, MAX_QUERY_TILE);
            assert_in_range(tiling.key_tile, TILE_STEP, MAX_KEY_TILE);
            assert_int_equal(tiling.query_tile % TILE_STEP + tiling.key_tile % TILE_STEP, 0);
        }
        lowtri_context_destroy(context);
    }
}

TEST(the_affinity_mask_limits_threads_but_not_the_identity) {
    lowtri_context *whole = make_context((lowtri_options){0});
    cpu_set_t before, one, after;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    const int cpu = lowtri_context_topology(whole)
                        ->usable.cpus[lowtri_context_topology(whole)->usable.cpu_count - 1]
                        .number;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    lowtri_context *confined = make_context((lowtri_options){0});
    assert_int_equal(sched_getaffinity(0, sizeof after, &after), 0);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);

    assert_true(CPU_EQUAL(&one, &after));
    assert_int_equal(lowtri_context_topology(whole)->usable.cpu_count, CPU_COUNT(&before));
    assert_int_equal(lowtri_context_threads(confined), 1);
    assert_int_equal(lowtri_context_topology(confined)->usable.cpus[0].number, cpu);
    const struct identity a = lowtri_identify(lowtri_context_topology(whole));
    const struct identity b = lowtri_identify(lowtri_context_topology(confined));
    for (int i = 0; i < IDENTITY_FACTS; i++)
        assert_string_equal(a.facts[i].value, b.facts[i].value);
    lowtri_context_destroy(whole);
    lowtri_context_destroy(confined);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ISOLATED_TEST(whole_cores_come_before_smt_siblings),
        ISOLATED_TEST(two_sockets_are_two_domains),
        ISOLATED_TEST(a_domain_is_the_smaller_of_l3_and_numa_node),
        ISOLATED_TEST(fast_cores_come_first_and_set_the_tiles),
        ISOLATED_TEST(default_tiles_shrink_with_a_cores_share_of_l2),
        ISOLATED_TEST(missing_or_absurd_caches_give_sane_tiles),
        ISOLATED_TEST(the_affinity_mask_limits_threads_but_not_the_identity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

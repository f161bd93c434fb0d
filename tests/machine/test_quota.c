#include <math.h>

#include "dispatch/os/cpu.h"
#include "tests/machine/support.h"

#define V2_MOUNT "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"

static void assert_quota(double expected) {
    const double found = lowtri_cpu_quota(".");
    if (found != expected) fail_msg("the quota is %g, not %g", found, expected);
}

TEST(no_files_mean_no_quota) {
    assert_quota(INFINITY);
    write_file("proc/self/mountinfo", V2_MOUNT);
    assert_quota(INFINITY);
}

TEST(v2_takes_the_least_of_a_group_and_its_parents) {
    write_file("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT);
    write_file("proc/self/cgroup", "0::/pods/web/app\n");
    write_file("sys/fs/cgroup/pods/web/app/cpu.max", "max 100000\n");
    write_file("sys/fs/cgroup/pods/other/cpu.max", "1000 100000\n");
    assert_quota(INFINITY);
    write_file("sys/fs/cgroup/pods/web/app/cpu.max", "800000 100000\n");
    assert_quota(8);
    write_file("sys/fs/cgroup/pods/cpu.max", "125000 50000\n");
    assert_quota(2.5);
    write_file("sys/fs/cgroup/cpu.max", "50000 100000\n");
    assert_quota(0.5);
}

TEST(v2_in_a_namespace_reads_the_top_of_the_mount) {
    write_file("proc/self/mountinfo", V2_MOUNT);
    write_file("proc/self/cgroup", "0::/\n");
    write_file("sys/fs/cgroup/cpu.max", "300000 100000\n");
    assert_quota(3);
}

TEST(v1_reads_only_the_cpu_controller) {
    write_file("proc/self/mountinfo",
               "31 24 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
               "32 24 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
               "33 24 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n");
    write_file("proc/self/cgroup", "3:cpuset:/wrong\n2:cpu,cpuacct:/jobs/a:b\n0::/\n");
    write_file("sys/fs/cgroup/cpuset/jobs/cpu.cfs_quota_us", "1000\n");
    write_file("sys/fs/cgroup/cpuset/jobs/cpu.cfs_period_us", "100000\n");
    write_file("sys/fs/cgroup/cpu,cpuacct/jobs/a:b/cpu.cfs_quota_us", "-1\n");
    write_file("sys/fs/cgroup/cpu,cpuacct/jobs/a:b/cpu.cfs_period_us", "100000\n");
    assert_quota(INFINITY);
    write_file("sys/fs/cgroup/cpu,cpuacct/jobs/cpu.cfs_quota_us", "400000\n");
    write_file("sys/fs/cgroup/cpu,cpuacct/jobs/cpu.cfs_period_us", "100000\n");
    assert_quota(4);
    write_file("sys/fs/cgroup/cpu,cpuacct/jobs/a:b/cpu.cfs_quota_us", "150000\n");
    assert_quota(1.5);
}

TEST(a_containers_mount_starts_at_its_own_group) {
    write_file("proc/self/mountinfo",
               "32 24 0:28 /box\\134x2d1 /my\\040groups ro - cgroup cgroup rw,cpu\n");
    write_file("my groups/cpu.cfs_quota_us", "200000\n");
    write_file("my groups/cpu.cfs_period_us", "100000\n");
    write_file("proc/self/cgroup", "2:cpu:/box\\x2d1/inner\n");
    assert_quota(2);
    write_file("proc/self/cgroup", "2:cpu:/box\\x2d12\n");
    assert_quota(INFINITY);
}

TEST(damaged_files_mean_no_quota) {
    write_file("proc/self/mountinfo", "\n - cgroup2\n1 2 - cgroup\n" V2_MOUNT);
    write_file("proc/self/cgroup", "\nnonsense\n0:\n0::/\n");
    static const char *const texts[] = {"", "\n", "100000", "100000 0", "0 100000", "lots"};
    for (int i = 0; i < COUNT(texts); i++) {
        write_file("sys/fs/cgroup/cpu.max", texts[i]);
        assert_quota(INFINITY);
    }
}

TEST(threads_never_exceed_the_quota) {
    static const struct {
        double quota;
        int threads;
    } cases[] = {{0.25, 1}, {1, 1}, {2.9, 2}, {8, 8}, {100, 16}, {INFINITY, 16}};
    for (int i = 0; i < COUNT(cases); i++) {
        const struct topology topology = {.usable.core_count = 16, .quota = cases[i].quota};
        assert_int_equal(lowtri_default_threads(&topology), cases[i].threads);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ISOLATED_TEST(no_files_mean_no_quota),
        ISOLATED_TEST(v2_takes_the_least_of_a_group_and_its_parents),
        ISOLATED_TEST(v2_in_a_namespace_reads_the_top_of_the_mount),
        ISOLATED_TEST(v1_reads_only_the_cpu_controller),
        ISOLATED_TEST(a_containers_mount_starts_at_its_own_group),
        ISOLATED_TEST(damaged_files_mean_no_quota),
        ISOLATED_TEST(threads_never_exceed_the_quota),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

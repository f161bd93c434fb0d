#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/machine/support.h"
#include "tune/candidates.h"
#include "tune/profile_writer.h"

#define PATH "profile.json"

static int fsync_error;

/* Some file systems report a full disk only here. Skipping the real one keeps the tests quick. */
// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets this name
__typeof__(fsync) __wrap_fsync;
int __wrap_fsync(int file) {
    (void)file;
    errno = fsync_error;
    return fsync_error ? -1 : 0;
}
// NOLINTEND(bugprone-reserved-identifier)

/* Entries with different numbers are of different classes. */
static struct profile_entry numbered_entry(const lowtri_context *context, int number) {
    return (struct profile_entry){
        .problem = example_problem(INT64_C(64) << number / 20, INT64_C(2) << number % 20),
        .tiling = {.kernels = lowtri_context_kernels(context),
                   .query_tile = 192,
                   .key_tile = 320,
                   .prefetch = true,
                   .threads = 2,
                   .placement = PLACEMENT_COMPACT},
        .cores = 5,
        .pool_threads = 3};
}

static lowtri_status record(const lowtri_context *context, int number, lowtri_error *error) {
    const struct profile_entry entry = numbered_entry(context, number);
    return lowtri_record_entry(context, PATH, &entry, error);
}

static int count_entries(void) {
    lowtri_context *context = make_context((lowtri_options){.profile = PATH});
    assert_string_equal(lowtri_context_profile(context)->reason.message, "");
    const int count = lowtri_context_profile(context)->entries.count;
    lowtri_context_destroy(context);
    return count;
}

TEST(an_entry_reads_back_as_it_was_written) {
    lowtri_context *context = make_context((lowtri_options){0});
    struct profile_entry entry = numbered_entry(context, 7);
    entry.problem =
        (struct problem){LOWTRI_F16, LOWTRI_FP8, true, 576, 512, 1, 128, 3, 9000, true, false, 0};
    entry.isa_is_fixed = true;
    assert_int_equal(lowtri_record_entry(context, "new/folders/p.json", &entry, NULL), LOWTRI_OK);
    lowtri_context_destroy(context);

    context = make_context((lowtri_options){.profile = "new/folders/p.json"});
    assert_int_equal(lowtri_context_profile(context)->entries.count, 1);
    const struct profile_entry *read = lowtri_context_profile(context)->entries.items;
    const struct problem *problem = &read->problem;
    assert_true(lowtri_is_same_tiling(&read->tiling, &entry.tiling));
    assert_true(read->cores == 5 && read->pool_threads == 3 && read->isa_is_fixed);
    assert_true(problem->query_type == LOWTRI_F16 && problem->key_type == LOWTRI_FP8);
    assert_true(problem->allows_bf16_dot && problem->width == 576 && problem->value_width == 512);
    assert_true(problem->allows_int16_dot && !problem->allows_int8_dot);
    assert_true(problem->kv_heads == 1 && problem->group == 128);
    assert_true(problem->queries == 3 && problem->keys == 9000);
    lowtri_context_destroy(context);
}

TEST(only_the_same_class_tuned_the_same_way_is_replaced) {
    const struct example_entry old[] = {
        {.queries = 64, .keys = 1000, .key_tile = 448, .cores = 3},
        {.queries = 64, .keys = 1024, .key_tile = 64, .cores = 4},
        {.queries = 64, .keys = 1024, .key_tile = 64, .cores = 3, .is_stale = true},
        {.queries = 64, .keys = 1024, .key_tile = 64, .cores = 3, .isa_is_fixed = true},
        {.queries = 64, .keys = 2048, .key_tile = 64, .cores = 3}};
    write_profile("real.json", old, COUNT(old));
    assert_int_equal(chmod("real.json", 0640), 0);
    assert_int_equal(symlink("real.json", PATH), 0);

    lowtri_context *context = make_context((lowtri_options){0});
    struct profile_entry entry = numbered_entry(context, 9);
    entry.cores = 3;
    assert_int_equal(lowtri_record_entry(context, PATH, &entry, NULL), LOWTRI_OK);
    lowtri_context_destroy(context);

    assert_int_equal(count_entries(), COUNT(old));
    const char *text = read_file("real.json");
    assert_contains(text, "\"key_tile\": 320");
    assert_null(strstr(text, "\"key_tile\": 448"));
    assert_contains(text, "\"note\": \"mine\"");
    struct stat file;
    assert_int_equal(stat("real.json", &file), 0);
    assert_int_equal(file.st_mode & 0777, 0640);
}

TEST(a_file_that_goes_bad_meanwhile_is_left_alone) {
    lowtri_context *context = make_context((lowtri_options){0});
    write_file(PATH, "{\"format_version\": 2}");
    lowtri_error error;
    assert_int_not_equal(record(context, 0, &error), LOWTRI_OK);
    assert_contains(error.message, "newer");
    assert_string_equal(read_file(PATH), "{\"format_version\": 2}");
    lowtri_context_destroy(context);
}

TEST(a_profile_never_outgrows_its_reader) {
    static struct example_entry old[2800];
    for (int i = 0; i < COUNT(old); i++) old[i].is_stale = true;
    write_profile(PATH, old, COUNT(old));
    lowtri_context *context = make_context((lowtri_options){0});
    lowtri_error error;
    assert_int_not_equal(record(context, 0, &error), LOWTRI_OK);
    assert_contains(error.message, "would pass 1 MiB");
    assert_int_equal(count_entries(), COUNT(old));
    lowtri_context_destroy(context);
}

TEST(a_full_disk_leaves_the_old_profile) {
    lowtri_context *context = make_context((lowtri_options){0});
    assert_int_equal(record(context, 0, NULL), LOWTRI_OK);
    lowtri_error error;
    fsync_error = ENOSPC;
    assert_int_not_equal(record(context, 1, &error), LOWTRI_OK);
    fsync_error = 0;
    assert_contains(error.message, "No space left");
    assert_int_equal(count_entries(), 1);

    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){300, 300});
        _exit(record(context, 1, NULL) == LOWTRI_OK);
    }
    assert_exits_cleanly(child);
    assert_int_equal(count_entries(), 1);
    assert_int_not_equal(access(PATH ".new", F_OK), 0);
    lowtri_context_destroy(context);
}

TEST(a_read_only_home_is_named_as_the_cause) {
    enum { NOBODY = 65534 }; /* root may write anywhere */
    lowtri_context *context = make_context((lowtri_options){0});
    assert_int_equal(mkdir("home", 0700) || chmod("home", 0555), 0);
    const pid_t child = fork();
    if (child == 0) {
        lowtri_error error = {""};
        if (chdir("home") != 0 || (geteuid() == 0 && setuid(NOBODY) != 0)) _exit(EXIT_FAILURE);
        lowtri_record_entry(context, ".cache/lowtri/p.json", NULL, &error);
        _exit(!strstr(error.message, "cannot make the folder .cache: Permission denied"));
    }
    assert_exits_cleanly(child);
    lowtri_context_destroy(context);
}

TEST(writers_at_once_lose_nothing) {
    lowtri_context *context = make_context((lowtri_options){0});
    pid_t children[3];
    for (int writer = 0; writer < COUNT(children); writer++) {
        children[writer] = fork();
        if (children[writer] != 0) continue;
        int failures = 0;
        for (int i = 0; i < 20; i++)
            failures += record(context, 20 * writer + i, NULL) != LOWTRI_OK;
        _exit(failures);
    }
    for (int writer = 0; writer < COUNT(children); writer++) assert_exits_cleanly(children[writer]);
    assert_int_equal(count_entries(), 20 * COUNT(children));
    lowtri_context_destroy(context);
}

TEST(a_writer_may_be_killed_at_any_moment) {
    lowtri_context *context = make_context((lowtri_options){0});
    for (int i = 0; i < 10; i++) assert_int_equal(record(context, i, NULL), LOWTRI_OK);
    for (int round = 0; round < 100; round++) {
        const pid_t child = fork();
        assert_true(child >= 0);
        if (child == 0) {
            for (int i = 0; record(context, i % 10, NULL) == LOWTRI_OK;) i++;
            _exit(EXIT_FAILURE);
        }
        usleep(300 + 31 * (unsigned)round);
        assert_int_equal(kill(child, SIGKILL), 0);
        int status = 0;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        assert_int_equal(count_entries(), 10);
    }
    assert_int_equal(record(context, 10, NULL), LOWTRI_OK);
    assert_int_equal(count_entries(), 11);
    lowtri_context_destroy(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ISOLATED_TEST(an_entry_reads_back_as_it_was_written),
        ISOLATED_TEST(only_the_same_class_tuned_the_same_way_is_replaced),
        ISOLATED_TEST(a_file_that_goes_bad_meanwhile_is_left_alone),
        ISOLATED_TEST(a_profile_never_outgrows_its_reader),
        ISOLATED_TEST(a_full_disk_leaves_the_old_profile),
        ISOLATED_TEST(a_read_only_home_is_named_as_the_cause),
        ISOLATED_TEST(writers_at_once_lose_nothing),
        ISOLATED_TEST(a_writer_may_be_killed_at_any_moment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

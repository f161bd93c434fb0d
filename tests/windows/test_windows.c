/* The pool, the profile's place and the writing of files, on Windows. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <windows.h>

#include <cmocka.h>

#include "dispatch/api/context.h"
#include "dispatch/os/clock.h"
#include "dispatch/os/thread.h"
#include "dispatch/os/writing.h"
#include "dispatch/record/calls_file.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define ISOLATED_TEST(name) cmocka_unit_test_setup(name, enter_scratch)

static int enter_scratch(void **state) {
    (void)state;
    static const char *const variables[] = {"LOWTRI_ISA", "LOWTRI_THREADS", "LOWTRI_PROFILE",
                                            "LOWTRI_RECORD"};
    for (size_t i = 0; i < ARRAYSIZE(variables); i++) SetEnvironmentVariableA(variables[i], NULL);
    wchar_t temporary[MAX_PATH], scratch[MAX_PATH];
    return !(GetTempPathW(MAX_PATH, temporary) && GetTempFileNameW(temporary, L"low", 0, scratch) &&
             DeleteFileW(scratch) && CreateDirectoryW(scratch, NULL) &&
             SetCurrentDirectoryW(scratch));
}

static lowtri_context *make_context(const char *profile) {
    const lowtri_options options = {.size = sizeof options, .profile = profile};
    lowtri_context *context = NULL;
    lowtri_error error;
    if (lowtri_context_create(&options, &context, &error)) fail_msg("%s", error.message);
    return context;
}

static void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part)) fail_msg("\"%s\" lacks \"%s\"", text, part);
}

struct meeting {
    int threads;
    atomic_int arrived;
    DWORD_PTR masks[2];
};

static void meet(void *work, int64_t index, int worker) {
    (void)index;
    struct meeting *meeting = work;
    GROUP_AFFINITY affinity = {0};
    GetThreadGroupAffinity(GetCurrentThread(), &affinity);
    meeting->masks[worker] = affinity.Mask;
    meeting->arrived++;
    while (meeting->arrived < meeting->threads) Sleep(1);
}

TEST(a_worker_is_pinned_and_wakes_from_sleep) {
    lowtri_context *context = make_context(NULL);
    if (lowtri_context_topology(context)->usable.cpu_count < 2) skip();
    for (int round = 0; round < 20; round++) {
        struct meeting meeting = {.threads = 2};
        lowtri_pool_run(lowtri_context_pool(context), 2, PLACEMENT_SPREAD,
                        &(struct task_list){meet, &meeting, 2, 1});
        assert_int_equal(meeting.masks[1] & ~meeting.masks[0], 0);
        assert_true(meeting.masks[1] != 0 && meeting.masks[1] != meeting.masks[0]);
        Sleep(round % 2 * 5);
    }
    lowtri_context_destroy(context);
}

TEST(the_clock_counts_nanoseconds) {
    const int64_t before = lowtri_nanoseconds();
    lowtri_sleep(0.05);
    assert_in_range(lowtri_nanoseconds() - before, 30000000, INT64_C(30000000000));
}

static void assert_profile(const char *option, const char *path, const char *status) {
    lowtri_context *context = make_context(option);
    lowtri_info info = {.size = sizeof info};
    assert_int_equal(lowtri_context_info(context, &info, NULL), LOWTRI_OK);
    assert_contains(info.profile_path, path);
    assert_string_equal(info.profile_status, status);
    lowtri_context_destroy(context);
}

TEST(the_profile_is_in_local_application_data_unless_named) {
    SetEnvironmentVariableW(L"LOCALAPPDATA", L"C:\\Users\\Zoë Ng");
    assert_profile(NULL, "C:\\Users\\Zoë Ng\\lowtri\\profile-", "missing");
    SetEnvironmentVariableW(L"LOWTRI_PROFILE", L"日本語.json");
    assert_profile(NULL, "日本語.json", "missing");
    assert_profile(".", ".", "rejected");
    assert_profile("NUL", "NUL", "rejected");
    assert_profile("not UTF-8 \xe9", "not UTF-8", "rejected");
}

static void write_text(const char *path, const char *text) {
    struct draft draft;
    assert_int_equal(lowtri_make_parents(path, NULL), LOWTRI_OK);
    assert_int_equal(lowtri_write_draft(path, text, DRAFT_OF_PROCESS, &draft, NULL), LOWTRI_OK);
    assert_int_equal(lowtri_publish_draft(&draft, NULL), LOWTRI_OK);
}

TEST(a_file_is_replaced_whole_under_its_own_name) {
    const char *path = "déjà vu/第二\\naïve file.json";
    write_text(path, "an old and longer text");
    write_text(path, "new\n");
    char text[32] = "";
    FILE *file = _wfopen(L"déjà vu\\第二\\naïve file.json", L"rb");
    assert_non_null(file);
    assert_int_equal(fread(text, 1, sizeof text, file), 4);
    assert_string_equal(text, "new\n");

    /* The reader never lets go. */
    struct draft draft;
    lowtri_error error;
    assert_int_equal(lowtri_write_draft(path, "lost", DRAFT_UNDER_LOCK, &draft, NULL), LOWTRI_OK);
    assert_int_not_equal(lowtri_publish_draft(&draft, &error), LOWTRI_OK);
    assert_contains(error.message, "cannot replace déjà vu");
    assert_int_equal(lowtri_file_kind(draft.path), FILE_MISSING);
    assert_int_equal(fclose(file), 0);

    assert_int_not_equal(lowtri_make_parents("déjà vu/第二/naïve file.json/x", &error), LOWTRI_OK);
    assert_contains(error.message, "cannot make the folder");
}

static void *add_calls(void *failures) {
    struct call_summary *summary = calloc(1, sizeof *summary);
    for (int i = 0; i < 20; i++) {
        summary->call_count = 1;
        *(atomic_int *)failures += lowtri_add_to_calls_file("calls.json", summary, NULL) != 0;
    }
    free(summary);
    return NULL;
}

TEST(writers_at_once_lose_nothing) {
    atomic_int failures = 0;
    lowtri_thread threads[3];
    for (int i = 0; i < 3; i++) assert_true(lowtri_start_thread(&threads[i], add_calls, &failures));
    for (int i = 0; i < 3; i++) lowtri_join_thread(threads[i]);
    static struct call_summary summary;
    assert_int_equal(lowtri_read_calls("calls.json", &summary, NULL), LOWTRI_OK);
    assert_true(failures == 0 && summary.call_count == 60);
}

TEST(calls_are_recorded) {
    SetEnvironmentVariableW(L"LOWTRI_RECORD", L"appels été.json");
    lowtri_context *context = make_context(NULL);
    float input = 1, output = 0;
    const lowtri_attention call = {.size = sizeof call,
                                   .batch = 1,
                                   .heads = 1,
                                   .queries = 1,
                                   .keys = 1,
                                   .width = 1,
                                   .q.data = &input,
                                   .k.data = &input,
                                   .v.data = &input,
                                   .out.data = &output};
    assert_int_equal(lowtri_attend(context, &call, NULL), LOWTRI_OK);
    lowtri_context_destroy(context);
    static struct call_summary summary;
    assert_int_equal(lowtri_read_calls("appels été.json", &summary, NULL), LOWTRI_OK);
    assert_int_equal(summary.call_count, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ISOLATED_TEST(a_worker_is_pinned_and_wakes_from_sleep),
        ISOLATED_TEST(the_clock_counts_nanoseconds),
        ISOLATED_TEST(the_profile_is_in_local_application_data_unless_named),
        ISOLATED_TEST(a_file_is_replaced_whole_under_its_own_name),
        ISOLATED_TEST(writers_at_once_lose_nothing),
        ISOLATED_TEST(calls_are_recorded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

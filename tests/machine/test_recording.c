/* LOWTRI_RECORD: what a program's calls leave in the file. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dispatch/record/calls_file.h"
#include "tests/machine/support.h"

enum { MOST_KEYS = 512, WIDTH = 8 };

static lowtri_attention example_call(int64_t queries, int64_t keys) {
    static float inputs[4 * MOST_KEYS * WIDTH], out[4 * MOST_KEYS * WIDTH];
    return (lowtri_attention){.size = sizeof(lowtri_attention),
                              .batch = 1,
                              .heads = 4,
                              .kv_heads = 2,
                              .queries = queries,
                              .keys = keys,
                              .width = WIDTH,
                              .q.data = inputs,
                              .k.data = inputs,
                              .v.data = inputs + 1,
                              .out.data = out,
                              .causal = true};
}

static lowtri_context *recording_context(void) {
    setenv("LOWTRI_RECORD", "calls.json", 1);
    return make_context((lowtri_options){.threads = 2});
}

static void attend(lowtri_context *context, lowtri_attention call) {
    assert_int_equal(lowtri_attend(context, &call, NULL), LOWTRI_OK);
}

static const struct call_summary *saved(void) {
    static struct call_summary summary;
    lowtri_error error;
    if (lowtri_read_calls("calls.json", &summary, &error)) fail_msg("%s", error.message);
    return &summary;
}

TEST(calls_of_a_kind_and_about_one_length_are_counted_together) {
    lowtri_context *context = recording_context();
    for (int64_t keys = 200; keys < 300; keys++) attend(context, example_call(1, keys));
    lowtri_context_destroy(context);
    const struct call_summary *summary = saved();
    assert_true(summary->call_count == 100 && summary->count == 1);
    const struct call_tally *tally = summary->tallies;
    assert_true(tally->sequences == 100 && tally->pairs == 24950 && tally->keys == 299);
    assert_true(tally->kind.heads == 4 && tally->kind.kv_heads == 2 && tally->kind.width == WIDTH);
    assert_true(tally->kind.traits == 1 << CALL_CAUSAL && tally->kind.threads == 2);
    assert_true(tally->nanoseconds > 0 && tally->tuned_nanoseconds == 0);
}

TEST(a_causal_mask_that_is_spelled_out_is_known_as_one) {
    bool visible[16][16];
    for (int i = 0; i < 16 * 16; i++) visible[i / 16][i % 16] = i % 16 <= i / 16;
    lowtri_attention call = example_call(16, 16);
    call.causal = false;
    call.visible = (lowtri_tensor){visible, LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, 16, 1};
    call.k.layout = call.v.layout = LOWTRI_TOKEN_MAJOR;
    lowtri_context *context = recording_context();
    attend(context, call);
    lowtri_context_destroy(context);
    const struct call_kind *kind = &saved()->tallies[0].kind;
    assert_true(kind->traits == 1 << CALL_CAUSAL && kind->mask_type == LOWTRI_BOOL);
    assert_true(kind->query_layout == LOWTRI_HEAD_MAJOR &&
                kind->cache_layout == LOWTRI_TOKEN_MAJOR);
}

TEST(a_window_to_both_sides_is_kept_as_a_causal_one_of_as_many_keys) {
    lowtri_attention call = example_call(100, 100);
    call.causal = false;
    call.has_window_left = call.has_window_right = true;
    call.window_left = 4, call.window_right = 6;
    lowtri_context *context = recording_context();
    attend(context, call);
    lowtri_context_destroy(context);
    const struct call_kind *kind = &saved()->tallies[0].kind;
    assert_true(kind->traits == 1 << CALL_CAUSAL && kind->window == 11);
}

TEST(a_link_to_a_deleted_file_stays_a_link) {
    assert_int_equal(mkdir("links", 0700), 0);
    assert_int_equal(symlink("../calls.json", "links/calls.json"), 0);
    setenv("LOWTRI_RECORD", "links/calls.json", 1);
    lowtri_context *context = make_context((lowtri_options){0});
    attend(context, example_call(1, 64));
    lowtri_context_destroy(context);
    assert_int_equal(saved()->call_count, 1);
}

static void run_in_turn(void *host, int64_t count, lowtri_body *body, void *work) {
    (void)host;
    for (int64_t i = 0; i < count; i++) body(work, i);
}

TEST(calls_on_a_hosts_threads_are_recorded) {
    lowtri_context *context = recording_context();
    const lowtri_attention call = example_call(100, 100);
    const lowtri_runner runner = {sizeof runner, run_in_turn, NULL, 3};
    assert_int_equal(lowtri_attend_on(context, &call, &runner, NULL), LOWTRI_OK);

    size_t bytes = 0;
    lowtri_plan *plan = NULL;
    assert_int_equal(lowtri_plan_size(context, &call, 3, &bytes, NULL), LOWTRI_OK);
    void *memory = malloc(bytes);
    assert_int_equal(lowtri_plan_init(context, &call, 3, memory, bytes, &plan, NULL), LOWTRI_OK);
    for (int run = 0; run < 2; run++)
        for (int64_t phase = 0; phase < lowtri_plan_phases(plan); phase++)
            for (int64_t task = 0; task < lowtri_plan_tasks(plan, phase); task++)
                lowtri_plan_run(plan, phase, task, task % 3);
    free(memory);
    lowtri_context_destroy(context);
    assert_true(saved()->call_count == 3 && saved()->count == 1);
    const struct call_kind *kind = &saved()->tallies[0].kind;
    assert_true(has_call_trait(kind, CALL_HOST_THREADS) && kind->threads == 3);
}

TEST(processes_add_to_one_file_and_a_child_does_not_repeat_its_parent) {
#ifdef __has_feature
#if __has_feature(address_sanitizer)
    skip(); /* unlike libc's, ASan's allocator stays locked if the saver is in it at a fork */
#endif
#endif
    lowtri_context *context = recording_context();
    attend(context, example_call(1, 64));
    pid_t children[4];
    for (int i = 0; i < COUNT(children); i++) {
        if ((children[i] = fork()) != 0) continue;
        for (int call = 0; call < 10; call++) attend(context, example_call(1, 64));
        lowtri_context_destroy(context);
        _exit(0);
    }
    for (int i = 0; i < COUNT(children); i++) assert_exits_cleanly(children[i]);
    lowtri_context_destroy(context);
    assert_int_equal(saved()->call_count, 41);
}

TEST(a_killed_server_leaves_a_valid_file) {
    lowtri_context *context = recording_context();
    const pid_t server = fork();
    if (server == 0)
        for (;;) attend(context, example_call(1, 64));
    for (int waits = 0; waits < 6000 && !saved()->call_count; waits++) usleep(10000);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    assert_true(saved()->call_count > 0);
    lowtri_context_destroy(context);
}

TEST(the_file_is_bounded_and_keeps_the_costliest) {
    static struct call_summary summary;
    struct call_tally tally = {.kind = {.heads = 1,
                                        .kv_heads = 1,
                                        .width = 1,
                                        .value_width = 1,
                                        .query_layout = LOWTRI_HEAD_MAJOR,
                                        .cache_layout = LOWTRI_HEAD_MAJOR,
                                        .threads = 1,
                                        .traits = (1 << CALL_TRAIT_COUNT) - 1},
                               .batch = 1,
                               .queries = 1,
                               .keys = 1,
                               .sequences = 1,
                               .pairs = 1};
    for (int i = 1; i <= 1000; i++) {
        tally.nanoseconds = tally.kind.window = i;
        lowtri_add_tally(&summary, &tally);
    }
    assert_int_equal(lowtri_add_to_calls_file("calls.json", &summary, NULL), LOWTRI_OK);
    const int dropped = 1000 - MAX_TALLIES;
    assert_true(saved()->count == MAX_TALLIES && saved()->tallies[0].kind.window == 1000);
    assert_int_equal(saved()->unlisted_nanoseconds, dropped * (dropped + 1) / 2);
}

TEST(another_file_is_never_overwritten) {
    const char *const cases[][2] = {{"{\"hidden_size\": 64}", "LOWTRI_RECORD did not write it"},
                                    {"{\"format_version\": 2, \"calls\": []}", "newer lowtri"},
                                    {"notes", "line 1"}};
    setenv("LOWTRI_RECORD", "calls.json", 1);
    for (int i = 0; i < COUNT(cases); i++) {
        write_file("calls.json", cases[i][0]);
        lowtri_context *context = NULL;
        lowtri_error error;
        assert_int_not_equal(lowtri_context_create(NULL, &context, &error), LOWTRI_OK);
        assert_contains(error.message, cases[i][1]);
        assert_string_equal(read_file("calls.json"), cases[i][0]);
    }
}

TEST(a_failed_save_is_told_and_loses_nothing) {
    lowtri_context *context = recording_context();
    write_file("calls.json", "notes");
    attend(context, example_call(1, 8));
    lowtri_error error;
    assert_int_not_equal(lowtri_save_recording(context, &error), LOWTRI_OK);
    assert_contains(error.message, "calls.json");
    assert_contains(error.message, "line 1");
    assert_int_equal(remove("calls.json"), 0);
    assert_int_equal(lowtri_save_recording(context, &error), LOWTRI_OK);
    assert_int_equal(saved()->call_count, 1);
    lowtri_context_destroy(context);
}

TEST(nothing_is_recorded_unless_asked) {
    setenv("LOWTRI_RECORD", "", 1);
    lowtri_context *context = make_context((lowtri_options){0});
    assert_null(lowtri_context_recorder(context));
    assert_int_equal(lowtri_save_recording(context, NULL), LOWTRI_OK);
    lowtri_context_destroy(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ISOLATED_TEST(calls_of_a_kind_and_about_one_length_are_counted_together),
        ISOLATED_TEST(a_causal_mask_that_is_spelled_out_is_known_as_one),
        ISOLATED_TEST(a_window_to_both_sides_is_kept_as_a_causal_one_of_as_many_keys),
        ISOLATED_TEST(a_link_to_a_deleted_file_stays_a_link),
        ISOLATED_TEST(calls_on_a_hosts_threads_are_recorded),
        ISOLATED_TEST(processes_add_to_one_file_and_a_child_does_not_repeat_its_parent),
        ISOLATED_TEST(a_killed_server_leaves_a_valid_file),
        ISOLATED_TEST(the_file_is_bounded_and_keeps_the_costliest),
        ISOLATED_TEST(another_file_is_never_overwritten),
        ISOLATED_TEST(a_failed_save_is_told_and_loses_nothing),
        ISOLATED_TEST(nothing_is_recorded_unless_asked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

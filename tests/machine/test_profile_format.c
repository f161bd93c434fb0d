/* Everything here starts from profile-v1.json, which is never edited: users have such files. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/machine/parse_profile.h"
#include "tests/machine/support.h"

#define STRING(number) #number
#define REVISION(number) "\"kernel_revision\": " STRING(number)

static char text[2 * MAX_PROFILE_BYTES];

static void replace(const char *old, const char *new) {
    char *at = strstr(text, old);
    if (!at) {
        fail_msg("the profile lacks %s", old);
        return;
    }
    memmove(at + strlen(new), at + strlen(old), strlen(at + strlen(old)) + 1);
    for (; *new; new ++) *at++ = *new;
}

/* The stored profile, as if tuned for today's kernels. */
static void start_afresh(void) {
    (void)snprintf(text, sizeof text, "%s", read_file(STORED_PROFILE));
    replace(REVISION(1), REVISION(LOWTRI_KERNEL_REVISION));
}

static struct profile_entry only_entry(const char *json) {
    struct profile_entries entries;
    lowtri_error error;
    if (parse_profile(json, strlen(json), &entries, &error) != LOWTRI_OK)
        fail_msg("%s", error.message);
    assert_int_equal(entries.count, 1);
    if (!entries.items)
        abort(); /* the analyser does not know that cmocka's failures never return */
    const struct profile_entry entry = entries.items[0];
    free(entries.items);
    return entry;
}

static void assert_rejected(size_t length, const char *reason) {
    struct profile_entries entries;
    lowtri_error error = {""};
    const lowtri_status status = parse_profile(text, length, &entries, &error);
    assert_contains(error.message, reason);
    assert_int_equal(status, LOWTRI_INVALID_ARGUMENT);
    assert_null(entries.items);
}

TEST(a_version_1_profile_loads) {
    const struct profile_entry entry = only_entry(read_file(STORED_PROFILE));
    assert_false(entry.is_stale);
    const struct problem *problem = &entry.problem;
    const struct tiling *tiling = &entry.tiling;
    assert_true(entry.cores == 8 && entry.pool_threads == 6 && !entry.isa_is_fixed);
    assert_true(problem->query_type == LOWTRI_BF16 && problem->key_type == LOWTRI_Q8_0);
    assert_true(problem->allows_bf16_dot && problem->width == 192 && problem->value_width == 128);
    assert_true(problem->allows_int16_dot && problem->allows_int8_dot); /* it was tuned as `fast` */
    assert_true(problem->kv_heads == 2 && problem->group == 7);
    assert_true(problem->queries == 256 && problem->keys == 8192);
    assert_string_equal(tiling->kernels->name, "portable");
    assert_true(tiling->query_tile == 384 && tiling->key_tile == 256 && tiling->prefetch);
    assert_true(tiling->threads == 3 && tiling->placement == PLACEMENT_COMPACT);
}

static void assert_file_is(const char *expected) {
    char path[MAX_PATH_BYTES];
    assert_true(lowtri_profile_path_in("folder", &example_machine, path));
    assert_string_equal(path, expected);
}

TEST(its_file_name_never_changes) {
    assert_file_is("folder/profile-2a2734bc1dc8d35f.json");
    /* What lowtri 0.1.0 wrote when its best tier was portable, and when it was avx512. */
    write_file("folder/profile-e4f1e9fe6ce8db00.json", "{}");
    assert_file_is("folder/profile-e4f1e9fe6ce8db00.json");
    write_file("folder/profile-90c7170028f25834.json", "{}");
    assert_file_is("folder/profile-90c7170028f25834.json");
    write_file("folder/profile-2a2734bc1dc8d35f.json", "{}");
    assert_file_is("folder/profile-2a2734bc1dc8d35f.json");
}

TEST(the_best_tier_is_no_part_of_a_machine) {
    start_afresh();
    replace("\"portable\"\n", "\"a later tier\"\n");
    assert_int_equal(only_entry(text).cores, 8);
}

TEST(another_revisions_entry_is_passed_over) {
    start_afresh();
    replace(REVISION(LOWTRI_KERNEL_REVISION), REVISION(9999));
    replace("384", "\"of some other meaning\"");
    assert_true(only_entry(text).is_stale);
}

TEST(an_older_tuning_of_the_stream_is_passed_over) {
    static const char *const edits[][2] = {
        {"\"queries\": 256,\n      \"keys\"", "\"queries\": 1, \"group\": 1, \"keys\""},
        {"\"prefetch\"",
         "\"algorithm\": \"prefill\", \"least_rows\": 1, \"most_rows\": 9, \"prefetch\""}};
    for (size_t i = 0; i < sizeof edits / sizeof *edits; i++) {
        start_afresh();
        replace(edits[i][0], edits[i][1]);
        assert_false(only_entry(text).is_stale);
        replace(REVISION(LOWTRI_KERNEL_REVISION), REVISION(1));
        assert_true(only_entry(text).is_stale);
    }
}

TEST(variants_are_stored_by_their_values) {
    start_afresh();
    replace("\"prefetch\"", "\"prefetch_level\": 1, \"slice_kib\": 5, \"prefetch\"");
    struct profile_entry entry = only_entry(text);
    assert_int_equal(value_of(entry.tiling.variants, VARIANT_PREFETCH_LEVEL), 1);
    assert_int_equal(value_of(entry.tiling.variants, VARIANT_SLICE_KIB), 5);
    assert_int_equal(entry.tiling.variants.picks[VARIANT_PREFETCH_KIB], 0);

    entry.problem.queries = entry.problem.group = 1;
    json_object *encoded = lowtri_encode_entry(&entry);
    for (enum variant i = 0; i < VARIANT_COUNT; i++)
        assert_int_equal(
            json_object_get_int(json_object_object_get(encoded, variant_table[i].name)),
            value_of(entry.tiling.variants, i));
    json_object_put(encoded);
}

TEST(notes_and_windows_line_ends_do_no_harm) {
    start_afresh();
    replace("\"prefetch\"", "\"note\": \"caf\xc3\xa9\",\r\n\t\"prefetch\"");
    replace("]\n}\n", "]\r\n}\r\n\r\n");
    assert_int_equal(only_entry(text).tiling.key_tile, 256);
}

TEST(each_fault_is_named) {
    static const char *const edits[][3] = {
        {"\"format_version\": 1", "\"format_version\": 2", "newer lowtri: format_version is 2"},
        {"\"format_version\": 1", "\"format_version\": 0", "format_version is 0"},
        {"format_version", "version", "format_version is missing"},
        {"\"machine\": {", "\"machine\": 3, \"x\": {", "machine is 3; expected an object"},
        {"Example CPU", "Other", "another machine: cpu is \"Other\"; expected \"Example CPU\""},
        {"Example CPU", "\\u001b[2J", "cpu is \"\\u001b[2J\""},
        {"Example 1 2", "Example 1 3", "another machine: model is"},
        {"L2 1024", "L2 512", "another machine: caches is"},
        {"\"core_kinds\": \"1\"", "\"core_kinds\": \"2\"", "another machine: core_kinds is"},
        {"\"entries\": [", "\"entries\": null, \"x\": [", "entries is null; expected a list"},
        {"\"entries\": [", "\"entries\": [7,", "entries[0].kernel_revision is missing"},
        {"    }\n  ]", "}, null]", "entries[1].kernel_revision is missing"},
#ifdef __x86_64__
        {"\"portable\",", "\"neon\",", "entries[0].isa is \"neon\"; expected"},
#else
        {"\"portable\",", "\"avx2\",", "entries[0].isa is \"avx2\"; expected"},
#endif
        {"384", "100", "entries[0].query_tile is 100; expected a multiple of 64 from 64 to 1024"},
        {"384", "0", "query_tile is 0"},
        {"384", "1088", "query_tile is 1088"},
        {"384", "4294967680", "query_tile is 4294967680"},
        {"384", "99999999999999999999999", "query_tile is"},
        {"384", "384.5", "query_tile is 384.5"},
        {"384", "NaN", "query_tile is NaN"},
        {"384", "\"384\"", "query_tile is \"384\""},
        {"\"key_tile\": 256", "\"key_tile\": 576", "key_tile is 576"},
        {"\"prefetch\": 16", "\"prefetch\": -1", "prefetch is -1"},
        {"\"prefetch\": 16", "\"prefetch\": 257", "prefetch is 257"},
        {"\"prefetch\"", "\"prefetch_level\": 3, \"prefetch\"",
         "prefetch_level is 3; expected one of 2, 1"},
        {"\"threads\": 3", "\"threads\": 7", "threads is 7; expected a whole number from 0 to 6"},
        {"\"cores\": 8", "\"cores\": 4097", "cores is 4097"},
        {"\"group\": 7", "\"group\": 0", "group is 0"},
        {"\"width\": 192", "\"width\": 1025", "width is 1025"},
        {"8192", "2147483648", "keys is 2147483648"},
        {"\"bf16\"", "\"q8_0\"", "query_type is \"q8_0\"; expected \"f32\", \"f16\" or \"bf16\""},
        {"true", "1", "allows_bf16_dot is 1; expected true or false"},
        {"compact", "compact\\u0000", "placement is"},
        {"\"cores\": 8,", "\"cores\": 8;", "bad JSON at line 13, column 17"},
        {"]\n}\n", "]\n}\n{}", "text follows"},
        {"{", "\xff\xfe{", "byte-order mark"},
    };
    for (int i = 0; i < COUNT(edits); i++) {
        start_afresh();
        replace(edits[i][0], edits[i][1]);
        assert_rejected(strlen(text), edits[i][2]);
    }
}

TEST(every_truncation_is_rejected) {
    start_afresh();
    assert_rejected(0, "empty");
    for (size_t length = 1; length < strlen(text) - 1; length++)
        assert_rejected(length, "bad JSON at line");
}

TEST(one_mebibyte_is_the_limit) {
    start_afresh();
    const size_t length = strlen(text);
    memset(text + length, ' ', sizeof text - length);
    assert_rejected(MAX_PROFILE_BYTES + 1, "larger than 1 MiB");
    text[MAX_PROFILE_BYTES] = '\0';
    assert_int_equal(only_entry(text).cores, 8);
    memset(text, '[', MAX_PROFILE_BYTES);
    assert_rejected(MAX_PROFILE_BYTES, "too deep");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_version_1_profile_loads),
        ISOLATED_TEST(its_file_name_never_changes),
        cmocka_unit_test(the_best_tier_is_no_part_of_a_machine),
        cmocka_unit_test(another_revisions_entry_is_passed_over),
        cmocka_unit_test(an_older_tuning_of_the_stream_is_passed_over),
        cmocka_unit_test(variants_are_stored_by_their_values),
        cmocka_unit_test(notes_and_windows_line_ends_do_no_harm),
        cmocka_unit_test(each_fault_is_named),
        cmocka_unit_test(every_truncation_is_rejected),
        cmocka_unit_test(one_mebibyte_is_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "tests/machine/support.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char scratch[MAX_PATH_BYTES];

int enter_scratch(void **state) {
    (void)state;
    static const char *const variables[] = {"LOWTRI_ISA",     "LOWTRI_THREADS",  "LOWTRI_PROFILE",
                                            "XDG_CACHE_HOME", "HWLOC_SYNTHETIC", "HWLOC_XMLFILE",
                                            "LOWTRI_RECORD"};
    for (int i = 0; i < COUNT(variables); i++) unsetenv(variables[i]);
    (void)snprintf(scratch, sizeof scratch, "%s/lowtri-test-XXXXXX", P_tmpdir);
    return mkdtemp(scratch) && chdir(scratch) == 0 ? setenv("HOME", scratch, 1) : -1;
}

static int remove_one(const char *path, const struct stat *file, int kind, struct FTW *place) {
    (void)file, (void)kind, (void)place;
    return remove(path);
}

int leave_scratch(void **state) {
    (void)state;
    return chdir("/") == 0 ? nftw(scratch, remove_one, 16, FTW_DEPTH | FTW_PHYS) : -1;
}

void write_file(const char *path, const char *text) {
    char folder[MAX_PATH_BYTES];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0777);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

const char *read_file(const char *path) {
    static char text[MAX_PROFILE_BYTES + 1];
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    assert_int_equal(fclose(file), 0);
    return text;
}

void pretend_machine(const char *description) {
    assert_int_equal(setenv("HWLOC_SYNTHETIC", description, 1), 0);
}

lowtri_context *make_context(lowtri_options options) {
    options.size = sizeof options;
    /* By default, not even the system's profile. */
    if (!options.profile) options.profile = "profile.json";
    lowtri_context *context = NULL;
    lowtri_error error;
    if (lowtri_context_create(&options, &context, &error) != LOWTRI_OK)
        fail_msg("%s", error.message);
    return context;
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part)) fail_msg("\"%s\" lacks \"%s\"", text, part);
}

void assert_exits_cleanly(pid_t child) {
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

struct problem example_problem(int64_t queries, int64_t keys) {
    return (struct problem){.width = 128,
                            .value_width = 128,
                            .kv_heads = 8,
                            .group = 4,
                            .queries = queries,
                            .keys = keys};
}

void write_profile(const char *path, const struct example_entry *entries, int count) {
    lowtri_context *context = make_context((lowtri_options){0});
    const struct identity identity = lowtri_identify(lowtri_context_topology(context));
    const int own_cores = lowtri_context_threads(context);
    lowtri_context_destroy(context);

    write_file(path, "{\"format_version\": 1, \"note\": \"mine\", \"machine\": {");
    FILE *file = fopen(path, "a");
    assert_non_null(file);
    for (int i = 0; i < IDENTITY_FACTS; i++)
        (void)fprintf(file, "%s\"%s\": \"%s\"", i ? ", " : "", identity.facts[i].name,
                      identity.facts[i].value);
    (void)fputs(", \"isa\": \"portable\"}, \"entries\": [", file);
    for (int i = 0; i < count; i++) {
        const struct example_entry *entry = &entries[i];
        const int cores = entry->cores ? entry->cores : own_cores;
        (void)fprintf(file,
                      "%s{\"kernel_revision\": %d, \"cores\": %d, \"pool_threads\": %d, "
                      "\"isa_is_fixed\": %s, \"query_type\": \"f32\", \"key_type\": \"f32\", "
                      "\"allows_bf16_dot\": false, \"width\": 128, \"value_width\": 128, "
                      "\"kv_heads\": 8, \"group\": 4, \"queries\": %d, \"keys\": %d, "
                      "\"isa\": \"portable\", \"query_tile\": 64, \"key_tile\": %d, "
                      "\"prefetch\": 0, \"threads\": %d, \"placement\": \"compact\"%s}",
                      i ? ",\n" : "", LOWTRI_KERNEL_REVISION + entry->is_stale, cores, cores,
                      entry->isa_is_fixed ? "true" : "false", entry->queries, entry->keys,
                      entry->key_tile, entry->threads,
                      entry->more_fields ? entry->more_fields : "");
    }
    (void)fputs("]}\n", file);
    assert_int_equal(fclose(file), 0);
}

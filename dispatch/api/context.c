#include "dispatch/api/context.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/api/workspace.h"
#include "dispatch/error.h"
#include "dispatch/machine/tiers.h"
#include "dispatch/os/cpu.h"
#include "dispatch/os/environment.h"
#include "dispatch/os/thread.h"
#include "dispatch/profile/names.h"
#include "dispatch/record/recorder.h"
#include "dispatch/validate/descriptor.h"

struct lowtri_context {
    struct topology topology;
    const char *usable_isas[TIER_COUNT + 1];
    struct profile profile;
    struct chooser chooser;
    lowtri_precision precision;
    bool may_widen; /* nobody set its threads, and its maker's mask was narrower than the machine */
    _Atomic uint64_t latest_mask; /* a caller's hash, with the threads for it in the low bits */
    struct recorder *recorder;
    struct pool *pool;
    struct workspaces workspaces;
};

/* An empty string counts as unset, in an option or a variable. */
static const char *setting(const char *option, const char *variable) {
    return option && *option ? option : lowtri_environment(variable);
}

static lowtri_status choose_kernels(lowtri_context *context, const char *option,
                                    lowtri_error *error) {
    struct profile_user *settings = &context->chooser.index.user;
    const struct kernel_set *usable[TIER_COUNT];
    const int count = lowtri_usable_kernels(usable);
    for (int i = 0; i < count; i++) context->usable_isas[i] = usable[i]->name;
    settings->kernels = usable[0];
    context->chooser.features = lowtri_cpu_features();

    const char *name = setting(option, "LOWTRI_ISA");
    settings->isa_is_fixed = name != NULL;
    if (name)
        TRY(lowtri_find_kernels(name, name == option ? "options.isa" : "LOWTRI_ISA",
                                &settings->kernels, error));

    settings->bf16_kernels =
        name ? settings->kernels : lowtri_bf16_kernels(usable, count, context->topology.is_intel);
    return LOWTRI_OK;
}

static lowtri_status choose_threads(lowtri_context *context, int64_t option, lowtri_error *error) {
    if (option < 0 || option > LOWTRI_MAX_THREADS)
        return REFUSE(error,
                      "options.threads is %" PRId64 "; expected 1 to %d, or 0 for the default",
                      option, LOWTRI_MAX_THREADS);
    int64_t threads = option;
    const char *text = setting(NULL, "LOWTRI_THREADS");
    if (!threads && text) {
        char *rest = NULL;
        threads = strtoll(text, &rest, 10);
        if (rest[strspn(rest, " \t\r\n")] || threads < 1 || threads > LOWTRI_MAX_THREADS)
            return REFUSE(error,
                          "LOWTRI_THREADS is \"%.64s\"; expected a whole number from 1 to %d", text,
                          LOWTRI_MAX_THREADS);
    }
    struct profile_user *settings = &context->chooser.index.user;
    settings->cores = lowtri_default_threads(&context->topology);
    context->may_widen =
        !threads && context->topology.usable.cpu_count < context->topology.machine_cpu_count;
    settings->threads = threads ? (int)threads : settings->cores;
    return LOWTRI_OK;
}

static lowtri_status choose_precision(lowtri_context *context, const char *option,
                                      lowtri_error *error) {
    const char *name = setting(option, "LOWTRI_PRECISION");
    if (!name) return LOWTRI_OK;
    for (int i = 0; i < PRECISION_COUNT; i++) {
        if (strcmp(name, lowtri_precision_names[i]) != 0) continue;
        context->precision = (lowtri_precision)i;
        return LOWTRI_OK;
    }
    return REFUSE(error, "%s is \"%.64s\"; expected %s",
                  name == option ? "options.precision" : "LOWTRI_PRECISION", name,
                  lowtri_list_names(lowtri_precision_names, PRECISION_COUNT, "\"").text);
}

static lowtri_status load_profile(lowtri_context *context, const char *option,
                                  lowtri_error *error) {
    const struct identity identity = lowtri_identify(&context->topology);
    const char *path = setting(option, "LOWTRI_PROFILE");
    if (!path) {
        char system_folder[MAX_PATH_BYTES];
        lowtri_system_folder(system_folder);
        lowtri_locate_profile(&identity, system_folder, context->profile.path);
    } else if (snprintf(context->profile.path, MAX_PATH_BYTES, "%s", path) >= MAX_PATH_BYTES) {
        return REFUSE(error, "%s is longer than %d bytes",
                      path == option ? "options.profile" : "LOWTRI_PROFILE", MAX_PATH_BYTES - 1);
    }
    TRY(lowtri_load_profile(&context->profile, &identity, NULL, error));
    return lowtri_index_entries(&context->chooser.index, &context->profile.entries, error);
}

static lowtri_status start_recording(lowtri_context *context, lowtri_error *error) {
    const char *path = setting(NULL, "LOWTRI_RECORD");
    if (!path) return LOWTRI_OK;
    lowtri_error cause;
    const lowtri_status status = lowtri_open_recorder(path, &context->recorder, &cause);
    if (status == LOWTRI_OK) return status;
    return lowtri_fail(error, status, "LOWTRI_RECORD is \"%.64s\": %s", path, cause.message);
}

static lowtri_status set_up(lowtri_context *context, const lowtri_options *options,
                            lowtri_error *error) {
    TRY(lowtri_topology_detect(&context->topology, error));
    context->chooser.topology = &context->topology;
    TRY(choose_kernels(context, options->isa, error));
    TRY(choose_threads(context, options->threads, error));
    TRY(choose_precision(context, options->precision, error));
    TRY(load_profile(context, options->profile, error));
    TRY(start_recording(context, error));
    context->pool = lowtri_pool_create(&context->topology, lowtri_context_threads(context));
    if (!context->pool || !lowtri_prepare_workspaces(&context->workspaces))
        return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for the pool");
    lowtri_stay_loaded();
    return LOWTRI_OK;
}

lowtri_status lowtri_context_create(const lowtri_options *options, lowtri_context **context,
                                    lowtri_error *error) {
    if (!context) return REFUSE(error, "context is NULL");
    lowtri_options chosen = {0};
    if (options) TRY(lowtri_read_descriptor(&chosen, sizeof chosen, options, "options", error));

    lowtri_context *made = calloc(1, sizeof *made);
    if (!made) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for the context");
    const lowtri_status status = set_up(made, &chosen, error);
    if (status == LOWTRI_OK)
        *context = made;
    else
        lowtri_context_destroy(made);
    return status;
}

lowtri_status lowtri_save_recording(lowtri_context *context, lowtri_error *error) {
    if (!context) return REFUSE(error, "context is NULL");
    return context->recorder ? lowtri_save_record(context->recorder, error) : LOWTRI_OK;
}

void lowtri_context_destroy(lowtri_context *context) {
    if (!context) return;
    lowtri_save_recording(context, NULL);
    lowtri_pool_destroy(context->pool);
    lowtri_free_workspaces(&context->workspaces);
    free(context->chooser.index.items);
    free(context->profile.entries.items);
    lowtri_topology_free(&context->topology);
    free(context);
}

lowtri_status lowtri_context_info(const lowtri_context *context, lowtri_info *info,
                                  lowtri_error *error) {
    if (!context) return REFUSE(error, "context is NULL");
    static const char *const statuses[] = {[PROFILE_MISSING] = "missing",
                                           [PROFILE_LOADED] = "loaded",
                                           [PROFILE_REJECTED] = "rejected"};
    const lowtri_info facts = {
        .version = LOWTRI_VERSION,
        .cpu = context->topology.cpu_name,
        .isa = lowtri_context_kernels(context)->name,
        .usable_isas = context->usable_isas,
        .threads = lowtri_context_threads(context),
        .profile_path = context->profile.path,
        .profile_status = statuses[context->profile.status],
        .profile_reason = context->profile.reason.message,
        .precision = lowtri_precision_names[context->precision],
    };
    return lowtri_write_descriptor(info, &facts, sizeof facts, "info", error);
}

const struct topology *lowtri_context_topology(const lowtri_context *context) {
    return &context->topology;
}

const struct profile *lowtri_context_profile(const lowtri_context *context) {
    return &context->profile;
}

const struct chooser *lowtri_context_chooser(const lowtri_context *context) {
    return &context->chooser;
}

int lowtri_context_threads_now(lowtri_context *context) {
    enum { THREAD_BITS = 16 };
    if (!context->may_widen) return lowtri_context_threads(context);
    const uint64_t hash = lowtri_affinity_hash() << THREAD_BITS, known = context->latest_mask;
    if (known && (known ^ hash) >> THREAD_BITS == 0) return (int)(known ^ hash);
    const struct topology *topology = &context->topology;
    struct cpu_list list = {.cpus = calloc((size_t)topology->machine_cpu_count, sizeof *list.cpus)};
    const bool is_listed = list.cpus && lowtri_list_usable_cpus(topology, &list);
    free(list.cpus);
    if (!is_listed) return lowtri_context_threads(context);
    const int threads = lowtri_threads_on(topology, list.core_count);
    context->latest_mask = hash | (uint64_t)threads;
    return threads;
}

lowtri_precision lowtri_context_precision(const lowtri_context *context) {
    return context->precision;
}

struct recorder *lowtri_context_recorder(const lowtri_context *context) {
    return context->recorder;
}

struct pool *lowtri_context_pool(const lowtri_context *context) {
    return context->pool;
}

struct workspaces *lowtri_context_workspaces(lowtri_context *context) {
    return &context->workspaces;
}

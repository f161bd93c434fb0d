#include "tune/show.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "dispatch/api/context.h"
#include "dispatch/error.h"
#include "dispatch/os/cpu.h"
#include "dispatch/profile/names.h"
#include "tune/coverage.h"

LIKE_PRINTF static void add(struct text *text, const char *format, ...) {
    const size_t used = strlen(text->chars);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text->chars + used, sizeof text->chars - used, format, arguments);
    va_end(arguments);
}

static const char *plural(int count) {
    return count == 1 ? "" : "s";
}

struct text lowtri_problem_text(const struct problem *problem) {
    struct text text = {""};
    add(&text, "%" PRId64 "/%" PRId64 " heads, width %d", problem->kv_heads * problem->group,
        problem->kv_heads, problem->width);
    if (problem->value_width != problem->width) add(&text, "/%d", problem->value_width);
    add(&text, ", %" PRId64 " x %" PRId64 ", %s", problem->queries, problem->keys,
        format_of(problem->query_type).name);
    if (problem->key_type != problem->query_type)
        add(&text, "/%s", format_of(problem->key_type).name);
    if (problem->allows_int16_dot) add(&text, problem->allows_int8_dot ? " fast" : " half");
    return text;
}

struct text lowtri_tiling_text(const struct problem *problem, const struct tiling *tiling) {
    struct text text = {""};
    const struct algorithm *algorithm = algorithm_for(tiling, problem);
    add(&text, "%s", tiling->kernels->name);
    if (algorithm->streams_cache || tiling->overrules_algorithm)
        add(&text, ", %s", lowtri_algorithm_names[algorithm->id]);
    if (tiling->overrules_engine) add(&text, ", %s products", lowtri_engine_names[tiling->engine]);
    if (!algorithm->streams_cache)
        add(&text, ", tiles %d x %d", tiling->query_tile, tiling->key_tile);
    add(&text, ", prefetch %s", tiling->prefetch ? "on" : "off");
    const struct variants usual = default_variants(lowtri_cpu_features());
    for (enum variant i = 0; algorithm->streams_cache && i < VARIANT_COUNT; i++) {
        if (tiling->variants.picks[i] != usual.picks[i])
            add(&text, ", %s %d", variant_table[i].name, value_of(tiling->variants, i));
    }
    if (tiling->key_parts)
        add(&text, ", keys in %d part%s", tiling->key_parts, plural(tiling->key_parts));
    if (tiling->job_heads)
        add(&text, ", %d head%s a job", tiling->job_heads, plural(tiling->job_heads));
    if (tiling->threads)
        add(&text, ", %d thread%s", tiling->threads, plural(tiling->threads));
    else
        add(&text, ", all threads");
    if (tiling->placement == PLACEMENT_COMPACT) add(&text, ", compact");
    return text;
}

static struct text cache_text(int64_t bytes) {
    struct text text = {""};
    if (bytes)
        add(&text, "%" PRId64 " KiB", bytes >> 10);
    else
        add(&text, "unknown");
    return text;
}

static void show_machine(const lowtri_context *context) {
    const struct topology *topology = lowtri_context_topology(context);
    printf("Machine\n  CPU      %s (%s)\n", topology->cpu_name, topology->cpu_model);
    printf("  ISA      %s%s; usable:", lowtri_context_kernels(context)->name,
           lowtri_context_settings(context)->isa_is_fixed ? ", fixed by LOWTRI_ISA" : "");
    lowtri_info info = {.size = sizeof info};
    lowtri_context_info(context, &info, NULL);
    for (const char *const *isa = info.usable_isas; *isa; isa++) printf(" %s", *isa);
    printf("\n  caches   L1 %s, L2 %s, L3 %s\n", cache_text(topology->l1_bytes).chars,
           cache_text(topology->l2_bytes).chars, cache_text(topology->l3_bytes).chars);
    printf("  cores    %d usable, with %d hardware thread%s, in %d cache domain%s; %d kind%s\n",
           topology->usable.core_count, topology->usable.cpu_count,
           plural(topology->usable.cpu_count), topology->usable.domain_count,
           plural(topology->usable.domain_count), topology->core_kinds,
           plural(topology->core_kinds));
    if (isinf(topology->quota))
        printf("  quota    none\n");
    else
        printf("  quota    %g CPUs\n", topology->quota);
    printf("  threads  %d, %s\n", lowtri_context_threads(context),
           lowtri_context_threads(context) == lowtri_default_threads(topology)
               ? "one for each usable core within the quota"
               : "as asked");
}

static void show_entry(int number, const struct profile_entry *entry) {
    printf("  [%d] ", number);
    if (entry->is_stale) {
        printf("ignored: it was tuned for another revision of the kernels\n");
        return;
    }
    printf("%-*s %s (tuned with %d thread%s on %d core%s%s)\n", PROBLEM_COLUMNS,
           lowtri_problem_text(&entry->problem).chars,
           lowtri_tiling_text(&entry->problem, &entry->tiling).chars, entry->pool_threads,
           plural(entry->pool_threads), entry->cores, plural(entry->cores),
           entry->isa_is_fixed ? ", for a fixed ISA" : "");
}

static void show_profile(const lowtri_context *context) {
    lowtri_info info = {.size = sizeof info};
    lowtri_context_info(context, &info, NULL);
    printf("\nProfile\n  path     %s\n  status   %s\n", info.profile_path, info.profile_status);
    if (*info.profile_reason) printf("  reason   %s\n", info.profile_reason);
    const struct profile_entries *entries = &lowtri_context_profile(context)->entries;
    for (int i = 0; i < entries->count; i++) show_entry(i, &entries->items[i]);
}

static void show_choice(const lowtri_context *context, const struct problem *problem) {
    const struct tiling tiling = lowtri_choose_tiling(lowtri_context_chooser(context), problem);
    printf("\n%s\n  runs     %s\n  why      ", lowtri_problem_text(problem).chars,
           lowtri_tiling_text(problem, &tiling).chars);
    const struct nearest_entries nearest =
        lowtri_nearest_entries(&lowtri_context_chooser(context)->index, problem);
    const struct profile_entry *first = lowtri_context_profile(context)->entries.items;
    if (!nearest.tiles) {
        printf("the default for these caches, as %s\n",
               lowtri_context_profile(context)->status == PROFILE_LOADED ? "no usable entry is near"
                                                                         : "no profile is loaded");
        return;
    }
    printf("entry [%td] is %s; ", nearest.tiles - first,
           lowtri_is_same_class(lowtri_context_settings(context), problem, &nearest.tiles->problem)
               ? "for this class of problem"
               : "the nearest");
    if (nearest.layout)
        printf("threads follow entry [%td]\n", nearest.layout - first);
    else
        printf("threads are the default, as no entry this large was tuned on these cores\n");
}

static void show_layers(const struct model *model) {
    static const char *const roles[] = {
        [ROLE_DECODER] = "decoder", [ROLE_ENCODER] = "encoder", [ROLE_CROSS] = "cross"};
    printf("\nLayers with attention%s%s\n", model->part ? ", of its " : "",
           model->part ? model->part : "");
    for (int i = 0; i < model->group_count; i++) {
        const struct layer *layer = &model->groups[i].layer;
        printf("  %4" PRId64 " %-7s  %" PRId64 "/%" PRId64 " heads, width %" PRId64,
               model->groups[i].count, roles[layer->role], layer->heads, layer->kv_heads,
               layer->width);
        if (layer->value_width != layer->width) printf("/%" PRId64, layer->value_width);
        if (layer->reach)
            printf(", %s of %" PRId64, layer->kind == LAYER_WINDOW ? "window" : "chunks",
                   layer->reach);
        if (layer->picked_keys) printf(", a pick of %" PRId64, layer->picked_keys);
        if (layer->queries_to_a_key > 1)
            printf(", keys in pools of %" PRId64, layer->queries_to_a_key);
        if (layer->tokens_to_a_query > 1)
            printf("; on 1/%" PRId64 " of the tokens", layer->tokens_to_a_query);
        printf("\n");
    }
}

void lowtri_show(const lowtri_context *context, const struct targets *targets) {
    show_machine(context);
    show_profile(context);
    if (targets->model.group_count) show_layers(&targets->model);
    if (targets->is_default) {
        printf("\nAdd --calls, --model or a shape to see what it would run with.\n");
        return;
    }
    for (int i = 0; i < targets->count; i++) {
        const struct problem problem = lowtri_shape_problem(&targets->shapes[i]);
        show_choice(context, &problem);
    }
    if (targets->recording)
        printf("\n%.1f%% of the recorded time finds an entry now, and %.1f%% did when it ran.\n",
               100 * lowtri_covered_share(context, targets->recording),
               100 * targets->recording->tuned_seconds / targets->recording->seconds);
}

#include "tune/show.h"

#include <cinttypes>
#include <cmath>

#include "measure/command/text.h"

extern "C" {
#include "dispatch/os/cpu.h"
}

static std::string heads_text(int64_t heads, int64_t kv_heads, int64_t width, int64_t value_width) {
    return format("%" PRId64 "/%" PRId64 " heads, width %" PRId64, heads, kv_heads, width) +
           (value_width == width ? "" : "/" + std::to_string(value_width));
}

std::string problem_text(const problem &of) {
    std::string text = heads_text(of.kv_heads * of.group, of.kv_heads, of.width, of.value_width);
    text += format(", %" PRId64 " x %" PRId64 ", %s", of.queries, of.keys,
                   format_of(of.query_type).name);
    if (of.key_type != of.query_type) text += format("/%s", format_of(of.key_type).name);
    if (of.allows_int16_dot) text += of.allows_int8_dot ? " fast" : " half";
    return text;
}

std::string tiling_text(const problem &of, const tiling &tiles) {
    const algorithm *method = algorithm_for(&tiles, &of);
    std::string text = tiles.kernels->name;
    if (method->streams_cache || tiles.overrules_algorithm)
        text += format(", %s", lowtri_algorithm_names[method->id]);
    if (tiles.overrules_engine) text += format(", %s products", lowtri_engine_names[tiles.engine]);
    if (!method->streams_cache) text += format(", tiles %d x %d", tiles.query_tile, tiles.key_tile);
    text += tiles.prefetch ? ", prefetch on" : ", prefetch off";
    if (method->streams_cache)
        text += variants_text(tiles.variants, default_variants(lowtri_cpu_features()), ", ", " ");
    if (tiles.key_parts) text += ", keys in " + plural(tiles.key_parts, "part");
    if (tiles.job_heads) text += ", " + plural(tiles.job_heads, "head") + " a job";
    text += tiles.threads ? ", " + plural(tiles.threads, "thread") : ", all threads";
    return tiles.placement == PLACEMENT_COMPACT ? text + ", compact" : text;
}

std::string context_text(const lowtri_context *context) {
    const lowtri_info info = info_of(context);
    return format("%s, %s, threads: %" PRId64, info.cpu, info.isa, info.threads);
}

double covered_percent(const lowtri_context *context, const recording &calls) {
    double covered = 0;
    for (int i = 0; i < calls.summary.count; i++)
        if (chosen_tiling(context, calls.shapes[i]).entry)
            covered += seconds_of(&calls.summary.tallies[i]);
    return 100 * covered / calls.seconds;
}

namespace {

void say(const char *label, const std::string &text) {
    std::printf("  %-8s %s\n", label, printable(text).c_str());
}

std::string cache_text(int64_t bytes) {
    return bytes ? std::to_string(bytes >> 10) + " KiB" : "unknown";
}

void show_machine(const lowtri_context *context) {
    const topology &machine = *lowtri_context_topology(context);
    const lowtri_info info = info_of(context);
    std::string isas =
        format("%s%s; usable:", info.isa,
               lowtri_context_settings(context)->isa_is_fixed ? ", fixed by LOWTRI_ISA" : "");
    for (const char *const *isa = info.usable_isas; *isa; isa++) isas += format(" %s", *isa);
    std::puts("Machine");
    say("CPU", format("%s (%s)", machine.cpu_name, machine.cpu_model));
    say("ISA", isas);
    say("caches", "L1 " + cache_text(machine.l1_bytes) + ", L2 " + cache_text(machine.l2_bytes) +
                      ", L3 " + cache_text(machine.l3_bytes));
    say("cores", format("%d usable, with ", machine.usable.core_count) +
                     plural(machine.usable.cpu_count, "hardware thread") + ", in " +
                     plural(machine.usable.domain_count, "cache domain") + "; " +
                     plural(machine.core_kinds, "kind"));
    say("quota", std::isinf(machine.quota) ? "none" : format("%g CPUs", machine.quota));
    const bool is_usual = info.threads == lowtri_default_threads(&machine);
    say("threads", std::to_string(info.threads) +
                       (is_usual ? ", one for each usable core within the quota" : ", as asked"));
}

std::string entry_text(const profile_entry &entry) {
    if (entry.is_stale) return "ignored: it was tuned for another revision of the kernels";
    return format("%-*s ", PROBLEM_COLUMNS, problem_text(entry.problem).c_str()) +
           tiling_text(entry.problem, entry.tiling) + " (tuned with " +
           plural(entry.pool_threads, "thread") + " on " + plural(entry.cores, "core") +
           (entry.isa_is_fixed ? ", for a fixed ISA)" : ")");
}

void show_profile(const lowtri_context *context) {
    const lowtri_info info = info_of(context);
    std::puts("\nProfile");
    say("path", info.profile_path);
    say("status", info.profile_status);
    if (*info.profile_reason) say("reason", info.profile_reason);
    const profile_entries &entries = lowtri_context_profile(context)->entries;
    for (int i = 0; i < entries.count; i++)
        std::printf("  [%d] %s\n", i, entry_text(entries.items[i]).c_str());
}

std::string reason_for_choice(const lowtri_context *context, const problem &asked) {
    const profile &loaded = *lowtri_context_profile(context);
    const nearest_entries nearest =
        lowtri_nearest_entries(&lowtri_context_chooser(context)->index, &asked);
    if (!nearest.tiles)
        return format("the default for these caches, as %s", loaded.status == PROFILE_LOADED
                                                                 ? "no usable entry is near"
                                                                 : "no profile is loaded");
    return format("entry [%td] is %s; ", nearest.tiles - loaded.entries.items,
                  nearest.is_own_class ? "for this class of problem" : "the nearest") +
           (nearest.layout
                ? format("threads follow entry [%td]", nearest.layout - loaded.entries.items)
                : "threads are the default, as no entry this large was tuned on these cores");
}

void show_layers(const model &stack) {
    std::printf("\nLayers with attention%s%s\n", stack.part ? ", of its " : "",
                stack.part ? stack.part : "");
    for (int i = 0; i < stack.group_count; i++) {
        const layer &each = stack.groups[i].layer;
        const char *role = each.role == ROLE_DECODER   ? "decoder"
                           : each.role == ROLE_ENCODER ? "encoder"
                                                       : "cross";
        std::string text = heads_text(each.heads, each.kv_heads, each.width, each.value_width);
        if (each.reach)
            text += format(", %s of %" PRId64, each.kind == LAYER_WINDOW ? "window" : "chunks",
                           each.reach);
        if (each.picked_keys) text += format(", a pick of %" PRId64, each.picked_keys);
        if (each.queries_to_a_key > 1)
            text += format(", keys in pools of %" PRId64, each.queries_to_a_key);
        if (each.tokens_to_a_query > 1)
            text += format("; on 1/%" PRId64 " of the tokens", each.tokens_to_a_query);
        std::printf("  %4" PRId64 " %-7s  %s\n", stack.groups[i].count, role, text.c_str());
    }
}

} // namespace

void show(const lowtri_context *context, const Subject &subject,
          const std::vector<shape> &targets) {
    show_machine(context);
    show_profile(context);
    if (subject.model()) show_layers(*subject.model());
    if (targets.empty())
        std::puts("\nAdd --calls, --model or a shape to see what it would run with.");
    for (const shape &target : targets) {
        const problem asked = lowtri_shape_problem(&target);
        std::printf("\n%s\n", problem_text(asked).c_str());
        say("runs", tiling_text(asked, chosen_tiling(context, target)));
        say("why", reason_for_choice(context, asked));
    }
    if (const recording *calls = subject.calls())
        std::printf(
            "\n%.1f%% of the recorded time finds an entry now, and %.1f%% did when it ran.\n",
            covered_percent(context, *calls), 100 * calls->tuned_seconds / calls->seconds);
}

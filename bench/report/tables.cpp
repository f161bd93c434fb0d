#include "bench/report/tables.h"

#include <algorithm>
#include <cstdio>

#include "bench/report/advice.h"
#include "measure/command/text.h"

std::string speedup_text(const Speedup &speedup) {
    return noise_mark(speedup.is_noisy()) +
           format("%.2fx [%.2f, %.2f]", speedup.median, speedup.low, speedup.high);
}

std::string share_text(const Contender &contender) {
    return noise_mark(contender.is_noisy() || contender.beats_probe()) +
           format("%.0f%%", 100 * contender.share_of_limit());
}

std::string call_text(const Experiment &experiment) {
    const struct shape &shape = experiment.shape;
    const std::string keys = plural(shape.keys, "token");
    if (experiment.is_decode()) return "decode against " + keys;
    return (shape.causal ? "causal prefill of " : "prefill of ") +
           (shape.queries == shape.keys ? keys
                                        : std::to_string(shape.queries) + " against " + keys);
}

namespace {

std::string median_text(const Contender &contender) {
    return noise_mark(contender.is_noisy()) + figure(1e3 * contender.median_seconds);
}

std::string latency(const Contender &contender) {
    return median_text(contender) + " (" + figure(1e3 * contender.p95_seconds) + ")";
}

std::string giga(double amount, double seconds = 1) {
    return figure(amount / seconds / 1e9);
}

Table mask_table(const Report &report, const Mask &mask) {
    const bool is_causal = mask.kind == MaskKind::Causal;
    Table table{"masks",
                "Prefill: " + mask.description(),
                {"tokens", "full ms", "dense ms", mask.name() + " ms", "over full",
                 is_causal ? "2N/(N+1)" : "by pairs", "by tiles", "over dense"},
                {}};
    for (const Experiment *experiment : report.measured(mask)) {
        const auto &entries = experiment->contenders;
        table.rows.push_back({std::to_string(experiment->shape.keys), latency(entries[FULL]),
                              latency(entries[DENSE]), latency(entries[SKIPPING]),
                              speedup_text(*entries[SKIPPING].speedup),
                              format("%.3fx", experiment->pair_ratio()),
                              format("%.2fx", experiment->tile_ratio()),
                              speedup_text(*entries[SKIPPING].speedup_over_dense)});
    }
    return table;
}

Table sharing_table(const Report &report) {
    Table table{"sharing",
                "",
                {"context", "private ms", "shared ms", "over private", "by bytes", "pairs",
                 "shared pairs", "of limit"},
                {}};
    for (const Experiment *experiment : report.measured(Section::Sharing)) {
        const Contender &shared = experiment->contenders.back();
        table.title = "Decode with a shared prefix: " + experiment->mask.description();
        table.rows.push_back(
            {std::to_string(experiment->shape.keys), latency(experiment->contenders.front()),
             latency(shared), speedup_text(*shared.speedup),
             format("%.2fx", experiment->byte_ratio()), std::to_string(shared.counts.allowed_pairs),
             std::to_string(shared.counts.shared_pairs), share_text(shared)});
    }
    return table;
}

Table prefill_limit_table(const Report &report) {
    if (report.options.masks.empty()) return {};
    const Mask &mask = report.options.masks.front();
    Table table{"limits",
                "Prefill against the machine's limit: " + mask.description(),
                {"tokens", "GFLOP/s", "peak GFLOP/s", "of limit"},
                {}};
    for (const Experiment *experiment : report.measured(mask)) {
        const Contender &entry = experiment->contenders[SKIPPING];
        table.rows.push_back({std::to_string(experiment->shape.keys),
                              giga(entry.flops, entry.median_seconds), giga(entry.peak_flops),
                              share_text(entry)});
    }
    return table;
}

Table decode_table(const Report &report) {
    Table table{
        "decode",
        "Decode: " + plural(report.options.queries, "new token") + ", K and V from memory",
        {"context", "mask", "ms", "GB/s", "read GB/s", "GFLOP/s", "peak GFLOP/s", "of limit"},
        {}};
    for (const Experiment *experiment : report.measured(Section::Decode)) {
        const Contender &entry = experiment->contenders.front();
        table.rows.push_back({std::to_string(experiment->shape.keys), experiment->mask.name(),
                              latency(entry), giga(entry.bytes, entry.median_seconds),
                              giga(entry.peak_bytes), giga(entry.flops, entry.median_seconds),
                              giga(entry.peak_flops), share_text(entry)});
    }
    return table;
}

Table growth_table(const Report &report) {
    Table table{"growth",
                "Growth: latency as a power of the length (2 is quadratic, 1 is linear)",
                {"mask", "tokens", "fitted power", "by pairs"},
                {}};
    for (const Growth &fit : report.growth())
        table.rows.push_back(
            {fit.series, std::to_string(fit.from_tokens) + " to " + std::to_string(fit.to_tokens),
             noise_mark(fit.is_noisy) + format("%.2f", fit.exponent),
             format("%.2f", fit.pair_exponent)});
    return table;
}

Table model_table(const Report &report, Section section) {
    const bool is_prompt = section == Section::Prompt;
    Table table{"model", "", {is_prompt ? "prompt tokens" : "context", "ms"}, {}};
    const struct model *model = report.options.subject.model();
    if (!model) return table;
    int64_t layers[LAYER_KINDS] = {};
    for (int i = 0; i < model->group_count; i++) {
        const layer_group &group = model->groups[i];
        if (lowtri_layer_runs(model, &group.layer, is_prompt))
            layers[group.layer.kind] += group.count;
    }
    table.title =
        "Attention " + std::string(is_prompt ? "per prompt" : "per generated token") + ", over " +
        plural(layers[LAYER_GLOBAL] + layers[LAYER_WINDOW] + layers[LAYER_CHUNKED], "layer");
    if (layers[LAYER_WINDOW])
        table.title += " (" + std::to_string(layers[LAYER_WINDOW]) + " windowed)";
    if (layers[LAYER_CHUNKED])
        table.title += " (" + std::to_string(layers[LAYER_CHUNKED]) + " chunked)";
    for (const ModelTotal &total : report.model_totals(section))
        table.rows.push_back({std::to_string(total.tokens), total.milliseconds()});
    return table;
}

Table calls_table(const Report &report) {
    Table table{"calls",
                "The recorded calls, the costliest first",
                {"share", "shape", "mask", "queries", "keys", "recorded ms", "ms", "of limit"},
                {}};
    for (const Experiment *experiment : report.measured(Section::Calls)) {
        const struct shape &shape = experiment->shape;
        const Contender &entry = experiment->contenders.front();
        const double seconds = seconds_of(experiment->tally);
        const bool is_pool = has_call_trait(&experiment->tally->kind, CALL_SHARED_KEYS);
        table.rows.push_back(
            {format("%.0f%%", 100 * seconds / report.options.subject.calls()->seconds),
             shape_text(shape), is_pool ? "shared keys" : experiment->mask.name(),
             std::to_string(shape.queries), std::to_string(shape.keys),
             figure(1e3 * seconds * shape.batch / experiment->tally->sequences), latency(entry),
             share_text(entry)});
    }
    return table;
}

Table cache_table(const Report &report) {
    Table table{"caches", "Caches, in one layer on default tiles", {"cache, precision"}, {}};
    for (const Experiment *experiment : report.measured(Section::Caches)) {
        table.title += (table.header.size() > 1 ? "; " : ": ") + call_text(*experiment);
        table.header.insert(table.header.end(),
                            {experiment->is_decode() ? "token ms" : "prompt ms", "speedup"});
    }
    table.header.insert(table.header.end(), {"cache MiB", "error"});
    for (const CacheRow &choice : cache_rows(report)) {
        Row &row = table.rows.emplace_back(Row{choice.either().name});
        for (const Contender *entry : {choice.prompt, choice.step})
            if (entry)
                row.insert(row.end(), {median_text(*entry),
                                       entry->speedup ? speedup_text(*entry->speedup) : "yours"});
        row.insert(row.end(),
                   {figure(choice.either().bytes / 0x1p20), format("%.1e", choice.error())});
    }
    return table;
}

Table contender_table(const Experiment &experiment, const std::string &subject) {
    Table table{name_of(experiment.section),
                subject + ": " + call_text(experiment),
                {"", "ms", "over " + experiment.contenders.front().name, "verdict", "GFLOP/s",
                 "peak GFLOP/s", "of limit"},
                {}};
    for (const Contender &entry : experiment.contenders)
        table.rows.push_back(
            {entry.name, latency(entry), entry.speedup ? speedup_text(*entry.speedup) : "",
             entry.speedup ? entry.speedup->verdict() : "", giga(entry.flops, entry.median_seconds),
             giga(entry.peak_flops), share_text(entry)});
    return table;
}

} // namespace

std::vector<Table> tables_of(const Report &report) {
    std::vector<Table> tables{calls_table(report), model_table(report, Section::Prompt),
                              model_table(report, Section::Decode)};
    const bool leads_with_workload = report.options.subject.is_workload();
    if (leads_with_workload) tables.push_back(cache_table(report));
    for (const Mask &mask : report.options.masks) tables.push_back(mask_table(report, mask));
    tables.insert(tables.end(), {sharing_table(report), growth_table(report),
                                 prefill_limit_table(report), decode_table(report)});
    if (!leads_with_workload) tables.push_back(cache_table(report));
    for (const auto &[section, subject] : {std::pair{Section::Isa, "Instruction sets"},
                                           {Section::Threads, "Threads"},
                                           {Section::Tuning, "Tuning"}})
        for (const Experiment *experiment : report.measured(section))
            tables.push_back(contender_table(*experiment, subject));
    const auto is_empty = [](const Table &table) { return table.rows.empty(); };
    tables.erase(std::remove_if(tables.begin(), tables.end(), is_empty), tables.end());
    return tables;
}

std::vector<Row> facts_of(const Report &report) {
    const lowtri_info &info = report.info;
    std::string profile = format("%s (%s)", info.profile_path, info.profile_status);
    if (info.profile_status == std::string("rejected"))
        profile += format(": %s", info.profile_reason);
    std::vector<Row> facts = {
        {"CPU", printable(info.cpu)},
        {"ISA", info.isa},
        {"Threads", std::to_string(info.threads)},
        {"Shape", shape_text(report.options.shape)},
        {"Profile", printable(profile)},
        {"Version", format("lowtri %s, run on %s", info.version, report.date.c_str())},
        {"Command", report.options.command},
    };
    if (const struct model *model = report.options.subject.model()) {
        if (model->part)
            facts.insert(facts.begin() + 3, {"Part", format("its %s alone", model->part)});
        facts.insert(facts.begin() + 3, {"Model", report.model_name()});
    }
    return facts;
}

void print_table(const Table &table) {
    std::vector<Row> lines = table.rows;
    lines.insert(lines.begin(), table.header);
    std::vector<int> widths(table.header.size());
    for (const Row &line : lines)
        for (size_t i = 0; i < line.size(); i++)
            widths[i] = std::max<int>(widths[i], line[i].size());
    std::printf("\n%s\n", table.title.c_str());
    for (const Row &line : lines) {
        for (size_t i = 0; i < line.size(); i++) std::printf("  %*s", widths[i], line[i].c_str());
        std::printf("\n");
    }
}

void print_tables(const Report &report) {
    std::printf("\n");
    for (const Row &fact : facts_of(report))
        std::printf("%-8s %s\n", fact[0].c_str(), fact[1].c_str());
    std::printf("\nTimes are the median (p95) of single calls. Speedups have a %g%% interval.\n"
                "\"dense\" computes every tile and then masks, on the same micro-kernels.\n",
                100 * INTERVAL_CONFIDENCE);
    for (const Table &table : tables_of(report)) print_table(table);
}

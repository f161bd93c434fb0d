/* docs/reference/report.md describes these fields. */
#include "bench/report/advice.h"
#include "bench/report/answer.h"
#include "bench/report/cache_choices.h"
#include "bench/report/files.h"
#include "measure/command/text.h"

namespace {

Json speedup_json(const std::optional<Speedup> &speedup) {
    if (!speedup) return Json();
    return object({{"median", speedup->median},
                   {"low", speedup->low},
                   {"high", speedup->high},
                   {"verdict", speedup->verdict()},
                   {"noisy", speedup->is_noisy()}});
}

Json contender_json(const Contender &entry, const struct shape &shape) {
    return object({
        {"name", entry.name},
        {"isa", entry.tiles.kernels->name},
        {"threads", entry.threads},
        {"calls", entry.calls},
        {"median_ms", 1e3 * entry.median_seconds},
        {"p95_ms", 1e3 * entry.p95_seconds},
        {"low_ms", 1e3 * entry.round_seconds.low},
        {"high_ms", 1e3 * entry.round_seconds.high},
        {"speedup", speedup_json(entry.speedup)},
        {"speedup_over_dense", speedup_json(entry.speedup_over_dense)},
        {"visible_pairs", entry.counts.allowed_pairs},
        {"computed_pairs", entry.counts.computed_pairs},
        {"shared_pairs", entry.counts.shared_pairs},
        {"computed_tiles", entry.counts.computed_tiles},
        {"skipped_tiles", entry.counts.skipped_tiles},
        {"gflops", entry.flops / entry.median_seconds / 1e9},
        {"peak_gflops", entry.peak_flops / 1e9},
        {"gbps", entry.peak_bytes ? entry.bytes / entry.median_seconds / 1e9 : NAN},
        {"peak_gbps", entry.peak_bytes ? entry.peak_bytes / 1e9 : NAN},
        {"share_of_limit", entry.share_of_limit()},
        {"kv_type", cache_type_text(shape)},
        {"precision", lowtri_precision_names[shape.precision]},
        {"cache_bytes", static_cast<int64_t>(entry.bytes)},
        {"error", entry.error},
    });
}

Json shape_json(const struct shape &shape) {
    return object({
        {"batch", shape.batch},
        {"heads", shape.heads},
        {"kv_heads", shape.kv_heads},
        {"queries", shape.queries},
        {"keys", shape.keys},
        {"width", shape.width},
        {"value_width", shape.value_width},
        {"value_in_key", shape.value_in_key},
        {"type", format_of(shape.query_type).name},
        {"kv_type", cache_type_text(shape)},
        {"precision", lowtri_precision_names[shape.precision]},
        {"softcap", double{shape.softcap}},
    });
}

Json experiment_json(const Experiment &experiment) {
    const Mask &mask = experiment.mask;
    const bool is_measured = experiment.rounds > 0;
    const auto entry_json = [&](const Contender &entry) {
        return contender_json(entry, experiment.shape_of(entry));
    };
    return object({
        {"section", name_of(experiment.section)},
        {"shape", shape_json(experiment.shape)},
        {"mask", object({{"name", mask.name()}, {"span", mask.span}, {"share", mask.share}})},
        {"layers", experiment.layers},
        {"recorded_seconds", experiment.tally ? seconds_of(experiment.tally) : NAN},
        {"rounds", experiment.rounds},
        {"left_out", is_measured ? Json() : experiment.left_out},
        {"pair_ratio", is_measured ? experiment.pair_ratio() : NAN},
        {"tile_ratio", is_measured ? experiment.tile_ratio() : NAN},
        {"byte_ratio",
         is_measured && experiment.section == Section::Sharing ? experiment.byte_ratio() : NAN},
        {"contenders",
         array(is_measured ? experiment.contenders : std::vector<Contender>{}, entry_json)},
    });
}

Json growth_json(const Growth &fit) {
    return object({{"series", fit.series},
                   {"from_tokens", fit.from_tokens},
                   {"to_tokens", fit.to_tokens},
                   {"exponent", fit.exponent},
                   {"pair_exponent", fit.pair_exponent},
                   {"noisy", fit.is_noisy}});
}

Json model_json(const Report &report) {
    const struct model *model = report.options.subject.model();
    if (!model) return Json();
    const auto total_json = [](const ModelTotal &total) {
        return object(
            {{"tokens", total.tokens}, {"ms", 1e3 * total.seconds}, {"noisy", total.is_noisy}});
    };
    return object({
        {"name", report.model_name()},
        {"global_layers", lowtri_count_layers(model, LAYER_GLOBAL)},
        {"window_layers", lowtri_count_layers(model, LAYER_WINDOW)},
        {"chunked_layers", lowtri_count_layers(model, LAYER_CHUNKED)},
        {"per_prompt", array(report.model_totals(Section::Prompt), total_json)},
        {"per_generated_token", array(report.model_totals(Section::Decode), total_json)},
    });
}

Json calls_json(const Subject &subject) {
    const recording *calls = subject.calls();
    if (!calls) return Json();
    return object({{"count", calls->summary.call_count},
                   {"seconds", calls->seconds},
                   {"tuned_seconds", calls->tuned_seconds},
                   {"decode_share", subject.share_of_steps()}});
}

Json pairs_json(const std::vector<Row> &pairs) {
    Json made = object({});
    for (const Row &pair : pairs)
        json_object_object_add(made.get(), pair[0].c_str(),
                               json_object_new_string(pair[1].c_str()));
    return made;
}

} // namespace

Json json_of(const Report &report) {
    const lowtri_info &info = report.info;
    return object({
        {"format", REPORT_FORMAT},
        {"version", info.version},
        {"date", report.date},
        {"command", report.options.command},
        {"machine",
         object({{"cpu", printable(info.cpu)},
                 {"cpu_model", printable(lowtri_context_topology(report.context)->cpu_model)},
                 {"isa", info.isa},
                 {"threads", info.threads}})},
        {"profile", object({{"path", printable(info.profile_path)},
                            {"status", info.profile_status},
                            {"reason", printable(info.profile_reason)}})},
        {"confidence", INTERVAL_CONFIDENCE},
        {"finding", report.finding()},
        {"recommendation", cache_advice(report).text},
        {"answers", pairs_json(answers_of(report))},
        {"settings", pairs_json(settings_of(report))},
        {"notes", array(report.notes())},
        {"model", model_json(report)},
        {"calls", calls_json(report.options.subject)},
        {"growth", array(report.growth(), growth_json)},
        {"experiments", array(report.experiments, experiment_json)},
    });
}

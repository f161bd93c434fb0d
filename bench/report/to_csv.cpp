/* One line for each contender, with the values of report.json. */
#include <cstring>

#include "bench/report/files.h"

namespace {

enum Source { REPORT, EXPERIMENT, CONTENDER };

const struct {
    const char *name;
    Source source;
    const char *pointer;
} COLUMNS[] = {
    {"format", REPORT, "/format"},
    {"section", EXPERIMENT, "/section"},
    {"mask", EXPERIMENT, "/mask/name"},
    {"mask_span", EXPERIMENT, "/mask/span"},
    {"mask_share", EXPERIMENT, "/mask/share"},
    {"queries", EXPERIMENT, "/shape/queries"},
    {"keys", EXPERIMENT, "/shape/keys"},
    {"contender", CONTENDER, "/name"},
    {"median_ms", CONTENDER, "/median_ms"},
    {"p95_ms", CONTENDER, "/p95_ms"},
    {"calls", CONTENDER, "/calls"},
    {"baseline", EXPERIMENT, "/contenders/0/name"},
    {"speedup", CONTENDER, "/speedup/median"},
    {"speedup_low", CONTENDER, "/speedup/low"},
    {"speedup_high", CONTENDER, "/speedup/high"},
    {"verdict", CONTENDER, "/speedup/verdict"},
    {"noisy", CONTENDER, "/speedup/noisy"},
    {"speedup_over_dense", CONTENDER, "/speedup_over_dense/median"},
    {"speedup_over_dense_low", CONTENDER, "/speedup_over_dense/low"},
    {"speedup_over_dense_high", CONTENDER, "/speedup_over_dense/high"},
    {"pair_ratio", EXPERIMENT, "/pair_ratio"},
    {"tile_ratio", EXPERIMENT, "/tile_ratio"},
    {"gflops", CONTENDER, "/gflops"},
    {"peak_gflops", CONTENDER, "/peak_gflops"},
    {"gbps", CONTENDER, "/gbps"},
    {"peak_gbps", CONTENDER, "/peak_gbps"},
    {"share_of_limit", CONTENDER, "/share_of_limit"},
    {"batch", EXPERIMENT, "/shape/batch"},
    {"heads", EXPERIMENT, "/shape/heads"},
    {"kv_heads", EXPERIMENT, "/shape/kv_heads"},
    {"width", EXPERIMENT, "/shape/width"},
    {"value_width", EXPERIMENT, "/shape/value_width"},
    {"type", EXPERIMENT, "/shape/type"},
    {"kv_type", CONTENDER, "/kv_type"},
    {"precision", CONTENDER, "/precision"},
    {"model", REPORT, "/model/name"},
    {"layers", EXPERIMENT, "/layers"},
    {"isa", CONTENDER, "/isa"},
    {"threads", CONTENDER, "/threads"},
    {"cpu", REPORT, "/machine/cpu"},
    {"version", REPORT, "/version"},
    {"cache_bytes", CONTENDER, "/cache_bytes"},
    {"error", CONTENDER, "/error"},
    {"recorded_seconds", EXPERIMENT, "/recorded_seconds"},
    {"visible_pairs", CONTENDER, "/visible_pairs"},
    {"computed_pairs", CONTENDER, "/computed_pairs"},
    {"shared_pairs", CONTENDER, "/shared_pairs"},
    {"byte_ratio", EXPERIMENT, "/byte_ratio"},
};

std::string cell(json_object *source, const char *pointer) {
    json_object *value = nullptr;
    if (json_pointer_get(source, pointer, &value) != 0 || !value) return {};
    if (!json_object_is_type(value, json_type_string)) return to_text(Json(json_object_get(value)));
    const std::string text = json_object_get_string(value);
    /* A spreadsheet runs what starts like a formula, quoted or not, unless an apostrophe leads. */
    const char first = text.c_str()[std::strspn(text.c_str(), " ")];
    std::string quoted = first && std::strchr("=+-@", first) ? "\"'" : "\"";
    for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
    return quoted + '"';
}

} // namespace

std::string csv_of(const Report &report) {
    std::string csv;
    for (const auto &column : COLUMNS) csv.append(column.name).push_back(',');
    csv.back() = '\n';
    const Json json = json_of(report);
    for (json_object *experiment : items(json.get(), "experiments")) {
        for (json_object *contender : items(experiment, "contenders")) {
            json_object *const sources[] = {json.get(), experiment, contender};
            for (const auto &column : COLUMNS)
                csv.append(cell(sources[column.source], column.pointer)).push_back(',');
            csv.back() = '\n';
        }
    }
    return csv;
}

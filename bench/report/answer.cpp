#include "bench/report/answer.h"

#include <cstdio>

#include "bench/report/advice.h"
#include "measure/command/text.h"

namespace {

std::string joined(const std::vector<std::string> &parts, const char *between) {
    std::string text;
    for (const std::string &part : parts)
        if (!part.empty()) text += (text.empty() ? "" : between) + part;
    return text;
}

std::string share_at(const Experiment *experiment) {
    if (!experiment) return {};
    const Contender &entry = experiment->contenders.back();
    const std::string mask =
        experiment->section == Section::Masks ? experiment->mask.name() + " " : "";
    const std::string call = mask + call_text(*experiment);
    if (entry.beats_probe()) return "not known for " + call + ", as a probe was disturbed";
    return share_text(entry) + " for " + call;
}

std::string limit_text(const Report &report) {
    const Experiment *prompt = report.leading_mask(), *step = nullptr;
    for (const Experiment *each : report.measured(Section::Prompt)) prompt = each;
    for (const Experiment *each : report.measured(Section::Decode)) step = each;
    const std::string shares = joined({share_at(prompt), share_at(step)}, "; ");
    return shares.empty() ? shares : "The share of this machine's limit is " + shares + ".";
}

/* ggml has another name for one type. */
std::string llama_type(lowtri_type type) {
    return type == LOWTRI_FP8 ? "f8_e4m3" : format_of(type).name;
}

void print_pairs(const std::vector<Row> &pairs) {
    for (const Row &pair : pairs) std::printf("  %-13s %s\n", pair[0].c_str(), pair[1].c_str());
}

} // namespace

std::vector<Row> answers_of(const Report &report) {
    const bool has_mask = report.leading_mask() && report.options.subject.is_workload();
    std::vector<Row> answers;
    for (const Row &answer :
         {Row{"Mask", has_mask ? report.mask_finding() : ""}, Row{"Limit", limit_text(report)},
          Row{"Cache", cache_advice(report).text}, Row{"Threads", thread_advice(report).text}})
        if (!answer[1].empty()) answers.push_back(answer);
    return answers;
}

std::vector<Row> settings_of(const Report &report) {
    const CacheAdvice cache = cache_advice(report);
    const ThreadAdvice threads = thread_advice(report);
    /* Only llama.cpp has a count for each. */
    const int most = std::max(threads.for_prompts, threads.for_steps);
    const auto count = [](const char *before, int value) {
        return value ? before + std::to_string(value) : "";
    };
    const auto type = [&](const char *before, const char *after) {
        return cache.type ? format("%s%s%s", before, format_of(*cache.type).name, after) : "";
    };
    if (!cache.type && cache.variable.empty() && !most) return {};
    const std::string llama_cache =
        cache.type ? "-ctk " + llama_type(*cache.type) + " -ctv " + llama_type(*cache.type) : "";
    const std::string &precision = cache.variable;
    const std::vector<Row> all = {
        {"llama.cpp", joined({precision, "llama-server", llama_cache,
                              count("-tb ", threads.for_prompts), count("-t ", threads.for_steps)},
                             " ")},
        {"transformers", joined({joined({precision, count("OMP_NUM_THREADS=", most)}, " "),
                                 type("lowtri.torch.Cache(model.config, dtype=\"", "\")")},
                                ", and ")},
        {"ONNX Runtime",
         joined({precision, count("options.intra_op_num_threads = ", most)}, ", and ")},
        {"NumPy and C",
         joined({joined({precision, count("LOWTRI_THREADS=", most)}, " "), type("K and V in ", "")},
                ", and ")},
    };
    std::vector<Row> settings;
    for (const Row &setting : all)
        if (!setting[1].empty()) settings.push_back(setting);
    return settings;
}

Table mask_summary(const Report &report) {
    Table table{"answer", "Speedup over full attention", {"mask", "keys", "measured", "ideal"}, {}};
    for (const Section section : {Section::Masks, Section::Sharing}) {
        for (const Experiment *each : report.measured(section)) {
            if (!table.rows.empty() && table.rows.back().front() == each->mask.name())
                table.rows.pop_back();
            const double ideal =
                section == Section::Masks ? each->pair_ratio() : each->byte_ratio();
            table.rows.push_back({each->mask.name(), std::to_string(each->shape.keys),
                                  speedup_text(each->contenders.back().speedup.value()),
                                  format("%.2fx", ideal)});
        }
    }
    if (!report.measured(Section::Sharing).empty()) table.title += ", or over private keys";
    return table;
}

void print_report(const Report &report) {
    std::printf("%s\n%s\n", report.finding().c_str(), report.setting().c_str());
    if (const Table masks = mask_summary(report); !masks.rows.empty()) print_table(masks);
    std::printf("\n");
    print_pairs(answers_of(report));
    if (const std::vector<Row> settings = settings_of(report); !settings.empty()) {
        std::printf("\nTo apply that\n");
        print_pairs(settings);
    }
    std::printf("\n");
    for (const std::string &note : report.notes()) std::printf("%s\n", note.c_str());
    if (report.options.prints_tables)
        print_tables(report);
    else
        std::printf("For every table, add --tables.\n");
}

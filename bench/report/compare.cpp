#include "bench/report/compare.h"

#include <algorithm>
#include <cstdio>
#include <map>

#include "bench/report/files.h"
#include "bench/report/tables.h"
#include "measure/command/text.h"

namespace {

constexpr size_t MAX_REPORT_BYTES = 64 << 20;

struct Timing {
    std::string key; /* equal when the same work was timed */
    Row label;
    double median, low, high;
    double limit; /* the probed one that bounds it */
};

struct StoredReport {
    std::map<std::string, std::string> machine;
    std::vector<Timing> timings;
};

std::string text(json_object *parent, const std::string &key, json_type type = json_type_string) {
    return printable(json_object_get_string(member(parent, key, type)));
}

double positive(json_object *parent, const std::string &key) {
    const double value = json_object_get_double(member(parent, key, json_type_double));
    if (value > 0 && std::isfinite(value)) return value;
    throw std::runtime_error("\"" + key + "\" is " + format("%g", value) +
                             ", not a positive number");
}

/* By value and not by spelling, so that a file that was reformatted still matches. */
std::string work_of(json_object *experiment) {
    json_object *shape = member(experiment, "shape", json_type_object);
    json_object *mask = member(experiment, "mask", json_type_object);
    std::string work = text(experiment, "section") + " " + text(mask, "name");
    const auto add_number = [&](json_object *parent, const char *key) {
        work += format(" %.10g", json_object_get_double(member(parent, key, json_type_double)));
    };
    for (const char *key :
         {"batch", "heads", "kv_heads", "queries", "keys", "width", "value_width", "softcap"})
        add_number(shape, key);
    for (const char *key : {"span", "share"}) add_number(mask, key);
    for (const char *key : {"type", "kv_type", "precision"}) work += " " + text(shape, key);
    return work + " " + text(shape, "value_in_key", json_type_boolean);
}

Timing timing_of(json_object *experiment, json_object *contender) {
    const std::string name = text(contender, "name"), work = work_of(experiment);
    const bool is_decode = json_object_object_get(contender, "peak_gbps");
    Timing timing{
        work + " " + name,
        {text(experiment, "section"), text(member(experiment, "mask", json_type_object), "name"),
         text(member(experiment, "shape", json_type_object), "keys", json_type_double), name},
        positive(contender, "median_ms"),
        positive(contender, "low_ms"),
        positive(contender, "high_ms"),
        positive(contender, is_decode ? "peak_gbps" : "peak_gflops")};
    timing.low = std::min(timing.low, timing.median);
    timing.high = std::max(timing.high, timing.median);
    return timing;
}

StoredReport read_report(const char *path) {
    json_object *root = nullptr;
    must(lowtri_json_read, path, MAX_REPORT_BYTES, &root);
    const Json owner(root);
    const double version = positive(root, "format");
    if (version > REPORT_FORMAT)
        throw std::runtime_error(
            format("its format is %g, and this lowtri reads up to %d", version, REPORT_FORMAT));
    StoredReport report;
    json_object *machine = member(root, "machine", json_type_object);
    report.machine = {{"machines", text(machine, "cpu") + " (" + text(machine, "cpu_model") + ")"},
                      {"ISAs", text(machine, "isa")},
                      {"threads", format("%g", positive(machine, "threads"))}};
    for (json_object *experiment : items(root, "experiments"))
        for (json_object *contender : items(experiment, "contenders"))
            report.timings.push_back(timing_of(experiment, contender));
    return report;
}

/* The width that nine intervals in ten stay within. A busy host changes pace for seconds at a time,
 * so a row that fell inside one such spell looks more certain than it is. */
double usual_spread(const StoredReport &report) {
    std::vector<double> widths;
    widths.reserve(report.timings.size());
    for (const Timing &timing : report.timings) widths.push_back(timing.high / timing.low);
    std::sort(widths.begin(), widths.end());
    return widths.empty() ? 1 : widths[(widths.size() - 1) * 9 / 10];
}

enum Change { SAME, NOISY, SLOWER, FASTER, DRIFTED, CHANGES };

/* An interval covers the noise within a run, but not the machine's drift from one run to the next.
 * The probes see that, so a change must also exceed theirs. */
Change judge(const Timing &before, const Timing &after, double tolerance, double spread,
             bool is_same_machine) {
    const double drift = is_same_machine ? before.limit / after.limit : 1;
    const double least = after.low / before.high, most = after.high / before.low;
    const double gap = std::max(least, 1 / most);
    if (gap > 1 + tolerance && gap <= spread) return NOISY;
    if (least > 1 + tolerance) return least > (1 + tolerance) * drift ? SLOWER : DRIFTED;
    if (most < 1 / (1 + tolerance)) return most < drift / (1 + tolerance) ? FASTER : DRIFTED;
    return most > 1.5 * least ? NOISY : SAME;
}

} // namespace

bool compare_reports(const std::string &old_path, const std::string &new_path, double tolerance) {
    const StoredReport before = read_named(old_path, "report.json", read_report);
    const StoredReport after = read_named(new_path, "report.json", read_report);
    std::map<std::string, const Timing *> earlier;
    for (const Timing &timing : before.timings) earlier[timing.key] = &timing;

    Table table{"",
                "Changed beyond the noise",
                {"section", "mask", "keys", "contender", "old ms", "new ms", "time", "verdict"},
                {}};
    const double spread = std::max(usual_spread(before), usual_spread(after));
    int counts[CHANGES] = {}, shared = 0;
    for (const Timing &now : after.timings) {
        if (!earlier.count(now.key)) continue;
        const Timing &then = *earlier[now.key];
        const Change change = judge(then, now, tolerance, spread, before.machine == after.machine);
        counts[change]++;
        shared++;
        if (change != SLOWER && change != FASTER) continue;
        Row &row = table.rows.emplace_back(now.label);
        row.insert(row.end(), {figure(then.median), figure(now.median),
                               format("%+.0f%%", 100 * (now.median / then.median - 1)),
                               change == SLOWER ? "slower" : "faster"});
    }
    if (!shared) throw std::runtime_error("the two reports have no shape and mask in common");

    for (const auto &[what, then] : before.machine)
        if (then != after.machine.at(what))
            (void)std::fprintf(stderr, "warning: the %s differ: %s, then %s\n", what.c_str(),
                               then.c_str(), after.machine.at(what).c_str());
    if (!table.rows.empty()) print_table(table);
    std::printf("%d slower, %d faster, %d unchanged, %d too noisy for a verdict\n", counts[SLOWER],
                counts[FASTER], counts[SAME], counts[NOISY]);
    if (spread > 1 + tolerance)
        std::printf("The machine was noisy, so a change of under %.0f%% gets no verdict\n",
                    100 * (spread - 1));
    if (counts[DRIFTED])
        std::printf("%d moved only as far as the machine's probed limits did\n", counts[DRIFTED]);
    if (const auto alone =
            static_cast<int>(before.timings.size() + after.timings.size()) - 2 * shared)
        std::printf("%d in one report only\n", alone);
    return counts[SLOWER] > 0;
}

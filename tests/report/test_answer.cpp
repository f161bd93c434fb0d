/* The report's answer, from made-up times, since no machine can be told when to be noisy. */
#include <csetjmp>
#include <cstdarg>
#include <cstring>

#include "bench/report/answer.h"
#include "bench/report/design.h"
#include "bench/report/files.h"

extern "C" {
#include <cmocka.h>
}

namespace {

#define assert_has(text, part) assert_non_null(std::strstr(std::string(text).c_str(), part))
#define assert_lacks(text, part) assert_null(std::strstr(std::string(text).c_str(), part))

Options options_for(const std::string &section) {
    Options options;
    options.subject = Subject(ShapeFlags{2, 2, 32, 32});
    options.shape = options.subject.bare_shape();
    options.lengths = {64, 128, 256};
    options.contexts = {64};
    options.masks = {Mask{}};
    options.sections = {section};
    return options;
}

/* Every contender takes a steady millisecond, until a test says otherwise. */
struct Run {
    Options options;
    Context context = make_context("", "no-such-profile.json", 2);
    Report report{options, context.get(), info_of(context.get()), "",
                  design_experiments(options, context.get())};

    explicit Run(const std::string &section) : options(options_for(section)) {
        for (Experiment &experiment : report.experiments) {
            experiment.rounds = MIN_ROUNDS;
            for (Contender &entry : experiment.contenders) {
                entry.median_seconds = entry.p95_seconds = entry.error = 1e-3;
                entry.round_seconds = {1e-3, 1e-3, 1e-3};
                entry.flops = entry.bytes = 1e6;
                entry.peak_flops = 2e9;
                entry.counts.allowed_pairs = entry.counts.computed_pairs = 1;
                if (&entry != experiment.contenders.data())
                    entry.speedup = entry.speedup_over_dense = Speedup{{1, 1, 1}};
            }
        }
    }

    void set_speedup(const std::string &name, interval speedup) {
        for (Experiment &experiment : report.experiments)
            for (Contender &entry : experiment.contenders)
                if (entry.name == name) entry.speedup = Speedup{speedup};
    }

    std::string json() const {
        return to_text(json_of(report));
    }
};

void a_cache_is_recommended_only_from_a_steady_row(void ** /*state*/) {
    Run run("caches");
    assert_has(run.json(), "Keep f32 K and V");
    assert_has(run.json(), "llama-server -ctk f32 -ctv f32");
    run.set_speedup("q8_0, default", {2, 1.9, 2.1});
    assert_has(run.json(), "Use q8_0 K and V");
    assert_has(run.json(), "llama-server -ctk q8_0 -ctv q8_0");
    run.set_speedup("q8_0, default", {2, 1.5, 2.5});
    assert_has(run.json(), "No cache is recommended");
    assert_true(settings_of(run.report).empty());
}

void threads_are_recommended_only_from_a_steady_row(void ** /*state*/) {
    Run run("threads");
    run.set_speedup("2 threads", {2, 1.9, 2.1});
    for (const char *line :
         {"-tb 2 -t 2", "OMP_NUM_THREADS=2", "intra_op_num_threads = 2", "LOWTRI_THREADS=2"})
        assert_has(run.json(), line);
    run.set_speedup("2 threads", {2, 1.5, 2.5});
    assert_has(run.json(), "too noisy to choose");
    assert_true(settings_of(run.report).empty());
}

void a_total_is_marked_when_one_layer_is_noisy(void ** /*state*/) {
    Run run("decode");
    std::vector<Experiment> &layers = run.report.experiments;
    layers[0].layers = 3;
    layers.push_back(layers[0]);
    assert_has(run.report.finding(), "takes 6.00 ms");
    assert_lacks(run.json(), "~");
    layers[1].contenders[0].round_seconds.high = 2e-3;
    assert_has(run.report.finding(), "takes ~6.00 ms");
    assert_has(run.json(), "pin down 1 of 2 times and speedups. They are marked ~");
}

void a_power_and_a_share_are_marked_when_a_length_is_noisy(void ** /*state*/) {
    Run run("masks");
    const auto last_row_of = [&](const std::string &topic) {
        for (const Table &table : tables_of(run.report))
            if (table.topic == topic) return table.rows.back();
        throw std::out_of_range(topic);
    };
    assert_lacks(last_row_of("growth").at(2), "~");
    assert_string_equal(last_row_of("limits").back().c_str(), "50%");
    run.report.experiments.back().contenders[SKIPPING].round_seconds.high = 2e-3;
    assert_has(last_row_of("growth").at(2), "~");
    assert_string_equal(last_row_of("limits").back().c_str(), "~50%");
    assert_has(last_row_of("masks").at(3), "~1.00");
    assert_has(run.json(), "limit is ~50% for causal prefill of 256 tokens");
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_cache_is_recommended_only_from_a_steady_row),
        cmocka_unit_test(threads_are_recommended_only_from_a_steady_row),
        cmocka_unit_test(a_total_is_marked_when_one_layer_is_noisy),
        cmocka_unit_test(a_power_and_a_share_are_marked_when_a_length_is_noisy),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}

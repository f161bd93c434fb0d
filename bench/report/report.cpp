#include "bench/report/report.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "bench/report/cache_choices.h"
#include "measure/command/text.h"

std::vector<const Experiment *> Report::measured(Section section) const {
    std::vector<const Experiment *> found;
    for (const Experiment &experiment : experiments)
        if (experiment.section == section && experiment.rounds) found.push_back(&experiment);
    return found;
}

std::vector<const Experiment *> Report::measured(const Mask &mask) const {
    std::vector<const Experiment *> found;
    for (const Experiment *experiment : measured(Section::Masks))
        if (experiment->mask.kind == mask.kind) found.push_back(experiment);
    return found;
}

std::string Report::model_name() const {
    const struct model *model = options.subject.model();
    if (!model) return {};
    return *model->name ? printable(model->name) : "unnamed model";
}

std::string shape_text(const struct shape &shape) {
    std::string text = "batch " + std::to_string(shape.batch) + ", " + plural(shape.heads, "head") +
                       " on " + plural(shape.kv_heads, "KV head") + ", width " +
                       std::to_string(shape.width);
    if (shape.value_width != shape.width) text += " (V " + std::to_string(shape.value_width) + ")";
    text += format(", %s", format_of(shape.query_type).name);
    if (shape.key_type != shape.query_type || shape.has_value_type)
        text += " with " + cache_type_text(shape) + " K and V";
    if (shape.precision) text += format(", %s products", lowtri_precision_names[shape.precision]);
    if (shape.softcap) text += format(", softcap %g", shape.softcap);
    return text;
}

static std::string calls_finding(const Subject &subject) {
    const recording &calls = *subject.calls();
    const double steps = 100 * subject.share_of_steps();
    return format(
        "The recorded program spent %s s in %s to lowtri: %.0f%% on prompts and %.0f%% on "
        "generated tokens.",
        figure(calls.seconds).c_str(), plural(calls.summary.call_count, "call").c_str(),
        100 - steps, steps);
}

/* Empty if none of the model was measured. */
static std::string model_finding(const Report &report) {
    std::string text;
    if (const auto totals = report.model_totals(Section::Prompt); !totals.empty())
        text = totals.back().milliseconds() + " ms for a prompt of " +
               plural(totals.back().tokens, "token");
    if (const auto totals = report.model_totals(Section::Decode); !totals.empty())
        text += (text.empty() ? "" : ", and ") + totals.back().milliseconds() +
                " ms for each token generated after " + std::to_string(totals.back().tokens);
    return text.empty() ? text : "This model's attention takes " + text + ".";
}

const Experiment *Report::leading_mask() const {
    const Experiment *longest = nullptr;
    for (const Experiment *experiment : measured(Section::Masks))
        if (!longest || experiment->mask.kind == longest->mask.kind) longest = experiment;
    return longest;
}

std::string Report::mask_finding() const {
    const Experiment *longest = leading_mask();
    if (!longest) return "No mask was timed against full attention in this run.";
    const Speedup speedup = longest->contenders[SKIPPING].speedup.value();
    const std::string at = plural(longest->shape.keys, "token") + ", " + longest->mask.name();
    if (speedup.is_noisy())
        return format("The machine was too noisy for a verdict: at %s attention ran anywhere from "
                      "%.2f to %.2f times as fast as lowtri's own full attention.",
                      at.c_str(), speedup.low, speedup.high);
    return format("At %s attention ran %.2f times as fast as lowtri's own full attention (%g%% "
                  "interval %.2f to %.2f), where counting pairs predicts %.2f.",
                  at.c_str(), speedup.median, 100 * INTERVAL_CONFIDENCE, speedup.low, speedup.high,
                  longest->pair_ratio());
}

std::string Report::finding() const {
    const std::string own =
        options.subject.calls() ? calls_finding(options.subject) : model_finding(*this);
    return (own.empty() ? mask_finding() : own) + " This is attention only, not a whole model.";
}

std::string Report::setting() const {
    return (options.subject.model() ? model_name() + " on " : "") + printable(info.cpu) + ", " +
           info.isa + ", " + plural(info.threads, "thread") + "; " + shape_text(options.shape);
}

static std::vector<std::string> notes_on(const Subject &subject) {
    const assumptions &assumed = subject.stack().assumptions;
    std::vector<std::string> notes(assumed.lines, assumed.lines + assumed.count);
    if (const recording *calls = subject.calls(); calls && calls->training_seconds > 0)
        notes.push_back(format("Backward passes, dropout and reproducible calls took %.0f%% of "
                               "the recorded time. The rest of this report leaves them out.",
                               100 * calls->training_seconds / calls->seconds));
    return notes;
}

std::vector<std::string> Report::notes() const {
    std::vector<std::string> notes = notes_on(options.subject);
    int figures = 0, noisy = 0;
    bool beats_probe = false;
    std::map<std::string, std::map<std::string, std::string>> lengths_left_out;
    for (const Experiment &experiment : experiments) {
        for (const Contender &contender : experiment.contenders) {
            beats_probe |= experiment.rounds && contender.beats_probe() && !contender.own_shape;
            figures += experiment.rounds > 0;
            noisy += experiment.rounds && contender.is_noisy();
            for (const auto &speedup : {contender.speedup, contender.speedup_over_dense}) {
                figures += speedup.has_value();
                noisy += speedup && speedup->is_noisy();
            }
        }
        if (experiment.rounds) continue;
        std::string what = experiment.mask.name();
        if (experiment.section != Section::Masks && experiment.section != Section::Sharing)
            what = format("%s (%s)", name_of(experiment.section), what.c_str());
        std::string &lengths = lengths_left_out[experiment.left_out][what];
        lengths += (lengths.empty() ? "" : ", ") + std::to_string(experiment.shape.keys);
    }
    if (noisy)
        notes.push_back(format(
            "The machine was too noisy to pin down %d of %d times and speedups. They are marked ~, "
            "as is each total that rests on one. Stop other work, or raise --budget.",
            noisy, figures));
    if (beats_probe)
        notes.emplace_back("Some calls beat the probed limit, so a probe was disturbed. Do not "
                           "trust the shares of the limit.");
    for (const auto &[reason, series] : lengths_left_out) {
        std::string note = "Not measured (" + reason + "):";
        for (const auto &[what, lengths] : series)
            note += format(" %s at %s;", what.c_str(), lengths.c_str());
        note.back() = '.';
        notes.push_back(note);
    }
    if (info.profile_status != std::string("loaded"))
        notes.push_back(format("Everything ran on default tiles, since this machine's profile is "
                               "%s. lowtri-tune makes one.",
                               info.profile_status));
    return notes;
}

/* The least-squares slope of log y against log length. */
template <class Y>
static double exponent(const std::vector<const Experiment *> &series, Y y) {
    const auto log_length = [](const Experiment *point) { return std::log(point->shape.keys); };
    double mean = 0, covariance = 0, variance = 0;
    for (const Experiment *point : series) mean += log_length(point) / series.size();
    for (const Experiment *point : series) {
        covariance += (log_length(point) - mean) * std::log(y(point));
        variance += std::pow(log_length(point) - mean, 2);
    }
    return covariance / variance;
}

static Growth fit(const std::string &name, const std::vector<const Experiment *> &series,
                  int entry) {
    return {name,
            series.front()->shape.keys,
            series.back()->shape.keys,
            exponent(series, [=](auto *point) { return point->contenders[entry].median_seconds; }),
            exponent(series, [=](auto *point) { return point->contenders[entry].flops; }),
            std::any_of(series.begin(), series.end(),
                        [=](auto *point) { return point->contenders[entry].is_noisy(); })};
}

std::vector<Growth> Report::growth() const {
    std::vector<Growth> fits;
    for (const Mask &mask : options.masks) {
        std::vector<const Experiment *> series = measured(mask);
        if (series.size() < 3) continue;
        series.erase(series.begin(), series.end() - 3);
        if (fits.empty()) fits.push_back(fit("full", series, FULL));
        fits.push_back(fit(mask.name(), series, SKIPPING));
    }
    return fits;
}

std::string ModelTotal::milliseconds() const {
    return noise_mark(is_noisy) + figure(1e3 * seconds);
}

std::vector<ModelTotal> Report::model_totals(Section section) const {
    /* NaN marks a length at which some kind of layer went unmeasured. */
    std::map<int64_t, ModelTotal> sums;
    for (const Experiment &layer : experiments) {
        if (layer.section != section || !layer.layers) continue;
        const double per_call = layer.rounds ? layer.contenders.front().median_seconds : NAN;
        const int64_t tokens = section == Section::Decode ? layer.shape.queries : 1;
        /* A layer's own batch counts the windows of an image too. */
        const int64_t inputs = options.subject.model() ? options.shape.batch : layer.shape.batch;
        ModelTotal &sum = sums[layer.tokens];
        sum.tokens = layer.tokens;
        sum.seconds += per_call * layer.layers / (tokens * inputs);
        sum.is_noisy |= layer.contenders.front().is_noisy();
    }
    std::vector<ModelTotal> totals;
    for (const auto &[tokens, sum] : sums)
        if (!std::isnan(sum.seconds)) totals.push_back(sum);
    return totals;
}

std::vector<Picture> Report::pictures() const {
    constexpr int64_t LONGEST_LEGIBLE = 1024;
    const auto keep = [](void *tiles, const computed_tile *tile) {
        if (tile->sequence == 0 && tile->kv_head == 0)
            static_cast<std::vector<computed_tile> *>(tiles)->push_back(*tile);
    };
    std::vector<Picture> pictures;
    if (measured(Section::Masks).empty()) return pictures;
    struct shape shape = options.shape;
    shape.queries = shape.keys = std::min(options.lengths.back(), LONGEST_LEGIBLE);
    for (const Mask &mask : options.masks) {
        const MaskedCall masked(lowtri_shape_call(&shape), shape, mask);
        Picture picture{mask, shape.keys, shape.heads / shape.kv_heads, {}, {}};
        picture.counts.size = sizeof picture.counts;
        must(lowtri_visit_tiles, context, &masked.call, nullptr, keep, &picture.tiles,
             &picture.counts);
        pictures.push_back(picture);
    }
    return pictures;
}

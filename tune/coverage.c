#include "tune/coverage.h"

#include "dispatch/api/context.h"

double lowtri_covered_share(const lowtri_context *context, const struct recording *recording) {
    double covered = 0;
    for (int i = 0; i < recording->summary.count; i++) {
        const struct call_tally *tally = &recording->summary.tallies[i];
        const struct problem problem = lowtri_shape_problem(&recording->shapes[i]);
        if (is_plain_inference(&tally->kind) &&
            lowtri_choose_tiling(lowtri_context_chooser(context), &problem).entry)
            covered += seconds_of(tally);
    }
    return covered / recording->seconds;
}

struct interval lowtri_expected_gain(const lowtri_context *context,
                                     const struct recording *recording,
                                     const struct class_gain *gains, int count) {
    const double before = recording->seconds;
    struct interval after = {before, before, before};
    for (int i = 0; i < recording->summary.count; i++) {
        const struct call_tally *tally = &recording->summary.tallies[i];
        const struct problem problem = lowtri_shape_problem(&recording->shapes[i]);
        for (int g = 0; g < count && is_plain_inference(&tally->kind); g++) {
            if (!lowtri_is_same_class(lowtri_context_settings(context), &problem,
                                      &gains[g].problem))
                continue;
            after.median -= seconds_of(tally) * (1 - 1 / gains[g].speedup.median);
            after.low -= seconds_of(tally) * (1 - 1 / gains[g].speedup.low);
            after.high -= seconds_of(tally) * (1 - 1 / gains[g].speedup.high);
        }
    }
    return (struct interval){before / after.median, before / after.low, before / after.high};
}

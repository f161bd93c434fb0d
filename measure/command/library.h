/* The C library as the tools use it: failures throw, and resources free themselves. */
#pragma once

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>

#include <json.h>

extern "C" {
#include "dispatch/api/context.h"
#include "dispatch/api/steered.h"
#include "dispatch/error.h"
#include "dispatch/machine/tiers.h"
#include "dispatch/os/tool_console.h"
#include "dispatch/os/writing.h"
#include "dispatch/profile/json_file.h"
#include "dispatch/profile/names.h"
#include "measure/check/check.h"
#include "measure/config/model.h"
#include "measure/shapes/random.h"
#include "measure/shapes/recording.h"
#include "measure/shapes/workload.h"
#include "measure/timing/forecast.h"
#include "measure/timing/probe.h"
#include "measure/timing/rounds.h"
}

/* Calls a function whose last parameter is a lowtri_error, and throws its message. */
template <class Function, class... Arguments>
void must(Function function, Arguments... arguments) {
    lowtri_error error{};
    if (function(arguments..., &error) != LOWTRI_OK) throw std::runtime_error(error.message);
}

using Context = std::unique_ptr<lowtri_context, decltype(&lowtri_context_destroy)>;

/* Empty strings and zero leave the choice to the environment, then the machine. */
inline Context make_context(const std::string &isa, const std::string &profile, int threads) {
    const lowtri_options options{sizeof options, isa.empty() ? nullptr : isa.c_str(),
                                 profile.empty() ? nullptr : profile.c_str(), threads, "default"};
    lowtri_context *context = nullptr;
    must(lowtri_context_create, &options, &context);
    return {context, lowtri_context_destroy};
}

inline lowtri_info info_of(const lowtri_context *context) {
    lowtri_info info{};
    info.size = sizeof info;
    must(lowtri_context_info, context, &info);
    return info;
}

/* What a shape would run with if there were no profile, and what it does run with. */
inline tiling default_tiling(const lowtri_context *context, const struct shape &shape) {
    const problem asked = lowtri_shape_problem(&shape);
    return lowtri_default_tiling(lowtri_context_chooser(context), &asked);
}

inline tiling chosen_tiling(const lowtri_context *context, const struct shape &shape) {
    const problem asked = lowtri_shape_problem(&shape);
    return lowtri_choose_tiling(lowtri_context_chooser(context), &asked);
}

/* Of a probe. Whatever else runs, and the starting of threads, can only lower a sample. */
template <class Probe>
double best_of(int samples, Probe probe) {
    double best = 0;
    while (samples--) best = std::max(best, probe());
    return best;
}

/* FLOP/s of the context's tier on its threads. */
inline double fma_peak(lowtri_context *context) {
    return best_of(3, [=] {
        return lowtri_probe_best_peak(context, lowtri_context_threads(context),
                                      lowtri_context_kernels(context), false, 0.005);
    });
}

/* The name and value of each variant that is not as usual. */
inline std::string variants_text(variants picked, variants usual, const std::string &before,
                                 const char *between) {
    std::string text;
    for (int row = 0; row < VARIANT_COUNT; row++)
        if (picked.picks[row] != usual.picks[row])
            text += before + variant_table[row].name + between +
                    std::to_string(value_of(picked, variant(row)));
    return text;
}

/* Puts the file's name before whatever `read` throws. A folder stands for the file `name` in it. */
template <class Read>
auto read_named(std::string path, const char *name, Read read) {
    if (name && lowtri_is_folder(path.c_str())) path.append("/").append(name);
    try {
        return read(path.c_str());
    } catch (const std::runtime_error &failure) {
        throw std::runtime_error(path + ": " + failure.what());
    }
}

struct Workload : workload {
    Workload(const lowtri_context *context, const struct shape &of, int sharers = 1) : workload{} {
        must(lowtri_workload_create, context, &of, sharers, this);
    }
    Workload(const Workload &) = delete;
    Workload &operator=(const Workload &) = delete;
    ~Workload() {
        lowtri_workload_destroy(this);
    }
};

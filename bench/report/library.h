/* The C library as the report uses it: failures throw, and resources free themselves. */
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include <json.h>

extern "C" {
#include "dispatch/api/context.h"
#include "dispatch/api/steered.h"
#include "dispatch/machine/tiers.h"
#include "dispatch/os/tool_console.h"
#include "dispatch/os/writing.h"
#include "dispatch/profile/json_file.h"
#include "measure/check.h"
#include "measure/flags.h"
#include "measure/forecast.h"
#include "measure/model.h"
#include "measure/names.h"
#include "measure/probe.h"
#include "measure/random.h"
#include "measure/timing.h"
#include "measure/workload.h"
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

struct Workload : workload {
    Workload(const lowtri_context *context, const struct shape &of, int sharers = 1) : workload{} {
        must(lowtri_workload_create_among, context, &of, 1, sharers, this);
    }
    Workload(const Workload &) = delete;
    Workload &operator=(const Workload &) = delete;
    ~Workload() {
        lowtri_workload_destroy(this);
    }
};

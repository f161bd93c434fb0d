/* The command line, checked and with its defaults settled. */
#pragma once

#include "bench/report/masks.h"

struct Options {
    std::string command;

    Subject subject;
    struct shape shape {};                  /* its bare shape */
    std::vector<int64_t> lengths, contexts; /* rising */
    int64_t queries = 1;
    std::vector<Mask> masks; /* of prefill */
    std::optional<Mask> shared_prefix;
    std::vector<std::string> sections;

    std::string isa, profile;
    int threads = 0;

    double budget_seconds = 0;
    bool may_leave_out = true; /* experiments that do not fit the budget */
    int max_rounds = MAX_ROUNDS;
    std::string out;
    bool prints_tables = false;

    bool self_check = false;
    std::vector<std::string> compare;
    double tolerance_percent = 5;
};

/* Nothing, once it has answered --help or --version. */
std::optional<Options> parse_options(int argc, char **argv);

#include "tune/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "dispatch/error.h"

enum { DEFAULT_BUDGET_SECONDS = 60, MAX_BUDGET_SECONDS = 24 * 60 * 60 };

/* Numbered on from the shape's flags. */
enum flag {
    QUERIES = SHAPE_FLAG_COUNT,
    KEYS,
    BUDGET,
    THREADS,
    PROFILE,
    SHOW,
    HELP,
    VERSION,
    FLAG_COUNT,
};

static const struct flag_help own_flags[FLAG_COUNT] = {
    [QUERIES] = {"--queries", "N", "Tune for one length (--keys; with neither, several lengths)"},
    [KEYS] = {"--keys", "N", "Its keys (--queries)"},
    [BUDGET] = {"--budget", "SECONDS", "Take no longer than this (60)"},
    [THREADS] = {"--threads", "N", "Tune for a host's pool of N threads (as --calls had)"},
    [PROFILE] = {"--profile", "PATH", "The file (LOWTRI_PROFILE, else in the user's cache folder)"},
    [SHOW] = {"--show", NULL, "Tune nothing: explain the machine, the profile and any shape"},
    [HELP] = {"--help", NULL, "Print this"},
    [VERSION] = {"--version", NULL, "Print the version"},
};

static struct flag_help help_of(int flag) {
    return flag < SHAPE_FLAG_COUNT ? lowtri_shape_flag_help(flag, TUNER_USUAL_HEADS)
                                   : own_flags[flag];
}

void lowtri_print_tune_usage(void) {
    printf(
        "usage: lowtri-tune [OPTION...]\n\n"
        "Finds this machine's fastest kernels, tiles and threads, and records them in a profile "
        "that\nlowtri loads. With no calls, model or shape, it tunes for a range of common ones.\n"
        "Defaults are in brackets.\n\n");
    for (int flag = 0; flag < FLAG_COUNT; flag++) {
        const struct flag_help help = help_of(flag);
        printf("%s  %-13s %-8s %s\n", flag == BUDGET ? "\n" : "", help.name,
               help.value ? help.value : "", help.text);
    }
}

static lowtri_status read_budget(const char *text, double *seconds, lowtri_error *error) {
    char *rest = NULL;
    *seconds = strtod(text, &rest);
    if (!*rest && 0 < *seconds && *seconds <= MAX_BUDGET_SECONDS) return LOWTRI_OK;
    return REFUSE(error, "--budget is \"%.64s\"; expected a number of seconds above 0, up to %d",
                  text, MAX_BUDGET_SECONDS);
}

static lowtri_status apply(int flag, const char *text, struct tune_options *options,
                           lowtri_error *error) {
    const char *name = own_flags[flag].name;
    switch (flag) {
    case QUERIES: return lowtri_read_count(name, text, LOWTRI_MAX_TOKENS, &options->queries, error);
    case KEYS: return lowtri_read_count(name, text, LOWTRI_MAX_TOKENS, &options->keys, error);
    case BUDGET: return read_budget(text, &options->budget_seconds, error);
    case THREADS:
        return lowtri_read_count(name, text, LOWTRI_MAX_THREADS, &options->threads, error);
    case PROFILE: return lowtri_read_path(name, text, &options->profile, error);
    case SHOW:
        if (options->action == ACTION_TUNE) options->action = ACTION_SHOW;
        return LOWTRI_OK;
    case HELP: options->action = ACTION_HELP; return LOWTRI_OK;
    case VERSION: options->action = ACTION_VERSION; return LOWTRI_OK;
    default: return lowtri_read_shape_flag(&options->shape, flag, text, error);
    }
}

lowtri_status lowtri_parse_tune_options(int argc, char **argv, struct tune_options *options,
                                        lowtri_error *error) {
    enum { FIRST_CODE = UCHAR_MAX + 1 }; /* getopt's codes below this are letters */
    struct option table[FLAG_COUNT + 1] = {0};
    for (int flag = 0; flag < FLAG_COUNT; flag++) {
        const struct flag_help help = help_of(flag);
        table[flag] =
            (struct option){help.name + sizeof "--" - 1,
                            help.value ? required_argument : no_argument, NULL, FIRST_CODE + flag};
    }
    *options = (struct tune_options){.budget_seconds = DEFAULT_BUDGET_SECONDS};
    for (int code; (code = getopt_long(argc, argv, ":h", table, NULL)) != -1;) {
        if (code == ':') return REFUSE(error, "%.64s needs a value", argv[optind - 1]);
        if (code == '?' && optopt && optopt < FIRST_CODE)
            return REFUSE(error, "unknown option -%c; try --help", optopt);
        if (code == '?') return REFUSE(error, "unknown option %.64s; try --help", argv[optind - 1]);
        TRY(apply(code == 'h' ? HELP : code - FIRST_CODE, optarg, options, error));
    }
    if (optind < argc)
        return REFUSE(error, "unexpected argument \"%.64s\"; try --help", argv[optind]);
    return LOWTRI_OK;
}

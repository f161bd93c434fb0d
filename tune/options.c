#include "tune/options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/error.h"

const char lowtri_tune_usage[] =
    "usage: lowtri-tune [OPTION...]\n"
    "\n"
    "Finds this machine's fastest kernels, tiles and threads, and records them in a profile that\n"
    "lowtri loads. With no model or shape, it tunes for a range of common ones.\n"
    "\n"
    "  --budget SECONDS   take no longer than this (default 60)\n"
    "  --threads N        tune for a host's pool of N threads\n"
    "  --profile PATH     use this file (default: LOWTRI_PROFILE, else the user's cache folder)\n"
    "  --show             tune nothing: explain the machine, the profile, and any model or shape\n"
    "  --model PATH       take the shapes from a Hugging Face config.json, or its folder\n"
    "  --help, --version\n"
    "\n"
    "A shape, in place of a model:\n"
    "  --heads N          query heads (default 32)\n"
    "  --kv-heads N       KV heads (default: as --heads, or 8 without it)\n"
    "  --width N          head width (default 128)\n"
    "  --value-width N    width of V (default: as --width)\n"
    "\n"
    "For a model or a shape:\n"
    "  --queries N, --keys N   one length; each defaults to the other (default: several lengths)\n"
    "\n"
    "For anything:\n"
    "  --type TYPE        of the queries: f32, f16 or bf16\n"
    "  --kv-type TYPE     of K and V: those, q8_0, q4_0 or fp8 (default: as --type)\n"
    "  --precision MODE   default, fast or f32\n";

enum { MAX_BUDGET_SECONDS = 24 * 60 * 60 };

static lowtri_status read_count(const char *flag, const char *text, long long most, int64_t *count,
                                lowtri_error *error) {
    char *rest = NULL;
    *count = strtoll(text, &rest, 10);
    if (!*rest && 1 <= *count && *count <= most) return LOWTRI_OK;
    return REFUSE(error, "%s is \"%.64s\"; expected a whole number from 1 to %lld", flag, text,
                  most);
}

static lowtri_status read_budget(const char *text, double *seconds, lowtri_error *error) {
    char *rest = NULL;
    *seconds = strtod(text, &rest);
    if (!*rest && 0 < *seconds && *seconds <= MAX_BUDGET_SECONDS) return LOWTRI_OK;
    return REFUSE(error, "--budget is \"%.64s\"; expected a number of seconds above 0, up to %d",
                  text, MAX_BUDGET_SECONDS);
}

static lowtri_status read_path(const char *flag, const char *text, const char **path,
                               lowtri_error *error) {
    *path = text;
    return *text ? LOWTRI_OK : REFUSE(error, "%s is empty; expected a path", flag);
}

static lowtri_status read_precision(const char *text, lowtri_precision *precision,
                                    lowtri_error *error) {
    static const char *const names[] = {[LOWTRI_PRECISION_DEFAULT] = "default",
                                        [LOWTRI_PRECISION_FAST] = "fast",
                                        [LOWTRI_PRECISION_F32] = "f32"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        *precision = (lowtri_precision)i;
        if (strcmp(text, names[i]) == 0) return LOWTRI_OK;
    }
    return REFUSE(error, "--precision is \"%.64s\"; expected default, fast or f32", text);
}

enum flag {
    HELP = 'h',
    VERSION = 256,
    SHOW,
    BUDGET,
    THREADS,
    PROFILE,
    MODEL,
    HEADS,
    KV_HEADS,
    WIDTH,
    VALUE_WIDTH,
    QUERIES,
    KEYS,
    TYPE,
    KV_TYPE,
    PRECISION,
};

static const struct option flags[] = {
    {"help", no_argument, NULL, HELP},
    {"version", no_argument, NULL, VERSION},
    {"show", no_argument, NULL, SHOW},
    {"budget", required_argument, NULL, BUDGET},
    {"threads", required_argument, NULL, THREADS},
    {"profile", required_argument, NULL, PROFILE},
    {"model", required_argument, NULL, MODEL},
    {"heads", required_argument, NULL, HEADS},
    {"kv-heads", required_argument, NULL, KV_HEADS},
    {"width", required_argument, NULL, WIDTH},
    {"value-width", required_argument, NULL, VALUE_WIDTH},
    {"queries", required_argument, NULL, QUERIES},
    {"keys", required_argument, NULL, KEYS},
    {"type", required_argument, NULL, TYPE},
    {"kv-type", required_argument, NULL, KV_TYPE},
    {"precision", required_argument, NULL, PRECISION},
    {0},
};

static lowtri_status apply(enum flag flag, const char *text, struct tune_options *options,
                           lowtri_error *error) {
    struct shape *shape = &options->shape;
    switch (flag) {
    case HELP: options->action = ACTION_HELP; break;
    case VERSION: options->action = ACTION_VERSION; break;
    case SHOW:
        if (options->action == ACTION_TUNE) options->action = ACTION_SHOW;
        break;
    case BUDGET: return read_budget(text, &options->budget_seconds, error);
    case THREADS:
        return read_count("--threads", text, LOWTRI_MAX_THREADS, &options->threads, error);
    case PROFILE: return read_path("--profile", text, &options->profile, error);
    case MODEL: return read_path("--model", text, &options->model, error);
    case HEADS: return read_count("--heads", text, INT32_MAX, &shape->heads, error);
    case KV_HEADS: return read_count("--kv-heads", text, INT32_MAX, &shape->kv_heads, error);
    case WIDTH: return read_count("--width", text, LOWTRI_MAX_WIDTH, &shape->width, error);
    case VALUE_WIDTH:
        return read_count("--value-width", text, LOWTRI_MAX_WIDTH, &shape->value_width, error);
    case QUERIES: return read_count("--queries", text, LOWTRI_MAX_TOKENS, &shape->queries, error);
    case KEYS: return read_count("--keys", text, LOWTRI_MAX_TOKENS, &shape->keys, error);
    case TYPE:
        options->has_query_type = true;
        return lowtri_shape_parse_type(text, "--type", &shape->query_type, error);
    case KV_TYPE:
        options->has_key_type = true;
        return lowtri_shape_parse_type(text, "--kv-type", &shape->key_type, error);
    case PRECISION: return read_precision(text, &shape->precision, error);
    }
    return LOWTRI_OK;
}

lowtri_status lowtri_parse_tune_options(int argc, char **argv, struct tune_options *options,
                                        lowtri_error *error) {
    *options = (struct tune_options){.budget_seconds = 60};
    for (int flag; (flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
        if (flag == ':') return REFUSE(error, "%.64s needs a value", argv[optind - 1]);
        if (flag == '?' && optopt && optopt < VERSION)
            return REFUSE(error, "unknown option -%c; try --help", optopt);
        if (flag == '?') return REFUSE(error, "unknown option %.64s; try --help", argv[optind - 1]);
        TRY(apply((enum flag)flag, optarg, options, error));
    }
    if (optind < argc)
        return REFUSE(error, "unexpected argument \"%.64s\"; try --help", argv[optind]);
    const struct shape *shape = &options->shape;
    if (options->model && (shape->heads || shape->kv_heads || shape->width || shape->value_width))
        return REFUSE(error, "--model gives the heads and widths, so leave their flags out");
    return LOWTRI_OK;
}

/* Which layers attend, and how far back. Every family of models says this in its own way. */
#include <string.h>

#include "dispatch/error.h"
#include "measure/config.h"

enum { NO_ATTENTION = LAYER_KINDS };

static int kind_named(const char *name) {
    static const struct {
        const char *name;
        int kind;
    } kinds[] = {
        {"full_attention", LAYER_GLOBAL},
        {"attention", LAYER_GLOBAL},
        {"global", LAYER_GLOBAL},
        {"hybrid", LAYER_GLOBAL},
        {"sliding_attention", LAYER_WINDOW},
        {"local", LAYER_WINDOW},
        {"chunked_attention", LAYER_CHUNKED},
        {"linear_attention", NO_ATTENTION},
        {"mamba", NO_ATTENTION},
        {"conv", NO_ATTENTION},
    };
    for (size_t i = 0; name && i < sizeof kinds / sizeof *kinds; i++)
        if (strcmp(name, kinds[i].name) == 0) return kinds[i].kind;
    return -1;
}

/* False when the config has no list of layers. */
static bool count_listed(struct config *config, int64_t total, struct model *model) {
    const char *const *key = KEYS("layer_types", "attention_layers", "layers_block_type");
    while (*key && !lowtri_config_value(config, *key)) key++;
    if (!*key) return false;
    json_object *list = lowtri_config_value(config, *key);
    if (!json_object_is_type(list, json_type_array) ||
        (int64_t)json_object_array_length(list) != total) {
        lowtri_config_reject(config, *key, list, "a list with one entry for each layer");
        return true;
    }
    for (int64_t layer = 0; layer < total; layer++) {
        json_object *entry = json_object_array_get_idx(list, (size_t)layer);
        const int kind = kind_named(json_object_get_string(entry));
        if (kind < 0)
            lowtri_config_reject(config, "a layer's type", entry,
                                 "full, sliding, chunked or linear_attention");
        else if (kind != NO_ATTENTION)
            model->layers[kind]++;
    }
    return true;
}

static int64_t count_windowed(struct config *config, int64_t total) {
    /* Every so many layers, one is global. */
    const int64_t period =
        lowtri_config_count(config, KEYS("_sliding_window_pattern", "sliding_window_pattern"), 0);
    if (period) return total - total / period;
    /* Despite its name, this counts the global layers that come first. */
    const int64_t global = lowtri_config_count(config, KEYS("max_window_layers"), 0);
    return global < total ? total - global : 0;
}

/* Hybrids attend in some layers only: those starred, those listed, or one in so many. */
static int64_t count_attending(struct config *config, int64_t total) {
    const char *pattern = lowtri_config_text(config, KEYS("hybrid_override_pattern"));
    if (*pattern) {
        for (total = 0; *pattern; pattern++) total += *pattern == '*';
        return total;
    }
    for (const char *const *key = KEYS("attn_layer_indices", "full_attn_idxs"); *key; key++) {
        json_object *list = lowtri_config_value(config, *key);
        if (json_object_is_type(list, json_type_array))
            return (int64_t)json_object_array_length(list);
        if (list) lowtri_config_reject(config, *key, list, "a list");
    }
    const int64_t period =
        lowtri_config_count(config, KEYS("attn_layer_period", "full_attention_interval"), 0);
    if (!period) return total;
    const int64_t first = lowtri_config_count(config, KEYS("attn_layer_offset"), period - 1);
    return first < total ? (total - first + period - 1) / period : 0;
}

static void count_by_rule(struct config *config, int64_t total, struct model *model) {
    if (model->chunk) {
        const int64_t global_period =
            lowtri_config_count(config, KEYS("no_rope_layer_interval"), 4);
        model->layers[LAYER_CHUNKED] = total - (global_period ? total / global_period : 0);
    } else if (model->window) {
        model->layers[LAYER_WINDOW] = count_windowed(config, total);
    }
    model->layers[LAYER_GLOBAL] =
        total - model->layers[LAYER_WINDOW] - model->layers[LAYER_CHUNKED];
}

/* Layers with no reach set are global, and a reach with no layers is none. */
static void settle(struct model *model, enum layer_kind kind, int64_t *reach) {
    if (*reach && model->layers[kind]) return;
    model->layers[LAYER_GLOBAL] += model->layers[kind];
    model->layers[kind] = *reach = 0;
}

void lowtri_config_layers(struct config *config, struct model *model) {
    const int64_t total = lowtri_config_count(
        config, KEYS("num_hidden_layers", "n_layer", "n_layers", "num_layers"), 0);
    if (!total && config->status == LOWTRI_OK)
        config->status = REFUSE(config->error, "num_hidden_layers (or n_layer) is missing or zero");
    if (lowtri_config_flag(config, "use_sliding_window", true))
        model->window = lowtri_config_count(config, KEYS("sliding_window", "window_size"), 0);
    model->chunk = lowtri_config_count(config, KEYS("attention_chunk_size"), 0);
    if (!count_listed(config, total, model))
        count_by_rule(config, count_attending(config, total), model);
    settle(model, LAYER_WINDOW, &model->window);
    settle(model, LAYER_CHUNKED, &model->chunk);
    if (!model->layers[LAYER_GLOBAL] && !model->window && !model->chunk &&
        config->status == LOWTRI_OK)
        config->status = REFUSE(config->error, "none of its layers has softmax attention");
}

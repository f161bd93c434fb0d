/* Which layers attend, and how far back. Every family of models says this in its own way. */
#include <string.h>

#include "dispatch/error.h"
#include "measure/config/values.h"

enum { NO_ATTENTION = LAYER_KINDS, INDEXED };

struct stack {
    struct config config; /* at one layer after another */
    json_object *types;   /* a name for each layer, or a cycle of them; may be NULL */
    const char *pattern;  /* a character for each layer; may be empty */
};

static int kind_named(const struct config *config, json_object *entry) {
    const char *name =
        json_object_is_type(entry, json_type_string) ? json_object_get_string(entry) : "";
    if (lowtri_is_among(name, "full_attention attention global hybrid")) return LAYER_GLOBAL;
    if (lowtri_is_among(name, "sliding_attention hybrid_sliding local")) return LAYER_WINDOW;
    if (lowtri_is_among(name, "chunked_attention")) return LAYER_CHUNKED;
    if (lowtri_is_among(name, "indexed_attention deepseek_sparse_attention")) return INDEXED;
    if (lowtri_is_among(name, "linear_attention mamba conv recurrent mlp moe")) return NO_ATTENTION;
    if (lowtri_is_among(name, "*_attention"))
        lowtri_assume(config, "its %.60s layers see every key", name);
    else
        lowtri_config_reject(config, "a layer's type", entry,
                             "full, sliding, chunked or linear_attention");
    return LAYER_GLOBAL;
}

/* Hybrids attend in some layers only: those starred, those listed, or one in so many. */
static bool attends(const struct stack *stack) {
    const struct config *config = &stack->config;
    const int64_t index = config->index;
    const struct config linear = lowtri_config_part(config, KEYS("linear_attn_config"));
    json_object *from_one = lowtri_config_list(&linear, KEYS("full_attn_layers"));
    json_object *from_zero =
        lowtri_config_list(config, KEYS("attn_layer_indices", "full_attn_idxs"));
    const int64_t period = lowtri_config_count(
        config, KEYS("attn_layer_period", "full_attention_interval", "layer_group_size"), 0);
    const int64_t first = lowtri_config_count(config, KEYS("attn_layer_offset"), period - 1);
    if (*stack->pattern) return stack->pattern[index] == '*';
    if (from_one) return lowtri_has_index(from_one, index + 1);
    /* Null in Bamba's list means none. */
    if (from_zero || json_object_object_get_ex(config->object, "attn_layer_indices", NULL))
        return lowtri_has_index(from_zero, index);
    return !period || index % period == first;
}

static int64_t chunk_of(const struct config *config) {
    return lowtri_config_count(config, KEYS("attention_chunk_size"), 0);
}

static int64_t window_of(const struct config *config) {
    const int64_t window = lowtri_config_count(
        config,
        KEYS("sliding_window", "sliding_window_size", "attention_window_size", "window_size"), 0);
    const int64_t both_sides = lowtri_config_count(config, KEYS("local_attention"), 0);
    return lowtri_config_flag(config, "use_sliding_window", true) && window ? window
                                                                            : both_sides / 2;
}

static int kind_by_rule(const struct stack *stack) {
    const struct config *config = &stack->config;
    const int64_t index = config->index;
    const int64_t unchunked = lowtri_config_count(config, KEYS("no_rope_layer_interval"), 4);
    const int64_t period = lowtri_config_count(
        config,
        KEYS("_sliding_window_pattern", "global_attn_every_n_layers", "sliding_window_pattern"), 0);
    /* Despite its name, this counts the global layers that come first. */
    const int64_t leading = lowtri_config_count(config, KEYS("max_window_layers"), 0);
    const int64_t first_global =
        lowtri_config_count(config, KEYS("first_global_layer"), period - 1);
    if (!attends(stack)) return NO_ATTENTION;
    if (lowtri_config_list(config, KEYS("hybrid_layer_pattern"))) {
        lowtri_assume(config, "hybrid_layer_pattern has 0 for a global layer, and 1 for a window");
        return lowtri_config_count(config, KEYS("hybrid_layer_pattern"), 0) ? LAYER_WINDOW
                                                                            : LAYER_GLOBAL;
    }
    if (chunk_of(config)) { /* despite its name, the list has 1 for a layer with RoPE and chunks */
        const bool by_interval = !unchunked || (index + 1) % unchunked;
        return lowtri_config_count(config, KEYS("no_rope_layers"), by_interval) ? LAYER_CHUNKED
                                                                                : LAYER_GLOBAL;
    }
    return (period ? index % period == first_global : index < leading) ? LAYER_GLOBAL
                                                                       : LAYER_WINDOW;
}

static int kind_of(const struct stack *stack) {
    const struct config *config = &stack->config;
    /* These see an image, and are skipped for text. */
    if (lowtri_has_index(lowtri_config_list(config, KEYS("cross_attention_layers")), config->index))
        return NO_ATTENTION;
    if (!stack->types) return kind_by_rule(stack);
    const size_t place = (size_t)config->index % json_object_array_length(stack->types);
    return kind_named(config, json_object_array_get_idx(stack->types, place));
}

static lowtri_status read_stack(const struct config *config, struct stack *stack) {
    *stack = (struct stack){.config = *config};
    const char *const *type_keys = KEYS("layer_types", "attention_layers", "layers_block_type");
    stack->types = lowtri_config_list(config, type_keys);
    stack->pattern = lowtri_config_text(config, KEYS("hybrid_override_pattern"));
    const int64_t listed = stack->types ? (int64_t)json_object_array_length(stack->types) : 0;
    int64_t depth =
        lowtri_config_count(config,
                            KEYS("num_hidden_layers", "n_layer", "n_layers", "num_layers", "layers",
                                 "depth", "num_transformer_layers"),
                            listed);
    const char *key = NULL;
    if (stack->types && listed != depth) {
        lowtri_config_value(config, type_keys, &key);
        lowtri_config_reject(config, key, stack->types, "a list with one entry for each layer");
    }
    if (!stack->types && *stack->pattern) depth = (int64_t)strlen(stack->pattern);
    if (!stack->types) stack->types = lowtri_config_list(config, KEYS("block_types"));
    if (stack->types && !json_object_array_length(stack->types)) stack->types = NULL;
    stack->config.depth = depth;
    json_object *heads = lowtri_config_value(config, HEAD_KEYS, &key);
    if (json_object_is_type(heads, json_type_array) &&
        lowtri_config_value(config, KEYS("depths"), NULL))
        lowtri_config_reject(config, key, heads,
                             "one number, since these stages are not known here; give --calls");
    TRY(config->reading->status);
    if (depth >= 1 && depth <= MAX_LAYERS) return LOWTRI_OK;
    return REFUSE(config->reading->error,
                  "num_hidden_layers (or n_layer) is missing, zero or over %d", MAX_LAYERS);
}

void lowtri_add_layers(struct reading *reading, const struct layer *layer, int64_t count) {
    struct model *model = reading->model;
    int i = 0;
    while (i < model->group_count && memcmp(&model->groups[i].layer, layer, sizeof *layer) != 0)
        i++;
    if (i == MAX_LAYER_GROUPS) {
        reading->status =
            REFUSE(reading->error, "its layers have more than %d shapes", MAX_LAYER_GROUPS);
        return;
    }
    model->group_count += i == model->group_count;
    model->groups[i] = (struct layer_group){*layer, model->groups[i].count + count};
}

void lowtri_read_layers(const struct config *config, enum layer_role role) {
    struct reading *reading = config->reading;
    if (reading->status != LOWTRI_OK) return;
    if (!lowtri_config_value(config, HEAD_KEYS, NULL)) {
        reading->status =
            REFUSE(reading->error, "it has no attention, or none under keys that are known here, "
                                   "such as num_attention_heads; if it has, give --calls");
        return;
    }
    if (lowtri_config_value(config, KEYS("stage_stride"), NULL)) {
        lowtri_read_stages(config);
        return;
    }
    struct stack stack;
    reading->status = read_stack(config, &stack);
    config = &stack.config;
    const int64_t repeats = lowtri_config_count(config, KEYS("attentions_in_a_layer"), 1);
    const int64_t picked_keys = lowtri_config_count(config, KEYS("keep_window_size"), 0);
    const bool is_always_local = lowtri_config_flag(config, "attention_is_local", false);
    for (; reading->status == LOWTRI_OK && config->index < config->depth; stack.config.index++) {
        struct layer layer = {.role = role, .kind = kind_of(&stack)};
        const int64_t window = window_of(config), chunk = chunk_of(config);
        if (layer.kind == NO_ATTENTION || !repeats) continue;
        if (layer.kind == INDEXED) {
            layer.kind = LAYER_GLOBAL;
            layer.picked_keys =
                lowtri_config_count(config, KEYS("index_topk", "indexer_budget"), 0);
            if (!layer.picked_keys) lowtri_assume(config, "its indexer picks every key");
        }
        if (picked_keys) layer.picked_keys = picked_keys;
        if (is_always_local) layer.kind = LAYER_WINDOW;
        if (layer.kind == LAYER_WINDOW) layer.reach = window;
        if (layer.kind == LAYER_CHUNKED) layer.reach = chunk;
        if (role == ROLE_ENCODER) lowtri_read_patch_window(config, &layer);
        if (role == ROLE_CROSS || !layer.reach) layer.kind = layer.reach = LAYER_GLOBAL;
        lowtri_read_heads(*config, &layer);
        if (!layer.reach) layer.kind = LAYER_GLOBAL;
        if (role == ROLE_ENCODER && layer.kind == LAYER_WINDOW) layer.reach = 2 * layer.reach + 1;
        if (role != ROLE_DECODER && lowtri_config_flag(config, "fills_source_positions", false))
            layer.fixed_keys = lowtri_config_count(config, KEYS("max_source_positions"), 0);
        if (reading->status == LOWTRI_OK) lowtri_add_layers(reading, &layer, repeats);
    }
}

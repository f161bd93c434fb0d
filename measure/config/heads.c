/* The heads and widths of one layer. */
#include <stdio.h>

#include "dispatch/error.h"
#include "measure/config/values.h"

/* transformers pads the indices of per_layer_config with zeros. */
static json_object *own_values(const struct config *config) {
    const struct config all = lowtri_config_part(config, KEYS("per_layer_config"));
    char names[3][24];
    for (int i = 0; i < 3; i++)
        (void)snprintf(names[i], sizeof *names, "%0*lld", i + 1, (long long)config->index);
    return lowtri_config_part(&all, KEYS(names[0], names[1], names[2])).object;
}

static int64_t read_kv_heads(struct config config, int64_t heads) {
    const struct config nested = lowtri_config_part(&config, KEYS("attn_config"));
    /* Gemma 4's global layers have KV heads of their own only where K and V share weights. */
    const bool has_own = lowtri_config_flag(&config, "attention_k_eq_v", true);
    const char *const *keys =
        KEYS("num_key_value_heads", "num_kv_heads", "n_head_kv", "n_kv_heads", "num_query_groups");
    int64_t count = lowtri_config_count(&config, keys, heads);
    if (!has_own) {
        config.prefixes[0] = NULL;
        count = lowtri_config_count(&config, keys, heads);
    }
    if (lowtri_config_flag(&config, "multi_query", false) &&
        !lowtri_config_flag(&config, "new_decoder_architecture", false))
        return 1;
    const int64_t groups = lowtri_config_count(&config, KEYS("multi_query_group_num"), 1);
    if (lowtri_config_flag(&config, "multi_query_attention", false)) return groups;
    return lowtri_config_count(&nested, KEYS("kv_n_heads"), count);
}

static lowtri_status read_latent_widths(const struct config *config, int64_t rank,
                                        struct layer *layer) {
    const int64_t plain = lowtri_config_count(config, KEYS("qk_nope_head_dim"), 0);
    const int64_t rotary = lowtri_config_count(config, KEYS("qk_rope_head_dim"), 0);
    layer->kv_heads = layer->heads;
    layer->width = plain + rotary;
    layer->value_width = lowtri_config_count(config, KEYS("v_head_dim"), plain);
    layer->latent_width = rank + rotary;
    layer->latent_value_width = rank;
    TRY(config->reading->status);
    if (plain) return LOWTRI_OK;
    return REFUSE(config->reading->error, "kv_lora_rank is set, but qk_nope_head_dim is not");
}

static lowtri_status read_widths(const struct config *config, struct layer *layer) {
    lowtri_error *error = config->reading->error;
    layer->width = lowtri_config_count(
        config, KEYS("head_dim", "attention_head_dim", "kv_channels", "d_kv", "d_head", "dim_head"),
        0);
    const int64_t rank = lowtri_config_count(config, KEYS("kv_lora_rank"), 0);
    TRY(config->reading->status);
    if (layer->heads <= 0) return REFUSE(error, "num_attention_heads (or n_head) is zero");
    if (rank) return read_latent_widths(config, rank, layer);
    if (!layer->width) {
        const int64_t hidden =
            lowtri_config_count(config,
                                lowtri_config_flag(config, "hidden_size_is_of_output", false)
                                    ? KEYS("embed_dim")
                                    : KEYS("true_hidden_size", "hidden_size", "n_embd", "n_embed",
                                           "d_model", "dim", "embed_dim", "emb_dim"),
                                0);
        TRY(config->reading->status);
        if (!hidden) return REFUSE(error, "it has neither head_dim nor hidden_size");
        if (hidden % layer->heads)
            return REFUSE(error,
                          "it has no head_dim, and %lld heads do not divide hidden_size %lld",
                          (long long)layer->heads, (long long)hidden);
        layer->width = hidden / layer->heads;
    }
    layer->value_width = lowtri_config_count(config, KEYS("v_head_dim"), layer->width);
    return config->reading->status;
}

void lowtri_read_heads(struct config config, struct layer *layer) {
    config.own = own_values(&config);
    config.prefixes[0] = layer->role == ROLE_CROSS     ? "cross_"
                         : layer->kind == LAYER_WINDOW ? "swa_"
                                                       : "global_";
    config.prefixes[1] = layer->kind == LAYER_WINDOW ? "sliding_" : NULL;
    layer->heads = lowtri_config_count(&config, KEYS("num_attention_heads_per_layer"),
                                       lowtri_config_count(&config, HEAD_KEYS, 0));
    layer->kv_heads = lowtri_config_count(&config, KEYS("num_key_value_heads_per_layer"),
                                          read_kv_heads(config, layer->heads));
    if (layer->role == ROLE_CROSS && lowtri_config_flag(&config, "cross_kv_heads_are_heads", false))
        layer->kv_heads = layer->heads;
    if (layer->kind == LAYER_WINDOW) {
        layer->kv_heads *= lowtri_config_count(&config, KEYS("window_kv_heads_factor"), 1);
        const struct config own = {.reading = config.reading, .object = config.own};
        layer->reach = lowtri_config_count(&own, KEYS("sliding_window"), layer->reach);
    }
    config.reading->status = read_widths(&config, layer);
}

/* The keys of a config that bear on attention, and that the reader did not understand. */
#include <stdio.h>
#include <string.h>

#include "measure/config/values.h"

static const char BEARS_ON_ATTENTION[] =
    "*attention* *attn* *att_* *head* *window* *sliding* *kv* *quer* *chunk* *causal* "
    "*bidirectional* *loop* *_ratio *ratios *latents *radius* local_* index_topk* indexer_budget "
    "*sparse_block* *layer_type* *layers_type* *global_layers* *recurrent* context_size hybrid_* "
    "*layer_pattern* *layers_pattern* *block_type* *mixer* swa_* *_swa *_swa_* mla_* *_mla nsa_* "
    "*_nsa dsa_* moba_* *gqa* *mqa* *sparse_config prefix_lm *left_context* "
    "*right_context* *lookahead* look_ahead_* *global_token* *global_block* *sink_token* "
    "*sink_size";

/* These look so, but change no shape and no mask. Some are read where they apply. */
static const char HARMLESS[] =
    "kv_source_layers index_head_dim index_n_heads index_num_heads indexer_head_dim "
    "indexer_kv_heads indexer_n_heads indexer_compress_ratio *drop* *norm* *bias* *_eps *token_id "
    "*token_index *scal* *multiplier *alpha_factor *beta_factor *gate* *init* *loss* *mamba* "
    "*ssm* linear_num_* linear_head_dim linear_key_head_dim linear_value_head_dim *mlp* *ffn* "
    "*moe* *expert* *conv* *rope* *rotary* *relative_* *in_fp32 *implementation* *flash* *_sinks "
    "*output_attentions chunk_size chunk_size_feed_forward chunk_size_lm_head *lm_head* *use_head "
    "id2label label2id quantization_config auto_map return_dict model_type _name_or_path alibi "
    "attn_impl *auxiliary_head *quantile_head qk_ln head_hidden_size head_in_index "
    "prediction_head_size pruned_heads *ngram* mtp_* *clip_qkv parallel_attn "
    "attn_temperature_tuning num_kv_shared_layers attention_hidden_size qk_head_dim *mask_ratio "
    "*hidden_ratio *expansion_ratio use_entity_aware_attention pos_att_type share_att_key "
    "*_bottleneck post_attention_groups *sampling_ratios trim_right_ratio pixel_shuffle_ratio "
    "fast_qkv *head_config resampler_* num_mel_attn_blocks add_cross_attention swa_num_* "
    "swa_head_dim swa_v_head_dim num_sliding_* global_head_dim num_global_key_value_heads "
    "cross_attention_hidden_size index_topk_blocks pretrained_window_sizes seconds_per_chunk "
    "index_num_sink_tokens dtype torch_dtype transformers_version";

/* The paths of linear layers' keys, and of the encoders that are left out beside a language model.
 */
static const char OF_OTHER_LAYERS[] =
    "vision_config audio_config *_encoder_config "
    "linear_attn_config.head_dim linear_attn_config.num_heads linear_attn_config.kda_layers";

/* Beside a language model, other keys are of the parts that are left out. */
static const char REACHES_INTO_A_PART[] =
    "attention* attn* *_attention *_attn *attention_config *attn_config *sliding* *causal* "
    "*layer_pattern* *layer_types";

/* These are harmless too, where another key's JSON is among the patterns. */
static const struct {
    const char *keys, *other_key, *patterns;
} conditions[] = {
    {"*sliding_window_pattern max_window_layers global_attn_every_n_layers "
     "global_attention_every_n_layers attn_layer_* full_attn_idxs full_attention_interval "
     "hybrid_layer_ids hybrid_layer_pattern",
     "layer_types", "[*"},
    {"attn_layer_* hybrid_layer_ids", "layers_block_type", "[*"},
    {"prefix_lm", "model_type", "hrm_text"}, /* causal unless the input marks a prefix */
    {"attention_types", "attention_layers", "[*"},
    {"decoder_num_attention_heads", "architectures", "*Model\"* *Classification\"*"},
    {"encoder_attention_heads", "is_decoder", "true"},
    {"speech_encoder_* t2u_*", "architectures", "*ForTextToText\"*"},
    {"num_key_value_attention_heads num_first_full_* num_last_full_*",
     "num_key_value_heads_per_layer", "[*"},
};

/* These values switch nothing on, though they may switch a causal mask off. */
static bool is_set(const char *key, json_object *value) {
    return (value && lowtri_is_among(key, "*causal*")) ||
           !lowtri_is_among(json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN),
                            "null false 0 0.0 [] {} \"\" \"original_full\" "
                            "\"multihead_attention\"");
}

static bool is_harmless(const struct config *config, const char *key) {
    for (size_t i = 0; i < sizeof conditions / sizeof *conditions; i++) {
        if (!lowtri_is_among(key, conditions[i].keys)) continue;
        json_object *other = lowtri_config_value(config, KEYS(conditions[i].other_key), NULL);
        if (other && lowtri_is_among(json_object_get_string(other), conditions[i].patterns))
            return true;
    }
    return lowtri_is_among(key, HARMLESS);
}

enum { LIST_BYTES = 160 };

struct doubts {
    const struct config *config;
    char keys[LIST_BYTES]; /* for the next line */
};

static void state(struct doubts *doubts) {
    if (*doubts->keys) lowtri_assume(doubts->config, "these keys change nothing: %s", doubts->keys);
    *doubts->keys = '\0';
}

/* The items of a list share their paths. */
static void doubt(struct doubts *doubts, const char *path) {
    if (lowtri_mark_seen(doubts->config->reading, NULL, path)) return;
    if (strlen(doubts->keys) + strlen(", ") + strlen(path) >= LIST_BYTES) state(doubts);
    const size_t used = strlen(doubts->keys);
    (void)snprintf(doubts->keys + used, LIST_BYTES - used, "%s%s", used ? ", " : "", path);
}

static bool has_keys(json_object *value) {
    while (json_object_is_type(value, json_type_array)) value = json_object_array_get_idx(value, 0);
    return json_object_is_type(value, json_type_object);
}

/* Such as a codec. Only one part of a config is read. */
static bool is_another_model(json_object *value) {
    json_object *type = NULL;
    return json_object_object_get_ex(value, "model_type", &type) &&
           json_object_get_string_len(type) > 0;
}

/* Under a key that bears on attention, such as attn_config, every key does. */
static void search(struct doubts *doubts, json_object *holder, const char *path, bool all_bear) {
    if (json_object_is_type(holder, json_type_array))
        for (size_t i = 0; i < json_object_array_length(holder); i++)
            search(doubts, json_object_array_get_idx(holder, i), path, all_bear);
    if (!json_object_is_type(holder, json_type_object)) return;
    json_object_object_foreach(holder, key, value) {
        const bool was_seen = lowtri_mark_seen(doubts->config->reading, holder, key);
        const bool bears = all_bear || lowtri_is_among(key, BEARS_ON_ATTENTION);
        char inner[LIST_BYTES];
        (void)snprintf(inner, sizeof inner, "%s%s%s", path, *path ? "." : "", key);
        if (is_harmless(doubts->config, key) || lowtri_is_among(inner, OF_OTHER_LAYERS)) continue;
        if (!bears && is_another_model(value)) continue;
        if (has_keys(value))
            search(doubts, value, inner, bears);
        else if (bears && !was_seen && is_set(key, value))
            doubt(doubts, inner);
    }
}

void lowtri_doubt_unread_keys(const struct config *config) {
    struct doubts doubts = {.config = config};
    search(&doubts, config->object, "", false);
    state(&doubts);
}

void lowtri_doubt_outer_keys(const struct config *part, json_object *root) {
    struct doubts doubts = {.config = part};
    json_object_object_foreach(root, key, value) {
        const bool is_copy = json_object_object_get_ex(part->object, key, NULL);
        if (!is_copy && lowtri_is_among(key, REACHES_INTO_A_PART) && !is_harmless(part, key) &&
            is_set(key, value))
            doubt(&doubts, key);
    }
    state(&doubts);
}

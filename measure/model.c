#include "measure/model.h"

#include <stdio.h>
#include <string.h>

#include "dispatch/error.h"
#include "dispatch/os/tool_files.h"
#include "measure/config.h"
#include "measure/weights_file.h"

/* A nested text_config is saved without the values that its class in transformers defaults to. */
static const struct {
    const char *model_type, *defaults;
} families[] = {
    {"llama", "{'num_attention_heads': 32, 'hidden_size': 4096, 'num_hidden_layers': 32}"},
    {"mistral", "{'num_attention_heads': 32, 'num_key_value_heads': 8, 'hidden_size': 4096,"
                " 'num_hidden_layers': 32, 'sliding_window': 4096}"},
    {"qwen2", "{'num_attention_heads': 32, 'hidden_size': 4096, 'num_hidden_layers': 32,"
              " 'use_sliding_window': false, 'sliding_window': 4096, 'max_window_layers': 28}"},
    {"qwen3", "{'head_dim': 128, 'use_sliding_window': false, 'max_window_layers': 28}"},
    {"gemma", "{'head_dim': 256}"},
    {"gemma2", "{'num_attention_heads': 8, 'num_key_value_heads': 4, 'head_dim': 256,"
               " 'num_hidden_layers': 26, 'sliding_window': 4096, 'sliding_window_pattern': 2,"
               " 'attn_logit_softcapping': 50}"},
    {"gemma3_text", "{'num_attention_heads': 8, 'num_key_value_heads': 4, 'head_dim': 256,"
                    " 'num_hidden_layers': 26, 'sliding_window': 4096,"
                    " 'sliding_window_pattern': 6}"},
    {"cohere2", "{'sliding_window': 4096, 'sliding_window_pattern': 4}"},
    {"gpt_oss", "{'sliding_window': 128, 'sliding_window_pattern': 2}"},
    {"falcon", "{'multi_query': true}"},
    {"gpt_bigcode", "{'multi_query': true}"},
};

static json_object *family_defaults(const char *model_type) {
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        if (strcmp(model_type, families[i].model_type) == 0)
            return json_tokener_parse(families[i].defaults);
    return NULL;
}

static void copy_name(const char *name, struct model *model) {
    size_t length = strnlen(name, sizeof model->name - 1);
    while (length && (name[length] & 0xc0) == 0x80) length--; /* never cut inside a character */
    for (size_t i = 0; i < length; i++)
        model->name[i] = (char)((unsigned char)name[i] < ' ' || name[i] == 0x7f ? ' ' : name[i]);
}

static void read_type(struct config *config, struct model *model) {
    const char *name = lowtri_config_text(config, KEYS("dtype", "torch_dtype"));
    if (strcmp(name, "float32") == 0) model->type = LOWTRI_F32;
    if (strcmp(name, "float16") == 0) model->type = LOWTRI_F16;
    if (strcmp(name, "bfloat16") == 0) model->type = LOWTRI_BF16;
}

static int64_t read_kv_heads(struct config *config, int64_t heads) {
    if (lowtri_config_flag(config, "multi_query", false) &&
        !lowtri_config_flag(config, "new_decoder_architecture", false))
        return 1;
    if (lowtri_config_flag(config, "multi_query_attention", false))
        return lowtri_config_count(config, KEYS("multi_query_group_num"), 1);
    struct config nested = {lowtri_config_value(config, "attn_config"), NULL, config->status,
                            config->error};
    heads = lowtri_config_count(&nested, KEYS("kv_n_heads"), heads);
    config->status = nested.status;
    return lowtri_config_count(config, KEYS("num_key_value_heads", "num_kv_heads", "n_head_kv"),
                               heads);
}

static lowtri_status read_latent_heads(struct config *config, int64_t rank, struct model *model) {
    const int64_t plain = lowtri_config_count(config, KEYS("qk_nope_head_dim"), 0);
    const int64_t rotary = lowtri_config_count(config, KEYS("qk_rope_head_dim"), 0);
    model->kv_heads = model->heads;
    model->width = plain + rotary;
    model->value_width = lowtri_config_count(config, KEYS("v_head_dim"), plain);
    model->latent_width = rank + rotary;
    model->latent_value_width = rank;
    TRY(config->status);
    if (!plain) return REFUSE(config->error, "kv_lora_rank is set, but qk_nope_head_dim is not");
    return LOWTRI_OK;
}

static lowtri_status read_heads(struct config *config, struct model *model) {
    model->heads = lowtri_config_count(
        config, KEYS("num_attention_heads", "n_head", "n_heads", "num_heads"), 0);
    const int64_t rank = lowtri_config_count(config, KEYS("kv_lora_rank"), 0);
    TRY(config->status);
    if (!model->heads)
        return REFUSE(config->error, "num_attention_heads (or n_head) is missing or zero");
    if (rank) return read_latent_heads(config, rank, model);

    model->kv_heads = read_kv_heads(config, model->heads);
    model->width = lowtri_config_count(
        config, KEYS("head_dim", "attention_head_dim", "kv_channels", "d_kv"), 0);
    if (!model->width) {
        const int64_t hidden =
            lowtri_config_count(config, KEYS("hidden_size", "n_embd", "n_embed", "d_model"), 0);
        TRY(config->status);
        if (!hidden) return REFUSE(config->error, "it has neither head_dim nor hidden_size");
        if (hidden % model->heads)
            return REFUSE(config->error,
                          "it has no head_dim, and %lld heads do not divide hidden_size %lld",
                          (long long)model->heads, (long long)hidden);
        model->width = hidden / model->heads;
    }
    model->value_width = lowtri_config_count(config, KEYS("v_head_dim"), model->width);
    return config->status;
}

static void read_softcap(struct config *config, struct model *model) {
    json_object *value = lowtri_config_value(config, "attn_logit_softcapping");
    const double softcap = json_object_get_double(value);
    if (softcap >= 1e-3 && softcap <= 1e6)
        model->softcap = (float)softcap;
    else if (softcap != 0 || json_object_is_type(value, json_type_string))
        lowtri_config_reject(config, "attn_logit_softcapping", value, "0.001 to 1000000");
}

static lowtri_status read_text_model(struct config *config, struct model *model) {
    read_type(config, model);
    TRY(read_heads(config, model));
    lowtri_config_layers(config, model);
    read_softcap(config, model);
    /* Only a hint, so that a huge or infinite value means no limit. */
    struct config hints = {.object = config->object};
    model->max_tokens = lowtri_config_count(
        &hints, KEYS("max_position_embeddings", "n_positions", "max_seq_len", "seq_length"), 0);
    TRY(config->status);
    const struct shape prefill = lowtri_model_shape(model, LAYER_GLOBAL, MAX_STEP_QUERIES + 1, 64);
    const struct shape decode = lowtri_model_shape(model, LAYER_GLOBAL, 1, 64);
    TRY(lowtri_shape_validate(&prefill, config->error));
    return lowtri_shape_validate(&decode, config->error);
}

/* Takes ownership of `root`. */
static lowtri_status read_model(json_object *root, struct model *result, lowtri_error *error) {
    struct model model = {0};
    struct config config = {.object = root, .error = error};
    copy_name(lowtri_config_text(&config, KEYS("_name_or_path", "model_type")), &model);
    read_type(&config, &model);
    for (const char *const *key =
             KEYS("thinker_config", "text_config", "llm_config", "language_config");
         *key; key++) {
        json_object *nested = lowtri_config_value(&config, *key);
        if (json_object_is_type(nested, json_type_object))
            config.object = nested;
        else if (nested)
            lowtri_config_reject(&config, *key, nested, "an object");
    }
    config.defaults = family_defaults(lowtri_config_text(&config, KEYS("model_type")));
    const lowtri_status status = read_text_model(&config, &model);
    json_object_put(config.defaults);
    json_object_put(root);
    if (status == LOWTRI_OK) *result = model;
    return status;
}

lowtri_status lowtri_model_parse(const char *text, size_t length, struct model *model,
                                 lowtri_error *error) {
    json_object *root = NULL;
    TRY(lowtri_json_parse(text, length, MAX_CONFIG_BYTES, &root, error));
    return read_model(root, model, error);
}

lowtri_status lowtri_model_read(const char *path, struct model *model, lowtri_error *error) {
    char file[MAX_PATH_BYTES + sizeof "/config.json"];
    (void)snprintf(file, sizeof file, "%s%s", path, lowtri_is_folder(path) ? "/config.json" : "");
    json_object *root = NULL;
    lowtri_error cause;
    lowtri_status status = lowtri_json_read(file, MAX_CONFIG_BYTES, &root, &cause);
    const char *weights = status == LOWTRI_OK ? NULL : lowtri_weights_format(file);
    if (weights)
        lowtri_describe(&cause, "it is %s, not a config.json; give that, or the heads and widths",
                        weights);
    if (status == LOWTRI_OK) status = read_model(root, model, &cause);
    if (status == LOWTRI_OK) return status;
    /* A long path loses its start, and the cause stays whole. */
    const size_t length = strlen(file), most = sizeof cause.message / 2;
    return lowtri_fail(error, status, "%s%s: %s", length > most ? "..." : "",
                       file + (length > most ? length - most : 0), cause.message);
}

struct shape lowtri_model_shape(const struct model *model, enum layer_kind kind, int64_t queries,
                                int64_t keys) {
    const bool latent = model->latent_width && is_generation_step(queries);
    return (struct shape){
        .batch = 1,
        .heads = model->heads,
        .kv_heads = latent ? 1 : model->kv_heads,
        .queries = queries,
        .keys = keys,
        .width = latent ? model->latent_width : model->width,
        .value_width = latent ? model->latent_value_width : model->value_width,
        .query_type = model->type,
        .key_type = model->type,
        .causal = true,
        .value_in_key = latent,
        .window = kind == LAYER_WINDOW ? model->window : 0,
        .chunk = kind == LAYER_CHUNKED ? model->chunk : 0,
        .softcap = model->softcap,
    };
}

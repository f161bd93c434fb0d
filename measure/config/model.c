#include "measure/config/model.h"

#include <string.h>

#include "dispatch/error.h"
#include "measure/config/values.h"

static void copy_name(const char *name, struct model *model) {
    size_t length = strnlen(name, sizeof model->name - 1);
    while (length && (name[length] & 0xc0) == 0x80) length--; /* never cut inside a character */
    for (size_t i = 0; i < length; i++)
        model->name[i] = (char)((unsigned char)name[i] < ' ' || name[i] == 0x7f ? ' ' : name[i]);
}

static void read_type(const struct config *config) {
    struct model *model = config->reading->model;
    const char *name = lowtri_config_text(config, KEYS("dtype", "torch_dtype"));
    if (strcmp(name, "float32") == 0) model->type = LOWTRI_F32;
    if (strcmp(name, "float16") == 0) model->type = LOWTRI_F16;
    if (strcmp(name, "bfloat16") == 0) model->type = LOWTRI_BF16;
}

static void read_softcap(const struct config *config) {
    json_object *value = lowtri_config_value(config, KEYS("attn_logit_softcapping"), NULL);
    const double softcap = json_object_get_double(value);
    if (softcap >= 1e-3 && softcap <= 1e6)
        config->reading->model->softcap = (float)softcap;
    else if (softcap != 0 || json_object_is_type(value, json_type_string))
        lowtri_config_reject(config, "attn_logit_softcapping", value, "0.001 to 1000000");
}

/* Only a hint, so that a huge or infinite value means no limit. */
static void read_most_tokens(const struct config *config) {
    const struct config hints = {.reading = &(struct reading){.seen = config->reading->seen},
                                 .object = config->object};
    const int64_t patch = lowtri_config_count(&hints, KEYS("patch_size"), 0);
    const int64_t side = patch ? lowtri_config_count(&hints, KEYS("image_size"), 0) / patch : 0;
    config->reading->model->max_tokens =
        lowtri_config_count(&hints,
                            KEYS("max_position_embeddings", "n_positions", "max_seq_len",
                                 "seq_length", "max_target_positions"),
                            side ? side * side + 1 : 0);
}

static bool has(const struct config *config, const char *const *keys) {
    return lowtri_config_value(config, keys, NULL) != NULL;
}

static bool has_heads(struct config config, const char *prefix) {
    config.prefixes[2] = prefix;
    return has(&config, HEAD_KEYS);
}

static void read_stack(struct config config, const char *prefix, enum layer_role role) {
    config.prefixes[2] = prefix;
    config.defaults = lowtri_family_defaults(lowtri_config_text(&config, KEYS("model_type")));
    if (lowtri_config_flag(&config, "encodes_causally", false)) role = ROLE_DECODER;
    lowtri_read_layers(&config, role);
    read_softcap(&config);
    json_object_put(config.defaults);
}

/* Steps into each of these that is there, and notes the last. */
static void descend(struct config *config, const char *const *keys) {
    for (; *keys; keys++) {
        const struct config part = lowtri_config_part(config, KEYS(*keys));
        if (!part.object) continue;
        *config = part;
        config->reading->model->part = *keys;
    }
}

/* Each side has a config of its own, or keys with a prefix. */
static void read_encoder_and_decoder(const struct config *config) {
    struct config encoder =
        lowtri_config_part(config, KEYS("encoder", "encoder_config", "text_encoder"));
    struct config decoder = lowtri_config_part(config, KEYS("decoder", "decoder_config"));
    if (encoder.object && has(&encoder, KEYS("text_config")))
        encoder = lowtri_config_part(&encoder, KEYS("text_config"));
    if (!has_heads(encoder, "encoder_")) encoder = *config;
    if (!has_heads(decoder, "decoder_")) decoder = *config;
    read_stack(encoder, "encoder_", ROLE_ENCODER);
    if (has_heads(decoder, "decoder_")) { /* a transducer's has none */
        read_stack(decoder, "decoder_", ROLE_DECODER);
        read_stack(decoder, "decoder_", ROLE_CROSS);
    }
    lowtri_state_doubts(&encoder);
    lowtri_state_doubts(&decoder);
}

static void read_stacks(const struct config *config) {
    const bool has_encoder = has(config, KEYS("encoder_layers")),
               has_decoder = has(config, KEYS("decoder_layers"));
    const bool is_decoder =
        lowtri_config_flag(config, "is_decoder", false) ||
        lowtri_is_among(lowtri_config_text(config, KEYS("model_type")), "*_decoder");
    const bool crosses = lowtri_config_flag(config, "add_cross_attention", false);
    const char *classes = json_object_get_string(lowtri_config_list(config, KEYS("architectures")));
    if (classes && strstr(classes, "EncoderModel\"")) {
        read_stack(*config, "encoder_", ROLE_ENCODER);
    } else if (!is_decoder && (lowtri_config_flag(config, "is_encoder_decoder", false) ||
                               (has_encoder && has_decoder))) {
        read_encoder_and_decoder(config);
    } else if (has_heads(*config, NULL) || !(has_encoder || has_decoder)) {
        read_stack(*config, NULL, lowtri_role_of(config));
        if (crosses) read_stack(*config, NULL, ROLE_CROSS);
    } else {
        read_stack(*config, has_decoder ? "decoder_" : "encoder_",
                   has_decoder ? ROLE_DECODER : ROLE_ENCODER);
    }
    lowtri_state_doubts(config);
}

static lowtri_status read_root(struct config config) {
    struct model *model = config.reading->model;
    json_object *root = config.object;
    copy_name(lowtri_config_text(&config, KEYS("_name_or_path", "model_type")), model);
    read_type(&config);
    descend(&config,
            KEYS("vlm_config", "thinker_config", "text_config", "llm_config", "language_config"));
    /* Without a language model, a head for some task sits on one encoder. */
    for (const char *const *key =
             KEYS("encoder_config", "audio_config", "vision_config", "backbone_config");
         *key; key++)
        if (!model->part && !has_heads(config, "encoder_") &&
            !lowtri_config_flag(&config, "is_encoder_decoder", false))
            descend(&config, KEYS(*key));
    read_type(&config);
    read_most_tokens(&config);
    read_stacks(&config);
    if (model->part) lowtri_doubt_outer_keys(&config, root);
    TRY(config.reading->status);
    if (!model->group_count)
        return REFUSE(config.reading->error, "none of its layers has softmax attention");
    for (int i = 0; i < model->group_count; i++) {
        for (int64_t queries = 1; queries <= 64; queries *= 64) {
            const struct shape shape =
                lowtri_layer_shape(model, &model->groups[i].layer, queries, 64);
            TRY(lowtri_shape_validate(&shape, config.reading->error));
        }
    }
    return LOWTRI_OK;
}

lowtri_status lowtri_model_read(json_object *root, struct model *model, lowtri_error *error) {
    *model = (struct model){0};
    struct reading reading = {model, json_object_new_object(), LOWTRI_OK, error};
    if (!reading.seen) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory to read it");
    const lowtri_status status = read_root((struct config){.reading = &reading, .object = root});
    json_object_put(reading.seen);
    return status;
}

int64_t lowtri_count_layers(const struct model *model, enum layer_kind kind) {
    int64_t count = 0;
    for (int i = 0; i < model->group_count; i++)
        if (model->groups[i].layer.kind == kind) count += model->groups[i].count;
    return count;
}

bool lowtri_layer_runs(const struct model *model, const struct layer *layer, bool is_prompt) {
    if (layer->role == ROLE_ENCODER) return is_prompt;
    return !is_prompt || model->groups[0].layer.role != ROLE_ENCODER;
}

/* To the nearest, so that a class token adds no group; and at least one. */
static int64_t groups_of(int64_t size, int64_t tokens) {
    if (size <= 1) return tokens;
    return tokens < size ? 1 : (tokens + size / 2) / size;
}

struct shape lowtri_layer_shape(const struct model *model, const struct layer *layer,
                                int64_t queries, int64_t keys) {
    int64_t batch = 1, chunk = layer->kind == LAYER_CHUNKED ? layer->reach : 0;
    if (layer->fixed_keys) keys = layer->fixed_keys;
    if (layer->role == ROLE_ENCODER) {
        queries = groups_of(layer->tokens_to_a_query, keys);
        if (chunk && chunk < queries) batch = groups_of(chunk, queries), queries = chunk;
        keys = groups_of(layer->queries_to_a_key, queries);
        chunk = 0;
    }
    const bool latent = layer->latent_width && is_generation_step(queries);
    return (struct shape){
        .batch = batch,
        .heads = layer->heads,
        .kv_heads = latent ? 1 : layer->kv_heads,
        .queries = queries,
        .keys = keys,
        .width = latent ? layer->latent_width : layer->width,
        .value_width = latent ? layer->latent_value_width : layer->value_width,
        .query_type = model->type,
        .key_type = model->type,
        .causal = layer->role == ROLE_DECODER || layer->kind == LAYER_WINDOW,
        .value_in_key = latent,
        .window = layer->kind == LAYER_WINDOW ? layer->reach : 0,
        .chunk = chunk,
        .top_k = layer->picked_keys,
        .softcap = model->softcap,
    };
}

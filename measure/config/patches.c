/* Encoders of images and sound, which attend within windows of patches, or in shrinking stages. */
#include <math.h>

#include "dispatch/error.h"
#include "measure/config/values.h"

static int64_t capped_product(int64_t left, int64_t right) {
    return (int64_t)fmin((double)left * (double)right, INT32_MAX);
}

static int64_t squared(int64_t side) {
    return capped_product(side, side);
}

/* Qwen cuts sound into pieces of 2 * n_window frames. Qwen 2.5 halves each, and attends within it.
 * Qwen 3 keeps an eighth, and attends within n_window_infer frames. */
static int64_t frames_in_a_window(const struct config *config) {
    const int64_t half_piece = lowtri_config_count(config, KEYS("n_window"), 0);
    const int64_t frames = lowtri_config_count(config, KEYS("n_window_infer"), 0);
    if (!half_piece || !frames) return half_piece;
    return (half_piece + 3) / 4 * (frames / (2 * half_piece));
}

void lowtri_read_patch_window(const struct config *config, struct layer *layer) {
    json_object *of_sam = lowtri_config_list(config, KEYS("global_attn_indexes"));
    json_object *of_qwen = lowtri_config_list(config, KEYS("fullatt_block_indexes"));
    int64_t tokens = frames_in_a_window(config);
    if (!of_sam && !of_qwen && !tokens) return;
    if (of_sam || of_qwen) {
        int64_t side = lowtri_config_count(config, KEYS("window_size"), 0);
        if (of_qwen) { /* in pixels, and whole merged patches */
            const int64_t merged = lowtri_config_count(config, KEYS("spatial_merge_size"), 2);
            const int64_t pixels = merged * lowtri_config_count(config, KEYS("patch_size"), 14);
            side = pixels ? side / pixels * merged : 0;
        }
        tokens = lowtri_has_index(of_sam ? of_sam : of_qwen, config->index) ? 0 : squared(side);
    }
    layer->kind = LAYER_CHUNKED;
    layer->reach = tokens;
}

static lowtri_status read_stage(const struct config *config, int64_t stage, int64_t shrink,
                                struct layer *layer) {
    const int64_t first =
        lowtri_config_count(config, KEYS("patch_embeds_hidden_size", "embed_dim"), 0);
    const int64_t hidden = lowtri_config_entry(config, KEYS("hidden_sizes"), stage, first * shrink);
    const int64_t heads = lowtri_config_entry(config, HEAD_KEYS, stage, 0);
    const int64_t window = squared(lowtri_config_count(config, KEYS("window_size"), 0));
    const int64_t pooling =
        lowtri_config_entry(config, KEYS("sr_ratios", "sequence_reduction_ratios"), stage, 1);
    TRY(config->reading->status);
    if (!heads || !hidden || hidden % heads)
        return REFUSE(config->reading->error, "%lld heads do not divide a stage's size of %lld",
                      (long long)heads, (long long)hidden);
    *layer = (struct layer){
        .role = ROLE_ENCODER,
        .kind = window ? LAYER_CHUNKED : LAYER_GLOBAL,
        .heads = heads,
        .kv_heads = heads,
        .width = hidden / heads,
        .value_width = hidden / heads,
        .reach = window,
        .tokens_to_a_query = squared(shrink),
        .queries_to_a_key = squared(pooling),
    };
    return LOWTRI_OK;
}

void lowtri_read_stages(const struct config *config) {
    struct reading *reading = config->reading;
    json_object *depths = lowtri_config_list(config, KEYS("depths"));
    const int64_t count = depths ? (int64_t)json_object_array_length(depths) : 0;
    const int64_t usual_stride = lowtri_config_count(config, KEYS("stage_stride"), 1);
    if (lowtri_config_flag(config, "linear_attention", false))
        lowtri_assume(config, "its keys are pooled by sr_ratios, despite linear_attention");
    if (!count && reading->status == LOWTRI_OK)
        reading->status = REFUSE(reading->error, "depths is missing or empty");
    int64_t shrink = 1, layers = 0;
    for (int64_t stage = 0; reading->status == LOWTRI_OK && stage < count; stage++) {
        const int64_t depth = lowtri_config_entry(config, KEYS("depths"), stage, 0);
        const int64_t stride = lowtri_config_entry(config, KEYS("strides"), stage, usual_stride);
        if (stage) shrink = capped_product(shrink, stride);
        struct layer layer = {0};
        reading->status = read_stage(config, stage, shrink, &layer);
        layers += depth;
        if (layers > MAX_LAYERS)
            lowtri_config_reject(config, "depths", depths, "at most 4096 layers in all");
        if (reading->status == LOWTRI_OK && depth) lowtri_add_layers(reading, &layer, depth);
    }
}

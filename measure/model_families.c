/* What a config leaves unsaid, by its model_type, and which of its keys we do not understand.
 * tests/transformers/test_config_reader.py holds these lists to what each model really runs. */
#include <stdio.h>
#include <string.h>

#include "dispatch/error.h"
#include "measure/config.h"

/* A nested text_config is saved without the values that its class in transformers defaults to. The
 * keys of the last rows are ours, for what a family does in its code alone. */
static const struct {
    const char *model_types, *defaults;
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
    {"whisper qwen2_audio_encoder",
     "{'fills_source_positions': true, 'max_source_positions': 1500}"},
    {"modernbert*", "{'first_global_layer': 0}"},
    {"longcat_flash", "{'attentions_in_a_layer': 2}"},
    {"mimo_v2_flash", "{'window_kv_heads_factor': 2}"},
    {"cohere_asr_v2_decoder", "{'cross_kv_heads_are_heads': true}"},
    {"qwen2_vl_vision", "{'hidden_size_is_of_output': true}"},
    {"vits", "{'use_sliding_window': false}"}, /* window_size is of its relative positions */
    {"swin swinv2 donut-swin maskformer-swin clap_audio_model segformer glpn pvt pvt_v2",
     "{'stage_stride': 2}"},
    {"swin2sr", "{'stage_stride': 1}"},
    {"mimi_* pocket_tts_audio_tokenizer_*", "{'encodes_causally': true}"},
    {"recurrent_gemma", "{'attention_is_local': true}"},
};

/* Some of these have keys named for heads. */
static const char WITHOUT_ATTENTION[] = "mamba mamba2 falcon_mamba rwkv* xlstm fnet yoso";

static const char ENCODERS[] =
    "*bert* *vision* *_vit* vit* *encoder *_audio *dino* wav2vec2* data2vec* sew* unispeech* "
    "wavlm electra ernie esm* gte jina_embeddings* layoutlm* layoutxlm lilt luke markuplm mpnet "
    "nystromformer roformer splinter tapas xlm xlnet xmod bros dpr funnel longformer big_bird "
    "canine mra neomme embedding_gemma2* openai_privacy_filter siglip* align* altclip* "
    "bridgetower* chinese_clip* clap* aimv2* vivit tvp flava* tipsv2* videoprism* patchtst "
    "*qformer cpmant *word_timestamp blt_global_transformer vits *swin* segformer glpn pvt*";

/* Those that nothing else would tell from an encoder. */
static const char DECODERS[] =
    "*decoder nemotron *_vision_text idefics decision_transformer *gpt* llama* mistral* qwen2 "
    "qwen3 gemma gemma2 gemma3_text falcon chatglm bloom codegen ctrl dbrx fuyu git hrm_text mpt "
    "opt persimmon xglm clip_text_model clipseg_text_model groupvit_text_model "
    "metaclip_2_text_model owlv2_text_model owlvit_text_model xclip_text_model "
    "kosmos_2_text_model kosmos_2_5_text_model timesfm* voxtral_realtime_encoder";

/* Their attention differs from what their keys suggest. */
static const char PECULIAR[] =
    "diffllama moshi mimi pocket_tts_audio_tokenizer mra fsmt groupvit_vision_model lightglue "
    "mgp-str pegasus_x prophetnet t5gemma2* pixtral pp_formulanet pp_formulanet_text "
    "nemotron3_5_asr nemotron_asr_streaming*";

static const char BEARS_ON_ATTENTION[] =
    "*attention* *attn* *att_* *head* *window* *sliding* *kv* *quer* *chunk* *causal* "
    "*bidirectional* *loop* *_ratio *ratios *latents *radius* local_* index_topk* indexer_budget "
    "*sparse_block* *layer_type* *layers_type* *global_layers* *recurrent* context_size";

/* These look so, but change no shape and no mask. The last are read where they apply. */
static const char HARMLESS[] =
    "kv_source_layers index_head_dim index_n_heads index_num_heads indexer_head_dim "
    "indexer_kv_heads indexer_n_heads indexer_compress_ratio *drop* *norm* *bias* *_eps *token* "
    "*scal* *multiplier *_factor *gate* *init* *loss* *mamba* *ssm* linear_* *mlp* *ffn* *moe* "
    "*expert* *conv* *rope* *rotary* *relative_* *in_fp32 *implementation* *flash* *_sinks "
    "*output_attentions chunk_size chunk_size_feed_forward chunk_size_lm_head *lm_head* *use_head "
    "*_head head_hidden_size head_in_index prediction_head_size pruned_heads *ngram* mtp_* "
    "*clip_qkv parallel_attn attn_temperature_tuning num_kv_shared_layers attention_hidden_size "
    "qk_head_dim *mask_ratio *hidden_ratio *expansion_ratio use_entity_aware_attention "
    "pos_att_type share_att_key *_bottleneck post_attention_groups attention_types "
    "hybrid_layer_ids *sliding_window_pattern max_window_layers global_attn_every_n_layers "
    "global_attention_every_n_layers attn_layer_* full_attn_idxs full_attention_interval "
    "*sampling_ratios trim_right_ratio pixel_shuffle_ratio fast_qkv *head_config resampler_* "
    "num_mel_attn_blocks add_cross_attention swa_* num_sliding_* global_head_dim "
    "num_global_key_value_heads cross_attention_hidden_size index_topk_blocks "
    "pretrained_window_sizes seconds_per_chunk";

/* These are harmless too, where another key's JSON is among the patterns. */
static const struct {
    const char *keys, *other_key, *patterns;
} conditions[] = {
    {"decoder_num_attention_heads", "architectures", "*Model\"* *Classification\"*"},
    {"encoder_attention_heads", "is_decoder", "true"},
    {"speech_encoder_* t2u_*", "architectures", "*ForTextToText\"*"},
    {"num_key_value_attention_heads num_first_full_* num_last_full_*",
     "num_key_value_heads_per_layer", "[*"},
};

json_object *lowtri_family_defaults(const char *model_type) {
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        if (lowtri_is_among(model_type, families[i].model_types))
            return json_tokener_parse(families[i].defaults);
    return NULL;
}

enum layer_role lowtri_role_of(const struct config *config) {
    const char *type = lowtri_config_text(config, KEYS("model_type"));
    json_object *classes = lowtri_config_list(config, KEYS("architectures"));
    const char *name =
        classes ? json_object_get_string(json_object_array_get_idx(classes, 0)) : NULL;
    /* Beside an image, as in PaliGemma, only the image and the prompt see ahead. */
    json_object *both_ways = lowtri_config_value(config, KEYS("use_bidirectional_attention"), NULL);
    const bool sees_ahead = both_ways && !config->reading->model->part &&
                            lowtri_is_among(json_object_get_string(both_ways), "true all");
    const bool is_causal = lowtri_config_flag(config, "causal", false) ||
                           strcmp(lowtri_config_text(config, KEYS("attn_type")), "uni") == 0;
    if (sees_ahead && lowtri_config_value(config, KEYS("sliding_window"), NULL))
        lowtri_assume(config, "a window reaches sliding_window keys to each side");
    if (sees_ahead || !lowtri_config_flag(config, "is_causal", true)) return ROLE_ENCODER;
    if (is_causal || lowtri_config_flag(config, "is_decoder", false) ||
        lowtri_is_among(type, DECODERS))
        return ROLE_DECODER;
    if (lowtri_is_among(type, ENCODERS) || (name && lowtri_is_among(name, "*ForMaskedLM")))
        return ROLE_ENCODER;
    const bool has_words = lowtri_config_value(config, KEYS("vocab_size"), NULL);
    const bool has_kv_heads =
        lowtri_config_value(config, KEYS("num_key_value_heads", "kv_lora_rank"), NULL);
    if (!(has_words && has_kv_heads) &&
        lowtri_config_value(config, KEYS("patch_size", "num_mel_bins"), NULL))
        return ROLE_ENCODER;
    if (*type && !has_kv_heads && !(name && lowtri_is_among(name, "*ForCausalLM *LMHeadModel")))
        lowtri_assume(config, "%.60s is a decoder", type);
    return ROLE_DECODER;
}

/* These values switch nothing on. */
static bool is_set(json_object *value) {
    return !lowtri_is_among(json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN),
                            "null false 0 0.0 [] {} \"\" \"original_full\"");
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

void lowtri_state_doubts(const struct config *config) {
    struct reading *reading = config->reading;
    const char *type = lowtri_config_text(config, KEYS("model_type"));
    if (lowtri_is_among(type, WITHOUT_ATTENTION))
        reading->status =
            REFUSE(reading->error, "it has no attention: %.60s mixes tokens in another way", type);
    if (lowtri_is_among(type, PECULIAR))
        lowtri_assume(
            config, "its attention is what its keys say, though %.60s adds ways of its own", type);
    char unknown[160] = "";
    json_object_object_foreach(config->object, key, value) {
        if (json_object_object_get_ex(reading->asked, key, NULL) ||
            !lowtri_is_among(key, BEARS_ON_ATTENTION) || is_harmless(config, key) || !is_set(value))
            continue;
        const size_t used = strlen(unknown);
        (void)snprintf(unknown + used, sizeof unknown - used, "%s%s", used ? ", " : "", key);
    }
    if (*unknown) lowtri_assume(config, "these keys change nothing: %s", unknown);
}

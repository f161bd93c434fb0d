/* What a config leaves unsaid, by its model_type.
 * tests/transformers/test_config_reader.py holds these lists to what each model really runs. */
#include <string.h>

#include "dispatch/error.h"
#include "measure/config/values.h"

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
    const char *direction = lowtri_config_text(config, KEYS("attn_type"));
    if (*direction && !lowtri_is_among(direction, "uni bi"))
        lowtri_assume(config, "attn_type %.60s changes nothing", direction);
    const bool is_causal =
        lowtri_config_flag(config, "causal", false) || strcmp(direction, "uni") == 0;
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

void lowtri_state_doubts(const struct config *config) {
    struct reading *reading = config->reading;
    const char *type = lowtri_config_text(config, KEYS("model_type"));
    if (lowtri_is_among(type, WITHOUT_ATTENTION))
        reading->status =
            REFUSE(reading->error, "it has no attention: %.60s mixes tokens in another way", type);
    if (lowtri_is_among(type, PECULIAR))
        lowtri_assume(
            config, "its attention is what its keys say, though %.60s adds ways of its own", type);
    lowtri_doubt_unread_keys(config);
}

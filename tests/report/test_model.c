#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "tests/report/config_text.h"

/* json-c takes single quotes, which keeps these readable. */
#define PLAIN "'num_attention_heads': 32, 'hidden_size': 4096, 'num_hidden_layers': 24"

static struct model parsed(const char *text) {
    struct model model = {0};
    lowtri_error error;
    if (parse_config(text, strlen(text), &model, &error)) fail_msg("%s", error.message);
    return model;
}

static void heads_are_read_in_every_spelling(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t heads, kv_heads, width;
    } cases[] = {
        {"{" PLAIN "}", 32, 32, 128},
        {"\xef\xbb\xbf{" PLAIN "}", 32, 32, 128},
        {"{" PLAIN ", 'num_key_value_heads': null, 'head_dim': null}", 32, 32, 128},
        {"{" PLAIN ", 'num_key_value_heads': 8.0, 'head_dim': 64}", 32, 8, 64},
        {"{" PLAIN ", 'limit': Infinity, 'x': NaN, 'y': 1000000000000000019884624838656}", 32, 32,
         128},
        {"{" PLAIN ", 'max_position_embeddings': 1e30}\r\n", 32, 32, 128},
        {"{" PLAIN ", 'attn_config': {'kv_n_heads': 8}}", 32, 8, 128},
        {"{'n_head': 12, 'n_embd': 768, 'n_layer': 12}", 12, 12, 64},
        {"{'dim': 256, 'n_layers': 4, 'n_heads': 8, 'n_kv_heads': 2}", 8, 2, 32},
        {"{'num_attention_heads': 1, 'text_config': {" PLAIN "}}", 32, 32, 128},
        {"{'text_config': null, " PLAIN "}", 32, 32, 128},
        {"{'text_config': {'model_type': 'llama'}}", 32, 32, 128},
        {"{'text_config': {'model_type': 'gemma3_text', 'hidden_size': 2560}}", 8, 4, 256},
        {"{" PLAIN ", 'multi_query': true, 'num_kv_heads': 32}", 32, 1, 128},
        {"{" PLAIN ", 'multi_query': true, 'new_decoder_architecture': true, 'num_kv_heads': 8}",
         32, 8, 128},
        {"{" PLAIN ", 'multi_query_attention': true, 'multi_query_group_num': 2}", 32, 2, 128},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const struct layer layer = parsed(cases[i].text).groups[0].layer;
        if (layer.heads != cases[i].heads || layer.kv_heads != cases[i].kv_heads ||
            layer.width != cases[i].width || layer.value_width != cases[i].width)
            fail_msg("misread %s", cases[i].text);
    }
}

static void layers_are_counted_by_kind(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t layers[LAYER_KINDS], window;
    } cases[] = {
        {"{" PLAIN ", 'sliding_window': null}", {24, 0, 0}, 0},
        {"{" PLAIN ", 'sliding_window': null, 'model_type': 'mistral'}", {24, 0, 0}, 0},
        {"{" PLAIN ", 'sliding_window': 512}", {0, 24, 0}, 512},
        {"{" PLAIN ", 'sliding_window': 512, 'use_sliding_window': false}", {24, 0, 0}, 0},
        {"{" PLAIN ", 'sliding_window': 512, 'use_sliding_window': true, 'max_window_layers': 21}",
         {21, 3, 0},
         512},
        {"{" PLAIN ", 'sliding_window': 512, 'model_type': 'gemma2'}", {12, 12, 0}, 512},
        {"{" PLAIN ", 'sliding_window': 512, 'sliding_window_pattern': 6}", {4, 20, 0}, 512},
        {"{" PLAIN ", 'hybrid_override_pattern': 'M-M*-M*'}", {2, 0, 0}, 0},
        {"{" PLAIN ", 'full_attn_idxs': [2, 5, 8]}", {3, 0, 0}, 0},
        {"{" PLAIN ", 'linear_attn_config': {'full_attn_layers': [4, 24]}}", {2, 0, 0}, 0},
        {"{'n_head': 1, 'head_dim': 8, 'layers_block_type': ['mamba', 'moe', 'attention']}",
         {1, 0, 0},
         0},
        {"{" PLAIN ", 'attention_chunk_size': 8192}", {6, 0, 18}, 0},
        {"{" PLAIN ", 'attention_chunk_size': 8192, 'no_rope_layers': [1, 0]}", {12, 0, 12}, 0},
        {"{" PLAIN ", 'attn_layer_period': 8, 'attn_layer_offset': 4}", {3, 0, 0}, 0},
        {"{'n_head': 1, 'head_dim': 8, 'n_layer': 3, 'sliding_window': 128, 'layer_types':"
         " ['sliding_attention', 'linear_attention', 'full_attention']}",
         {1, 1, 0},
         128},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const struct model model = parsed(cases[i].text);
        bool is_right = !model.assumptions.count;
        for (enum layer_kind kind = 0; kind < LAYER_KINDS; kind++)
            is_right &= lowtri_count_layers(&model, kind) == cases[i].layers[kind];
        for (const struct layer_group *each = model.groups; each->count; each++)
            is_right &= each->layer.kind != LAYER_WINDOW || each->layer.reach == cases[i].window;
        if (!is_right) fail_msg("misread %s", cases[i].text);
    }
}

static void global_layers_may_have_heads_of_their_own(void **state) {
    (void)state;
    const struct model model = parsed(
        "{" PLAIN ", 'sliding_window': 64, 'sliding_window_pattern': 4, 'global_head_dim': 512,"
        " 'num_global_key_value_heads': 1, 'attention_k_eq_v': true}");
    const struct layer_group *local = &model.groups[0], *global = &model.groups[1];
    assert_true(local->count == 18 && local->layer.kv_heads == 32 && local->layer.width == 128);
    assert_true(global->count == 6 && global->layer.kv_heads == 1 && global->layer.width == 512);
}

static void an_encoder_takes_the_prompt_and_a_decoder_generates(void **state) {
    (void)state;
    const struct model model =
        parsed("{'model_type': 'whisper', 'd_model': 96, 'encoder_layers': 4, 'decoder_layers': 2,"
               " 'encoder_attention_heads': 3, 'decoder_attention_heads': 6}");
    static const struct {
        int64_t count, heads, queries, keys;
        bool causal, takes_prompt;
    } expected[] = {{4, 3, 1500, 1500, false, true},
                    {2, 6, 1, 100, true, false},
                    {2, 6, 1, 1500, false, false}};
    assert_int_equal(model.group_count, 3);
    for (int i = 0; i < 3; i++) {
        const struct layer *layer = &model.groups[i].layer;
        const struct shape shape = lowtri_layer_shape(&model, layer, 1, 100);
        assert_true(model.groups[i].count == expected[i].count && shape.heads == expected[i].heads);
        assert_true(shape.queries == expected[i].queries && shape.keys == expected[i].keys);
        assert_true(shape.causal == expected[i].causal);
        assert_true(lowtri_layer_runs(&model, layer, true) == expected[i].takes_prompt);
    }
}

/* The calls are those of a pass in transformers. */
static void patches_attend_in_windows_and_stages(void **state) {
    (void)state;
#define SWIN \
    "'embed_dim': 96, 'depths': [2, 2, 6, 2], 'num_heads': [3, 6, 12, 24], 'window_size': 7"
    static const struct {
        const char *text;
        int group;
        int64_t tokens, count, batch, heads, queries, keys, width;
    } cases[] = {
        {"{'model_type': 'swin', " SWIN "}", 0, 3137, 2, 64, 3, 49, 49, 32},
        {"{'model_type': 'swin', " SWIN "}", 2, 3137, 6, 4, 12, 49, 49, 32},
        {"{'model_type': 'swin', " SWIN "}", 3, 1024, 2, 1, 24, 16, 16, 32},
        {"{'model_type': 'swin2sr', " SWIN "}", 2, 3136, 6, 64, 12, 49, 49, 8},
        {"{'model_type': 'segformer', 'depths': [2, 3], 'num_attention_heads': [1, 2],"
         " 'hidden_sizes': [32, 64], 'strides': [4, 2], 'sr_ratios': [8, 4]}",
         1, 1024, 3, 1, 2, 256, 16, 32},
        {"{'model_type': 'sam_vision_model', " PLAIN ", 'window_size': 14,"
         " 'global_attn_indexes': [2, 5]}",
         0, 784, 22, 4, 32, 196, 196, 128},
        {"{'model_type': 'qwen2_5_vl_vision', " PLAIN ", 'window_size': 112, 'patch_size': 14,"
         " 'spatial_merge_size': 2, 'fullatt_block_indexes': [7]}",
         0, 256, 23, 4, 32, 64, 64, 128},
        {"{'model_type': 'qwen2_5_omni_audio_encoder', " PLAIN ", 'n_window': 100}", 0, 800, 24, 8,
         32, 100, 100, 128},
        {"{'model_type': 'qwen3_asr_encoder', " PLAIN ", 'n_window': 50, 'n_window_infer': 800}", 0,
         208, 24, 2, 32, 104, 104, 128},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const struct model model = parsed(cases[i].text);
        const struct layer_group *group = &model.groups[cases[i].group];
        const struct shape shape =
            lowtri_layer_shape(&model, &group->layer, cases[i].tokens, cases[i].tokens);
        if (model.assumptions.count || shape.causal || shape.chunk ||
            group->count != cases[i].count || shape.batch != cases[i].batch ||
            shape.heads != cases[i].heads || shape.queries != cases[i].queries ||
            shape.keys != cases[i].keys || shape.width != cases[i].width)
            fail_msg("misread group %d of %s", cases[i].group, cases[i].text);
    }
}

static void what_is_not_understood_is_assumed(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{" PLAIN ", 'index_topk': 2048, 'attn_\\u001b': 1}",
         "change nothing: index_topk, attn_?."},
        {"{" PLAIN ", 'model_type': 'novel'}", "novel is a decoder"},
        {"{" PLAIN ", 'model_type': 'vit_mae', 'decoder_num_attention_heads': 16,"
         " 'architectures': ['ViTMAEForPreTraining']}",
         "decoder_num_attention_heads"},
        {"{'n_head': 1, 'head_dim': 8, 'layer_types': ['sparse_attention']}",
         "sparse_attention layers see every key"},
        {"{" PLAIN ", 'attn_config': {'attn_type': 'multiquery_attention', 'prefix_lm': true,"
         " 'attn_pdrop': 0.1, 'kv_n_heads': 8}}",
         "nothing: attn_config.attn_type, attn_config.prefix_lm."},
        {"{" PLAIN ", 'attn_type': 'multiquery'}", "attn_type multiquery"},
        {"{" PLAIN ", 'extra': {'inner': {'sliding_window': 64, 'size': 1}}}",
         "nothing: extra.inner.sliding_window."},
        {"{" PLAIN ", 'blocks': [{'attention': {'no_op': false}}, {'attention': {'no_op': true}},"
         " {'attention': {'no_op': true}}]}",
         "nothing: blocks.attention.no_op."},
        {"{'text_config': {" PLAIN ", 'use_sliding_window': true}, 'use_sliding_window': true,"
         " 'sliding_window': 64, 'vision_config': {'num_heads': 4}}",
         "nothing: sliding_window."},
        {"{" PLAIN ", 'use_causal_mask': false, 'id2label': {'0': 'a'}, 'label2id': {'window': 1}}",
         "nothing: use_causal_mask."},
        {"{" PLAIN
         ", 'kv_pooling_factor': 2, 'num_kv_head': 1, 'linear_attn_period': 4, 'swa_layers': [1]}",
         "kv_pooling_factor, num_kv_head, linear_attn_period, swa_layers."},
        {"{" PLAIN ", 'hybrid_layer_pattern': [0, 1]}", "hybrid_layer_pattern has 0 for a global"},
        {"{" PLAIN ", 'codec': {'model_type': 'mimi', 'num_heads': 8}, 'kv_stride': 2}",
         "nothing: kv_stride."},
        {"{" PLAIN ", 'hybrid_layer_ids': [3]}", "hybrid_layer_ids"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const struct assumptions said = parsed(cases[i][0]).assumptions;
        assert_int_equal(said.count, 1);
        assert_non_null(strstr(said.lines[0], cases[i][1]));
        assert_non_null(strstr(said.lines[0], "--calls FILE."));
    }
}

static void no_key_is_cut_from_a_long_list(void **state) {
    (void)state;
    char text[1024] = "{" PLAIN;
    char *end = text + strlen(text);
    for (int i = 0; i < 20; i++) end += sprintf(end, ", 'attention_novelty_%d': 1", i);
    memcpy(end, "}", 2);
    const struct assumptions said = parsed(text).assumptions;
    assert_non_null(strstr(said.lines[said.count - 1], "attention_novelty_19."));
}

static void a_count_may_be_a_list_by_layer(void **state) {
    (void)state;
    const struct model model =
        parsed("{'num_hidden_layers': 4, 'num_attention_heads': [4, 8, 8, 8], 'head_dim': [32, 64, "
               "64, 64],"
               " 'num_key_value_heads': [null, 2, 2, 1], 'sliding_window': [null, 128]}");
    static const int64_t expected[][4] = {
        {4, 4, 32, 0}, {8, 2, 64, 128}, {8, 2, 64, 0}, {8, 1, 64, 128}};
    assert_true(model.group_count == 4 && !model.assumptions.count);
    for (int i = 0; i < 4; i++) {
        const struct layer *layer = &model.groups[i].layer;
        const int64_t found[] = {layer->heads, layer->kv_heads, layer->width, layer->reach};
        assert_memory_equal(found, expected[i], sizeof found);
    }
    const struct model hybrid =
        parsed("{" PLAIN ", 'sliding_window': 64, 'hybrid_layer_pattern': [0, 1, 1]}");
    assert_int_equal(lowtri_count_layers(&hybrid, LAYER_WINDOW), 16);
}

static void mla_decodes_from_its_latent_cache(void **state) {
    (void)state;
    const struct model model =
        parsed("{" PLAIN ", 'kv_lora_rank': 512, 'qk_nope_head_dim': 128, 'qk_rope_head_dim': 64,"
               " 'v_head_dim': 128, 'head_dim': 64, 'torch_dtype': 'bfloat16'}");
    const struct shape prefill = lowtri_layer_shape(&model, &model.groups[0].layer, 100, 100);
    const struct shape decode = lowtri_layer_shape(&model, &model.groups[0].layer, 1, 100);
    assert_true(prefill.kv_heads == 32 && prefill.width == 192 && prefill.value_width == 128);
    assert_true(decode.kv_heads == 1 && decode.width == 576 && decode.value_width == 512);
    assert_true(decode.value_in_key && !prefill.value_in_key);
    assert_int_equal(decode.key_type, LOWTRI_BF16);
}

static void a_long_name_is_cut_between_characters(void **state) {
    (void)state;
    char text[512] = "{" PLAIN ", '_name_or_path': '\\n.";
    char *end = text + strlen(text);
    for (int i = 0; i < 100; i++) end = stpcpy(end, "\xc3\xa9");
    memcpy(end, "'}", 3);
    const struct model model = parsed(text);
    assert_int_equal(strlen(model.name), 126);
    assert_int_equal(model.name[0], ' ');
}

static void assert_refused(const char *text, size_t length, const char *cause) {
    struct model model;
    lowtri_error error = {""};
    if (!parse_config(text, length, &model, &error) || !strstr(error.message, cause))
        fail_msg("\"%s\" does not say \"%s\"", error.message, cause);
}

static void refusals_name_the_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "empty"},
        {"[1]", "not a JSON object"},
        {"{\n'a': ?}", "line 2, column 6"},
        {"{" PLAIN, "ends too soon"},
        {"\xff\xfe{" PLAIN "}", "byte-order mark"},
        {"{}", "num_attention_heads"},
        {"{" PLAIN ", 'model_type': 'mamba2'}", "no attention"},
        {"{'n_head': 12, 'n_layer': 1}", "hidden_size"},
        {"{'n_head': 12, 'n_embd': 768}", "num_hidden_layers"},
        {"{'n_head': 7, 'n_embd': 768, 'n_layer': 1}", "do not divide"},
        {"{" PLAIN ", 'num_key_value_heads': 5}", "kv_heads is 5"},
        {"{" PLAIN ", 'head_dim': 2048}", "width is 2048"},
        {"{" PLAIN ", 'head_dim': '64'}", "head_dim is \"64\""},
        {"{" PLAIN ", 'head_dim': 'n/a'}", "head_dim is \"n/a\""},
        {"{" PLAIN ", 'head_dim': 64.5}", "head_dim is 64.5"},
        {"{" PLAIN ", 'sliding_window': NaN}", "sliding_window is NaN"},
        {"{" PLAIN ", 'use_sliding_window': 'false'}", "true or false"},
        {"{" PLAIN ", 'attn_logit_softcapping': 'high'}", "attn_logit_softcapping"},
        {"{'model_type': 'swin', 'num_heads': [3]}", "depths is missing"},
        {"{'model_type': 'swin', 'embed_dim': 96, 'num_heads': [3], 'depths': [2, 2]}",
         "num_heads is [3]"},
        {"{'model_type': 'swin', 'embed_dim': 96, 'num_heads': [5], 'depths': [2]}",
         "do not divide"},
        {"{'model_type': 'swin', 'embed_dim': 96, 'num_heads': [3], 'depths': [5000]}", "4096"},
        {"{" PLAIN ", 'head_dim': [8, 8, 8, 8, 8]}", "one entry for each layer"},
        {"{'n_layer': 2, 'head_dim': 8, 'num_heads': [2, 4], 'depths': [3, 3]}",
         "num_heads is [2,4]"},
        {"{" PLAIN ", 'layer_types': ['full_attention']}", "one entry for each layer"},
        {"{'n_head': 1, 'head_dim': 8, 'n_layer': 1, 'layer_types': ['novel']}", "\"novel\""},
        {"{'n_head': 1, 'head_dim': 8, 'n_layer': 1, 'layer_types': ['mamba']}",
         "none of its layers"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(cases[i][0], strlen(cases[i][0]), cases[i][1]);
    char *huge = calloc(MAX_CONFIG_BYTES + 1, 1);
    assert_refused(huge, MAX_CONFIG_BYTES + 1, "larger than 4 MiB");
    free(huge);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(heads_are_read_in_every_spelling),
        cmocka_unit_test(layers_are_counted_by_kind),
        cmocka_unit_test(global_layers_may_have_heads_of_their_own),
        cmocka_unit_test(an_encoder_takes_the_prompt_and_a_decoder_generates),
        cmocka_unit_test(patches_attend_in_windows_and_stages),
        cmocka_unit_test(what_is_not_understood_is_assumed),
        cmocka_unit_test(no_key_is_cut_from_a_long_list),
        cmocka_unit_test(a_count_may_be_a_list_by_layer),
        cmocka_unit_test(mla_decodes_from_its_latent_cache),
        cmocka_unit_test(a_long_name_is_cut_between_characters),
        cmocka_unit_test(refusals_name_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

"""What the rules of tiny_configs cannot tell from a field's name."""

# For required fields that a default config leaves as None.
BLANKS = {
    "head_dim": 32,
    "vocab_size": 384,
    "num_key_value_heads": 2,
    "moe_intermediate_size": 32,
    "n_routed_experts": 4,
    "num_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "top_k_experts": 2,
    "n_group": 1,
    "topk_group": 1,
    "prediction_length": 4,
    "pad_token_id": 0,
    "vocabulary_map": {"<image>": 300, "<|extra_200|>": 301},
    "indexer_n_heads": 2,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 128,
    "indexer_budget": 8,
    "indexer_compress_ratio": 2,
    "image_grid_pinpoints": [[64, 64]],
}

HALF_ROTARY = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}

BY_LAYER_TYPE = {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}

# By a pattern of model types. Each field is set in every part of the config that has it.
PECULIAR = {
    r"glm4v(_text)?|glm46v|glmga|glm_image(_text)?": {"rope_parameters": HALF_ROTARY},
    r"glm4v_moe(_text)?": {"rope_parameters": HALF_ROTARY | {"mrope_section": [2, 3, 3]}},
    r"cohere_compass(_text)?": {"layer_types": None, "rope_parameters": BY_LAYER_TYPE},
    r"dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    r"musicgen(_melody)?_decoder": {"num_codebooks": 2},
    r"bailing_hybrid|kimi_linear": {
        "num_experts": 4,
        "num_local_experts": 4,
        "num_experts_per_token": 2,
    },
    r"gemma3n_text": {"intermediate_size": 64},
    r"dory": dict.fromkeys(("n_input_layers", "n_output_layers", "n_recurrent_layers"), 1)
    | {"num_hidden_layers": 3, "layer_types": None},
    r"blip-2|instructblip(video)?": {"num_query_tokens": 4, "image_token_index": 300},
    r"jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    r"bamba": {"attn_layer_indices": [1], "mamba_d_head": "auto"},
    r"granitemoehybrid": {
        "layer_types": ["linear_attention", "full_attention"],
        "mamba_d_head": "auto",
    },
    r"recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    r"lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    r"deepseek_ocr2(_text)?": {"mlp_layer_types": ["dense", "dense"]},
    r"sam(_hq)?(_vision_model)?": {
        "image_size": 64,
        "image_embedding_size": 4,
        "num_pos_feats": 128,
    },
}

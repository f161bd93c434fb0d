"""Small configs of any model type, made from its defaults by what the fields are called."""

import copy
import re

import transformers
from peculiar_configs import BLANKS, PECULIAR

VOCABULARY = 384
FIRST_SPECIAL_TOKEN = 300
HEADS = 4

DEPTH = re.compile(r"(^|_)(layers?|depth|blocks)$|^num_layers_")
NOT_DEPTH = re.compile(r"shared|feature|extract|conv|select|dense|output|nextn|mtp|topk|local|init")
HEAD_COUNT = re.compile(r"^(.*attention_heads|num_heads|n_heads?|.*coder_(num_)?heads)$")
KV_HEAD_COUNT = re.compile(r"(key_value|kv)_heads$")
WIDTHS = ("hidden_size", "d_model", "n_embd", "embed_dim", "hidden_dim", "dim", "emb_dim")
WIDTH_LIKE = re.compile(r"hidden|dim|d_model|embd|embed|width|channels|proj.*size|input_size")
CEILINGS = {
    r"intermediate|ffn|d_ff|mlp_dim|n_inner|d_inner|feedforward": 64,
    r"vocab(ulary)?_size|group_vocab": VOCABULARY,
    r"(num|n)_(local_|routed_|moe_)?experts$|zero_expert_num": 4,
    r"experts_per_tok|^index_kpool$|moe_top_?k|^top_k_experts|^moe_k$": 2,
    r"^(n_group|topk_group|first_k_dense_replace|num_dense_layers)$": 1,
    r"lora_rank": 32,
    r"sliding_window(_size)?$|attention_chunk_size|^local_attention$|^keep_window_size$": 8,
    r"^index_topk$": 8,
    r"^index_(block_size|n_heads)$": 4,
    r"^index_topk_blocks$": 2,
    r"^(mamba_)?chunk_size$": 16,
    r"d_state$|state_size$|^num_queries$": 16,
    r"max_position_embeddings": 1024,
    r"max_source_positions": 32,
    r"^linear_(num_\w+_)?heads$": HEADS,
}
SWITCH = re.compile(r"attn|attention|causal|alibi|is_decoder|window|multi_query|decoder_arch|sink")
NOT_SWITCH = re.compile(r"output_attentions|bias|norm|^_")
# Settings that are off by default, and that a boolean does not turn on.
SETTINGS = {"sliding_window": 8, "attn_logit_softcapping": 2.0}


def is_count(value):
    return type(value) is int and value > 0


def sections(fields):
    """A config's fields, then those of each config inside it."""
    yield fields
    for value in fields.values():
        if isinstance(value, dict):
            yield from sections(value)


def cut_depth(fields):
    for name, depth in list(fields.items()):
        if name == "depths" and isinstance(depth, list | tuple):
            fields[name] = [min(each, 2) if is_count(each) else each for each in depth]
        if is_count(depth) and DEPTH.search(str(name)) and not NOT_DEPTH.search(name):
            fields[name] = keep_a_layer_of_each_kind(fields, depth)
    if is_count(fields.get("num_kv_shared_layers")):
        fields["num_kv_shared_layers"] = 0


def keep_a_layer_of_each_kind(fields, depth):
    """Shortens whatever is listed for each layer, and returns the new depth."""
    lists = {name: x for name, x in fields.items() if isinstance(x, list | tuple) and x}
    kinds = [each for each in lists.values() if len(each) == depth and isinstance(each[0], str)]
    kept = sorted({each.index(kind) for each in kinds for kind in each} | {0, 1})[:depth]
    for name, values in lists.items():
        if len(values) == depth and (depth > 4 or values in kinds):
            fields[name] = [values[index] for index in kept]
        elif re.search(r"layers?$|layer_i|out_indices|indexes", name) and type(values[0]) is int:
            # Spread over the layers that are left. Some must be distinct.
            places = [min(each, len(kept) - 1) for each in values]
            fields[name] = (
                sorted(set(places)) if name in ("out_indices", "index_layers") else places
            )
    if isinstance(own := fields.get("per_layer_config"), dict):
        own = {int(index): value for index, value in own.items()}
        fields["per_layer_config"] = {new: own[old] for new, old in enumerate(kept) if old in own}
    for derived in ("stage_names", "out_features"):
        fields.pop(derived, None)
    return len(kept)


def cut_sizes(fields, tokens):
    for name, value in fields.items():
        if re.search(r"token(_id|_index)?s?$|padding_idx|_id$", str(name)):
            if is_count(value) and value >= FIRST_SPECIAL_TOKEN and not re.search("num|max", name):
                fields[name] = tokens.setdefault(value, FIRST_SPECIAL_TOKEN + len(tokens))
        elif is_count(value):
            limits = [most for like, most in CEILINGS.items() if re.search(like, str(name))]
            fields[name] = min([value, *limits])


def cut_widths(config):
    """Drops heads and keeps their width, which rotary settings depend on."""
    narrowed = {}
    for fields in sections(config):
        names = [name for name in fields if HEAD_COUNT.match(str(name)) and is_count(fields[name])]
        width = next((fields[name] for name in WIDTHS if is_count(fields.get(name))), None)
        if not names or not width or (heads := fields[names[0]]) <= HEADS:
            continue
        narrowed.setdefault(width, HEADS * (width // heads if width % heads == 0 else 64))
        for name, value in fields.items():
            if KV_HEAD_COUNT.search(str(name)) and is_count(value):
                fields[name] = HEADS if value == heads else min(value, HEADS // 2)
        fields.update(dict.fromkeys(names, HEADS))
    for fields in sections(config):
        for name, value in fields.items():
            if is_count(value) and WIDTH_LIKE.search(str(name)) and "head" not in name:
                fields[name] = narrowed.get(value, value)


def cut_images(fields):
    size, patch = fields.get("image_size"), fields.get("patch_size")
    if is_count(size):
        fields["image_size"] = min(size, 4 * patch if is_count(patch) and patch >= 8 else 128)


def fill_in(fields, wanted):
    fields.update({name: value for name, value in wanted.items() if name in fields})


EVER_LARGER = [(), *(("blanks", each) for each in ("", "depth", "images", "sizes", "widths"))]


def candidates(model_type, order=EVER_LARGER):
    """The fields of configs to try. Each step of `order` names what it does not cut, and "blanks"
    if it fills those in: at first, None may mean that a field is derived."""
    own = next((each for like, each in PECULIAR.items() if re.fullmatch(like, model_type)), {})
    tried = []
    for spared in order:
        config = transformers.CONFIG_MAPPING[model_type]().to_dict() | {"model_type": model_type}
        tokens = {}
        if "widths" not in spared:
            cut_widths(config)
        for fields in sections(config):
            if "depth" not in spared:
                cut_depth(fields)
            if "sizes" not in spared:
                cut_sizes(fields, tokens)
            if "images" not in spared:
                cut_images(fields)
            if "blanks" in spared:
                fill_in(fields, {k: v for k, v in BLANKS.items() if fields.get(k) is None})
            fill_in(fields, copy.deepcopy(own))
        if config not in tried:
            tried.append(config)
            yield config


def switches(config):
    """Each change of one field that may bear on attention, as (name, value)."""
    found = {}
    for fields in sections(config):
        for name, value in fields.items():
            if type(value) is bool and SWITCH.search(str(name)) and not NOT_SWITCH.search(name):
                found.setdefault(name, not value)
            elif name in SETTINGS and value != SETTINGS[name]:
                found[name] = SETTINGS[name]
            elif name == "use_bidirectional_attention":
                found[name] = "all"
            elif name == "num_kv_shared_layers" and "layer_types" in fields:
                found[name] = len(fields["layer_types"])
    return sorted(found.items())


def flip(config, name, value):
    for fields in sections(config):
        if name not in fields:
            continue
        fields[name] = value
        if name == "num_kv_shared_layers":  # the layers again, on the keys of the first ones
            fields["layer_types"] = fields["layer_types"] * 2
            fields["num_hidden_layers"] *= 2
            fields.pop("per_layer_config", None)
            if isinstance(fields.get("intermediate_size"), list):
                fields["intermediate_size"] *= 2
                fields["activation_sparsity_pattern"] *= 2
        if name == "use_sliding_window":
            fields.update(sliding_window=8, max_window_layers=1, layer_types=None)

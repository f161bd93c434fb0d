"""Inputs that a model takes, found by trying the usual forms."""

import inspect
import re

import torch
from tiny_configs import sections

LENGTH = 20
FRAME_MASKS = {"input_features_mask", "feature_attention_mask", "audio_mel_mask"}


class NoInputs(Exception):
    """The model takes none of the usual forms, at any size."""


def field(config, *names, default=None, within=""):
    """The first of these fields in a config, looking first in the part that `within` matches."""
    whole = config.to_dict()
    parts = [v for k, v in whole.items() if within and re.search(within, k) and isinstance(v, dict)]
    for fields in (each for part in (*parts, whole) for each in sections(part)):
        for name in names:
            if fields.get(name):
                return fields[name]
    return default


def tokens(length=LENGTH):
    return torch.randint(5, 25, (2, length))


def images(config, takes):
    def vision(*names, default):
        return field(config, *names, default=default, within="vision|visual|image")

    def side(value):
        return tuple(value[-2:]) if isinstance(value, list | tuple) else (value, value)

    channels = vision("num_channels", "in_channels", default=3)
    size, (patch, _) = (
        side(vision("image_size", default=128)),
        side(vision("patch_size", default=16)),
    )
    if grid := next((name for name in ("image_grid_thw", "grid_thw") if name in takes), None):
        name = "pixel_values" if "pixel_values" in takes else "hidden_states"
        for frames in (vision("temporal_patch_size", default=1), 1):
            patches = torch.randn(32, channels * frames * patch * patch)
            yield {name: patches, grid: torch.tensor([[1, 4, 4]] * 2)}
        for shape in ((32, -1, patch, patch), (1, 32, -1, patch, patch)):
            yield {name: patches.view(shape), grid: torch.tensor([[1, 4, 4]] * 2)}
    if "flattened_patches" in takes:
        patches = torch.rand(2, 16, 2 + vision("patch_embed_hidden_size", default=768))
        yield {"flattened_patches": patches}
    for name in takes.keys() & {"pixel_values", "pixel_values_videos"}:
        if name != "pixel_values" and "pixel_values" in takes:
            continue
        pixels = torch.randn(2, channels, *size)
        if "spatial_shapes" in takes:
            mask = "pixel_attention_mask" if "pixel_attention_mask" in takes else "attention_mask"
            yield {
                name: torch.randn(2, 16, channels * patch * patch),
                mask: torch.ones(2, 16, dtype=torch.long),
                "spatial_shapes": torch.tensor([[4, 4]] * 2),
            }
        for places in takes.keys() & {"image_position_ids", "pixel_position_ids"}:
            square = torch.cartesian_prod(torch.arange(6), torch.arange(6)).expand(2, -1, -1)
            yield {name: torch.rand(2, 36, channels * patch * patch), places: square}
        yield {name: pixels}
        frames = vision("num_frames", "frames_per_clip", default=2)
        for stack in (pixels[:, None], torch.randn(2, frames, channels, *size)):
            yield {name: stack}
        if "image_sizes" in takes:
            for stack in (pixels, torch.stack([pixels, pixels], 1)):
                yield {name: stack, "image_sizes": torch.tensor([size] * 2)}
        if "aspect_ratio_ids" in takes:
            tiles = vision("max_num_tiles", default=4)
            yield {
                name: torch.randn(2, 1, tiles, channels, *size),
                "aspect_ratio_ids": torch.ones(2, 1).long(),
                "aspect_ratio_mask": torch.ones(2, 1, tiles).long(),
            }
        if "target_sizes" in takes:
            strip = torch.randn(1, channels, patch, 32 * patch)
            yield {name: strip, "target_sizes": torch.tensor([[4, 4]] * 2).int()}
        yield {name: torch.randn(2, 16, channels * patch * patch)}
        yield {name: torch.randn(2, channels, 256, 256)}


def sounds(config, takes):
    names = ("num_mel_bins", "feature_size", "input_feat_per_channel", "input_dim", "input_size")
    bins = field(config, "feature_projection_input_dim", *names, default=80, within="audio|encoder")
    if "feature_lens" in takes:
        yield {"input_features": torch.randn(bins, 128), "feature_lens": torch.tensor([64, 64])}
    if "input_features" in takes:
        frames = 2 * field(config, "max_source_positions", default=32, within="audio|encoder")
        stacked = [(2, 64, 4 * bins), (2, 1, 256, bins)]
        for shape in ((2, 64, bins), (2, bins, 64), (2, bins, frames), *stacked):
            yield {"input_features": torch.randn(shape)}
            for mask in takes.keys() & FRAME_MASKS:
                length = shape[1] if shape[2] == bins else shape[2]
                yield {"input_features": torch.randn(shape), mask: torch.ones(2, length).long()}
    if "input_values" in takes:
        for shape in ((2, 6400), (2, 1, 6400), (2, field(config, "max_length", default=64), bins)):
            yield {"input_values": torch.randn(shape)}


def series(config, takes):
    if "past_values" in takes:
        length = field(config, "context_length", default=64)
        yield {
            "past_values": torch.randn(2, length, field(config, "num_input_channels", default=1))
        }
        frequency = {"freq": torch.zeros(2).long()} if "freq" in takes else {}
        yield {"past_values": torch.randn(2, length)} | frequency
    for name in takes.keys() & {"inputs_embeds", "hidden_states"}:
        if "input_ids" not in takes:
            yield {
                name: torch.randn(2, LENGTH, field(config, "hidden_size", "d_model", default=64))
            }


def with_placeholders(model, inputs, count):
    kind = "image" if "pixel_values" in inputs else "audio"
    token = field(model.config, f"{kind}_token_id", f"{kind}_token_index")
    if token is None or "input_ids" not in inputs:
        return inputs
    ids = torch.cat([tokens(6), torch.full((2, count), token), tokens(6)], 1)
    takes = inspect.signature(model.forward).parameters
    types = takes.keys() & {"mm_token_type_ids", "token_type_ids"}
    return inputs | {"input_ids": ids} | dict.fromkeys(types, (ids == token).long())


def accepted(model, inputs):
    """The inputs, with as many placeholders as the model's complaint asks for. Raises otherwise."""
    try:
        model(**(attempt := with_placeholders(model, inputs, 4)))
    except ValueError as error:
        if not (wanted := re.search(r"features:? (\d+)", str(error))):
            raise
        count = int(wanted[1])
        width = model.get_input_embeddings().weight.shape[1]
        count = count // width if count % width == 0 and count > width else count
        model(**(attempt := with_placeholders(model, inputs, count // 2)))
    return attempt


def inputs_for(model):
    """Inputs that the model runs on, by kind. Raises the last failure if there are none."""
    torch.manual_seed(1)
    takes = inspect.signature(model.forward).parameters
    length = min(LENGTH, field(model.config, "max_position_embeddings", default=LENGTH))
    text = {"input_ids": tokens(length)} if "input_ids" in takes else {}
    decoder = {"decoder_input_ids": tokens(9)} if "decoder_input_ids" in takes else {}
    if "qformer_input_ids" in takes:
        text["qformer_input_ids"] = tokens(5)
    if "bbox" in takes:
        text["bbox"] = torch.zeros(2, length, 4).long()
    offers = {
        "text": [{}] if text else [],
        "images": images(model.config, takes),
        "sound": sounds(model.config, takes),
        "series": series(model.config, takes),
    }
    found, failures = {}, []
    for kind, candidates in offers.items():
        for candidate in candidates:
            try:
                found[kind] = accepted(model, text | decoder | candidate)
                break
            except Exception as error:
                failures.append(error)
    if not found:
        raise failures[-1] if failures else NoInputs(", ".join(takes))
    return found

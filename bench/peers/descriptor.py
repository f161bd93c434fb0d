"""lowtri.h's structs in ctypes. Descriptors lead with their size, so any build accepts these."""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

STRIDED = 2


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Tensor(ctypes.Structure):
    _fields_ = _fields(
        (c_void_p, "data"),
        (c_int32, "type layout"),
        (c_int64, "batch_stride head_stride token_stride element_stride"),
    )


class Pages(ctypes.Structure):
    _fields_ = _fields((c_void_p, "table"), (c_int64, "stride page_size page_count"))


class Indices(ctypes.Structure):
    _fields_ = _fields((c_void_p, "data"), (c_int64, "count heads block_keys"))


class Attention(ctypes.Structure):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_int64, "batch heads kv_heads queries keys width value_width"),
        (Tensor, "q k v out"),
        (c_void_p, "lse"),
        (c_int32, "precision threads has_scale"),
        (c_float, "scale"),
        (c_int32, "causal"),
        (c_float, "softcap"),
        (c_void_p, "alibi_slopes sinks k_descale v_descale"),
        (c_int32, "has_q_offset q_offset"),
        (c_void_p, "q_offsets q_positions key_positions"),
        (c_void_p, "cache_lens key_starts key_ends q_lens prefix_lens"),
        (c_int32, "has_window_left window_left has_window_right window_right global_keys chunk"),
        (Tensor, "visible blocked block_mask"),
        (c_int32, "block_rows block_keys"),
        (Tensor, "bias"),
        (c_void_p, "bias_scale"),
        (c_int32, "has_mask_below"),
        (c_float, "mask_below"),
        (c_void_p, "cu_seqlens_q cu_seqlens_k"),
        (Pages, "pages"),
        (c_void_p, "q_segments key_segments"),
        (c_int64, "dropout_seed"),
        (c_float, "dropout"),
        (c_int32, "reproducible"),
        (c_int64, "has_dropout_seed"),
        (Indices, "key_indices"),
        (c_int64, "most_visible_keys"),
    )


class Info(ctypes.Structure):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_char_p, "version cpu isa"),
        (c_void_p, "usable_isas"),
        (c_int64, "threads"),
        (c_char_p, "profile_path profile_status profile_reason"),
    )


def must(function: Callable[..., int], *arguments: Any) -> None:
    """Calls a function whose last parameter is a lowtri_error, and raises its message."""
    message = ctypes.create_string_buffer(256)
    if function(*arguments, message):
        raise RuntimeError(message.value.decode(errors="replace"))

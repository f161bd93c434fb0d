"""Libraries built on PyTorch, unedited under activate(). Each is skipped unless it is installed."""

import pytest
import torch

from lowtri.torch import activate, stats


def assert_all_served(run, calls):
    with torch.no_grad():
        expected = run()
        with activate():
            torch.testing.assert_close(run(), expected, atol=1e-4, rtol=1e-4)
    assert stats() == {"served": calls, "handed_back": {}}


def test_a_diffusers_unet_with_padded_text():
    model = pytest.importorskip("diffusers").UNet2DConditionModel(
        block_out_channels=(32, 32),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        attention_head_dim=2,
        cross_attention_dim=24,
    )
    latents, text = torch.randn(2, 4, 8, 8), torch.randn(2, 7, 24)
    real = torch.arange(7) < torch.tensor([[7], [3]])
    assert_all_served(lambda: model.eval()(latents, 5, text, encoder_attention_mask=real).sample, 8)


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_timm(name):
    timm = pytest.importorskip("timm")
    model, image = timm.create_model(name).eval(), torch.randn(1, 3, 224, 224)
    for module in model.modules():
        if hasattr(module, "fused_attn"):  # Swin asks for SDPA only under TIMM_FUSED_ATTN=2
            module.fused_attn = True
    assert_all_served(lambda: model(image), 12)


@pytest.mark.heavy
def test_sentence_transformers():
    library = pytest.importorskip("sentence_transformers")
    model = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    texts = ["Short.", "A lower triangular matrix has zeros above its diagonal. " * 9]
    assert_all_served(lambda: model.encode(texts, convert_to_tensor=True), 6)

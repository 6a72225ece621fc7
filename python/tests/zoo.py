"""Small models with random weights from four libraries, each with the arguments of a call."""

from functools import partial

import diffusers
import timm
import torch
import torchvision
import transformers

IMAGE_SIDE = 64


def images(side=IMAGE_SIDE):
    return torch.randn(2, 3, side, side)


def of_images(build, *args, **options):
    return lambda: (build(*args, num_classes=4, **options), (images(),), {})


from_timm = partial(of_images, timm.create_model)


def language_model(family, **options):
    def build():
        sizes = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "pad_token_id": 0}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
        config = transformers.AutoConfig.for_model(family, **sizes | heads | options)
        tokens = torch.randint(1, 64, (2, 7))
        keywords = {"decoder_input_ids": tokens} if config.is_encoder_decoder else {}
        return transformers.AutoModel.from_config(config), (tokens,), keywords

    return build


def detr():
    stages = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    layers = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 32, "num_queries": 4}
    backbone = transformers.ResNetConfig(**stages)
    config = transformers.DetrConfig(backbone_config=backbone, **layers)
    return transformers.DetrModel(config), (images(),), {}


def convnext_of_transformers():
    config = transformers.ConvNextConfig(hidden_sizes=[8, 16], depths=[1, 1], num_stages=2)
    return transformers.ConvNextModel(config), (images(),), {}


def unet():
    model = diffusers.UNet2DModel(
        block_out_channels=(16, 32),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
    )
    return model, (images(16), 3), {}


def autoencoder():
    return diffusers.AutoencoderKL(block_out_channels=(16,), norm_num_groups=4), (images(16),), {}


def stable_diffusion_3():
    model = diffusers.SD3Transformer2DModel(
        sample_size=8,
        in_channels=3,
        num_layers=2,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=8,
        caption_projection_dim=16,
        pooled_projection_dim=8,
        qk_norm="rms_norm",
    )
    return model, (images(8), torch.randn(2, 5, 8), torch.randn(2, 8), torch.ones(2)), {}


NARROW = {"intermediate_size": 64}
ZOO = {
    "timm mobilenet": from_timm("tf_mobilenetv3_small_minimal_100"),
    "timm efficientnet": from_timm("test_efficientnet"),
    "timm efficientnet with group norm": from_timm("test_efficientnet_gn"),
    "timm efficientnet with layer norm": from_timm("test_efficientnet_ln"),
    "timm resnet": from_timm("test_resnet"),
    "timm convnext": from_timm("test_convnext"),
    "timm vit": from_timm("test_vit", img_size=IMAGE_SIDE),
    "timm poolformer": of_images(timm.models.MetaFormer, depths=(1, 1), dims=(8, 16)),
    "torchvision mobilenet": of_images(torchvision.models.mobilenet_v3_small, width_mult=0.5),
    "torchvision frozen resnet": of_images(
        torchvision.models.resnet18, norm_layer=torchvision.ops.FrozenBatchNorm2d
    ),
    "torchvision convnext": of_images(
        torchvision.models.ConvNeXt,
        block_setting=[
            torchvision.models.convnext.CNBlockConfig(*stage)
            for stage in [(8, 16, 1), (16, None, 1)]
        ],
    ),
    "torchvision swin": of_images(
        torchvision.models.SwinTransformer,
        patch_size=[4, 4],
        embed_dim=8,
        depths=[1, 1],
        num_heads=[1, 2],
        window_size=[4, 4],
    ),
    "bert": language_model("bert", **NARROW),
    "gpt2": language_model("gpt2"),
    "llama": language_model("llama", **NARROW),
    "qwen3": language_model("qwen3", **NARROW),
    "gemma3": language_model("gemma3_text", **NARROW),
    "t5": language_model("t5", d_ff=64, num_decoder_layers=2),
    "olmo2": language_model("olmo2", **NARROW),
    "cohere": language_model("cohere", **NARROW),
    "detr": detr,
    "transformers convnext": convnext_of_transformers,
    "diffusers unet": unet,
    "diffusers autoencoder": autoencoder,
    "diffusers stable diffusion 3": stable_diffusion_3,
}

"""Untrained SigLIP, CLIP, OWL-ViT and Stable Diffusion, very small, and saved as the hub has them."""

import string

import torch
import transformers

TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LETTERS = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
VOCABULARY = {token: number for number, token in enumerate([*LETTERS, "<|startoftext|>", "<|endoftext|>"])}
LONGEST = 48
TEXT = TOWER | {"vocab_size": len(VOCABULARY), "max_position_embeddings": LONGEST}
TEXT |= {"bos_token_id": len(LETTERS), "eos_token_id": len(LETTERS) + 1, "pad_token_id": len(LETTERS) + 1}


def tokenizer():
    return transformers.CLIPTokenizer(vocab=VOCABULARY, merges=[], model_max_length=LONGEST)


def save_judge_model(kind, folder):
    """`kind` is Siglip, CLIP or OwlViT."""
    torch.manual_seed(0)
    vision = TOWER | {"image_size": 16, "patch_size": 8}
    config = getattr(transformers, f"{kind}Config")(text_config=TEXT, vision_config=vision, projection_dim=16)
    model = getattr(transformers, "OwlViTForObjectDetection" if kind == "OwlViT" else f"{kind}Model")(config)
    processor = getattr(transformers, f"{kind}ImageProcessor")
    for part in (model, tokenizer(), processor(size={"height": 16, "width": 16}, do_center_crop=False)):
        part.save_pretrained(folder)
    return folder


def save_pipeline(folder):
    import diffusers

    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=[8],
        down_block_types=["DownBlock2D"],
        up_block_types=["UpBlock2D"],
        layers_per_block=1,
        norm_num_groups=2,
        cross_attention_dim=16,
        attention_head_dim=2,
    )
    diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=[4], norm_num_groups=2),
        text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**TEXT)),
        tokenizer=tokenizer(),
        unet=unet,
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)

"""A network whose every weight is set by hand, on images whose three channels are three binary factors."""

import numpy as np
import torch
from diffusers import DiTTransformer2DModel

from vislab import models
from vislab.datasets import Source, Table
from vislab.datasets.registry import Data
from vislab.metrics.evaluator import Evaluator
from vislab.metrics.judges.base import Judge, Reading
from vislab.metrics.judges.jury import Jury
from vislab.models.generator import Generator
from vislab.probes import Adapter, Subject
from vislab.runs.prompts import CellPrompts
from vislab.runs.run import Run
from vislab.splits import FactorSpace, Split
from vislab.tokenizers import Pixels

SPACE = FactorSpace({name: ["off", "on"] for name in "abc"})
# Places in the residual stream. Two hold a large constant, which makes each layer norm a fixed scale.
IMAGE, TOLD, WRITTEN, WIDTH, LARGE = 0, 3, 6, 16, 1000.0
GAIN = LARGE * (2 / WIDTH) ** 0.5
EMPTY, READ = 12, torch.tensor([GAIN, -GAIN])  # a place less an empty one, which undoes the norm's centring


class Channels(Source):
    image_size, fingerprint = 2, "channels"

    def __init__(self, counts=(400,) * 8):
        labels = np.stack(np.unravel_index(np.arange(8).repeat(counts), SPACE.shape), axis=1)
        self.table = Table(SPACE, list(map(str, range(len(labels)))), labels)

    def images(self, rows):
        return torch.from_numpy(self.table.labels[rows]).float()[..., None, None].expand(-1, -1, 2, 2)


class Brightness(Judge):
    fingerprint = "brightness"

    def read(self, images):
        level = images.mean((2, 3))
        classes = torch.where((level - 0.5).abs() > 0.25, (level > 0.5).long(), -1)
        return Reading(classes, torch.ones(len(images), dtype=torch.bool))


@torch.no_grad()
def planted(heads=(), neurons=(), head_writes=False, source=None):
    """`heads[h]` lists the places that head h of block 1 reads. `neurons[i]` lists the factors whose
    condition neuron i of block 0 passes on. One step of sampling draws what was written to each channel."""
    tokenizer = Pixels(1)
    tokenizer.build(2)
    tokenizer.mean.fill_(0.5), tokenizer.std.fill_(0.5)
    parts = (models.Denoising("flow"), models.Backbone(WIDTH, 2, 4, 2), models.Conditioning(embedding="mlp"))
    model = Generator(*parts, tokenizer.space(), SPACE, [0, 0, 0]).eval()
    for weight in model.parameters():
        weight.zero_()
    model.backbone.position[:, -2:] = torch.tensor([LARGE, -LARGE])
    for f, embedding in enumerate(model.conditioner.factors):
        model.objective.embed.weight[IMAGE + f, f] = 1
        model.objective.out.weight[f, [IMAGE + f, WRITTEN + f]] = READ
        embedding.mlp[0].weight[0, 1] = 20  # after two SiLUs this is still 0 for off and 20 for on
        embedding.mlp[2].weight[f, 0] = 1
        for block in model.backbone.blocks:
            for shift in (0, 3 * WIDTH):
                block.modulation.weight[shift + TOLD + f, f] = 0.1 / GAIN
                block.modulation.bias[shift + TOLD + f] = -1 / GAIN
            block.modulation.bias[2 * WIDTH : 3 * WIDTH] = block.modulation.bias[5 * WIDTH :] = 1
    first, second = model.backbone.blocks
    for head, places in enumerate(heads):
        for slot, place in enumerate(places):
            second.attention.qkv.weight[2 * WIDTH + 4 * head + slot, [place, EMPTY]] = READ
            if head_writes:
                second.attention.out.weight[WRITTEN + place - TOLD, 4 * head + slot] = 1
    for neuron, factors in enumerate(neurons):
        first.up.bias[neuron] = 10  # where GELU is the identity
        for f in factors:
            share = 1 / sum(f in of for of in neurons)
            first.up.weight[neuron, [TOLD + f, EMPTY]] = READ
            first.down.weight[WRITTEN + f, neuron] = share
            first.down.bias[WRITTEN + f] -= 10 * share
    split = Split.corner(SPACE, "a=off,b=off,c=off")
    run = Run(
        generator=model,
        tokenizer=tokenizer,
        prompts=CellPrompts(split),
        sampling=models.Sampling(steps=1),
        evaluator=Evaluator(split=split, jury=Jury({"own": Brightness()})),
        seed=0,
        final_samples=4,
    )
    return Subject(run, Data(source or Channels(), split))


DIT_SITES = {
    "heads": "transformer_blocks.*.attn1.to_out.0",
    "neurons": "transformer_blocks.*.ff.net.2",
    "residual": "transformer_blocks.*",
}


def flow_loss(model, images, labels, exact, noise_level, noise):
    """For a DiT of diffusers that has a class for each cell of three binary factors."""
    clean, gaussian = 2 * images - 1, noise.normal(*images.shape[1:])
    noisy = (1 - noise_level) * clean + noise_level * gaussian
    times = torch.full((len(images),), 1000 * noise_level)
    flow = model(noisy.to(model.dtype), times, labels @ torch.tensor([4, 2, 1])).sample
    return torch.nn.functional.mse_loss(flow.float(), gaussian - clean)


@torch.no_grad()
def planted_dit(subject, **settings):
    """An adapter on diffusers' DiT, with the wiring of a planted subject. Its 32 further neurons are dead."""
    ours = subject.run.generator
    dit = DiTTransformer2DModel(4, 4, 3, num_layers=2, sample_size=2, patch_size=1, num_embeds_ada_norm=8)
    for weight in dit.parameters():
        weight.zero_()
    dit.pos_embed.pos_embed[0] = ours.backbone.position
    dit.pos_embed.proj.weight[..., 0, 0] = ours.objective.embed.weight
    dit.proj_out_2.load_state_dict(ours.objective.out.state_dict())
    labels = torch.cartesian_prod(*[torch.arange(2)] * 3)
    for block, wired in zip(dit.transformer_blocks, ours.backbone.blocks, strict=True):
        block.norm1.emb.class_embedder.embedding_table.weight[:8, :3] = 20 * labels
        block.norm1.linear.load_state_dict(wired.modulation.state_dict())
        block.attn1.to_v.weight[:] = wired.attention.qkv.weight[2 * WIDTH :]
        block.attn1.to_out[0].load_state_dict(wired.attention.out.state_dict())
        up, down = block.ff.net[0].proj, block.ff.net[2]
        up.weight[:32], up.bias[:32] = wired.up.weight, wired.up.bias
        down.weight[:, :32], down.bias[:] = wired.down.weight, wired.down.bias
    settings = DIT_SITES | {"head_count": 4, "split": subject.run.split} | settings
    return Adapter(dit, settings.pop("loss", flow_loss), "planted.Channels", **settings)

"""vislab's DiT beside diffusers' DiTTransformer2DModel, at equal size, taking turns in one process.

Usage: python benchmarks/speed.py [--json] [--tokens 16 64 256] [--threads N] [--float32] [--plain]

vislab trains through Trainer.fit, with data, logging and EMA. diffusers trains in a bare loop on one batch.
"Tuned" is its fastest attention processor with the fused optimiser. Where the hardware has bf16, it gets
the faster of both precisions, and vislab its default. Times are medians over the rounds.

`study_speedup` is of the standard recipe's size, with as many seeds at once as a study runs. There, each
side gets its faster precision and torch.compile. `study_speedup_plain` sets vislab's defaults against
tuned diffusers without compiling. Neither counts start-up, compiling or evaluation.
"""

import argparse
import json
import math
import multiprocessing
import os
import tempfile
import time
from collections import defaultdict
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from functools import partial
from itertools import product
from statistics import median
from typing import NamedTuple

import torch
from diffusers import DiTTransformer2DModel, FlowMatchEulerDiscreteScheduler
from diffusers.models.attention import FeedForward
from diffusers.models.attention_processor import AttnProcessor, AttnProcessor2_0
from lightning import Callback
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from vislab.config.presets import find_config
from vislab.models import Noise, Sampling
from vislab.runs.store.folder import environment
from vislab.runtime import autocast, best_device, has_bf16, keep_freed_memory
from vislab.studies.workers.slots import slots
from vislab.training.execute import assemble, prepare
from vislab.training.jobs import config_flag, make_job, overrides, resolve
from vislab.training.trainer import make_trainer, silence_warnings

SAMPLING_STEPS = 4
STUDY_TURN = 20  # steps
DEVICE = best_device()
PROCESSORS = {"shipped": None, "plain attention": AttnProcessor, "fused attention": AttnProcessor2_0}


class Size(NamedTuple):
    width: int
    depth: int
    heads: int
    mlp_ratio: int
    channels: int
    tokens: int
    batch: int


def now():
    if DEVICE.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def timed(work, repeats=1):
    start = now()
    for _ in range(repeats):
        work()
    return (now() - start) / repeats


class Diffusers:
    def __init__(self, size, bf16, attention, compiled=False):
        side, processor = math.isqrt(size.tokens), PROCESSORS[attention]
        self.attention, self.bf16, self.compiled = attention, bf16, compiled
        self.model = DiTTransformer2DModel(
            size.heads,
            size.width // size.heads,
            size.channels,
            num_layers=size.depth,
            sample_size=side,
            patch_size=1,
            num_embeds_ada_norm=8,
        )
        for block in self.model.transformer_blocks:
            block.ff = FeedForward(size.width, mult=size.mlp_ratio, activation_fn="gelu-approximate")
            if processor:
                block.attn1.set_processor(processor())
        self.model.to(DEVICE)
        if compiled:
            self.model.compile(dynamic=False)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True if processor else None)
        self.x = torch.randn(size.batch, size.channels, side, side, device=DEVICE)
        self.labels = torch.randint(8, (size.batch,), device=DEVICE)

    def train(self):
        noise, level = torch.randn_like(self.x), torch.rand(len(self.x), device=DEVICE)
        with autocast(DEVICE, self.bf16):
            noisy = self.x.lerp(noise, level[:, None, None, None])
            predicted = self.model(noisy, 1000 * level, self.labels).sample
        F.mse_loss(predicted.float(), noise - self.x).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def sample(self):
        scheduler, x = FlowMatchEulerDiscreteScheduler(), torch.randn_like(self.x)
        scheduler.set_timesteps(SAMPLING_STEPS, DEVICE)
        with autocast(DEVICE, self.bf16):
            for moment in scheduler.timesteps:
                predicted = self.model(x, moment.expand(len(x)), self.labels).sample
                x = scheduler.step(predicted.float(), moment, x).prev_sample


class TakeTurns(Callback):
    """After every few steps of vislab's, each rival takes as many, and then all may sample."""

    reads_losses = False  # as in a study, which has no callback that does

    def __init__(self, rivals, steps, rounds, samples=0, barrier=None):
        self.rivals, self.steps, self.rounds = rivals, steps, rounds
        self.samples, self.barrier = samples, barrier
        self.seconds, self.since = defaultdict(list), now()

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_step % self.steps:
            return
        self.seconds["train", "vislab"].append((now() - self.since) / self.steps)
        for rival in self.rivals:
            rival.model.train()
            self.seconds["train", rival].append(timed(rival.train, self.steps))
        if self.samples:
            self.seconds["sample", "vislab"].append(timed(partial(self.sample, module.run)))
            for rival in self.rivals:
                rival.model.eval()
                self.seconds["sample", rival].append(timed(rival.sample))
        if self.barrier:  # so that no core is timed while another idles or compiles
            self.barrier.wait()
        trainer.should_stop, self.since = trainer.global_step > self.rounds * self.steps, now()

    def sample(self, run):
        classes = torch.zeros(self.samples, 3, dtype=torch.int64, device=DEVICE)
        model, noise = run.generator, Noise(range(self.samples), DEVICE)
        condition = model.conditioner.sample_values(classes, noise)
        run.sample_tokens(partial(model.guided, condition, 1), noise, Sampling(SAMPLING_STEPS))

    def fastest(self, task, sides):
        """The least median, in seconds. The first round warms up."""
        return min(median(self.seconds[task, side][1:]) for side in sides)


def ready_to_fit(configs, settings, bf16, turns, scratch):
    """The module, and a function that trains it."""
    short = {
        "data.options.per_cell": 40,
        "tokenizer.trainer.max_steps": 1,
        "model.evaluation": {"every": 10**6, "judge_steps": 1},
        "trainer": {"max_steps": 10**6, "default_root_dir": tempfile.mkdtemp(dir=scratch)},
        "trainer.precision": "bf16-mixed" if bf16 else "32-true",
    }
    flags = [config_flag(find_config(name)) for name in configs]
    job = make_job(resolve([*flags, *overrides(short | settings)]))
    built = assemble(job)
    module, arguments = built.model, vars(built.trainer) | {"callbacks": [turns]}
    trainer = make_trainer(job, arguments, module, alone=True, fitting=True)
    prepare(module, job)
    return module, partial(trainer.fit, module, datamodule=built.data)


def size_of(module):
    backbone, tokens = module.generator.backbone, module.run.tokenizer.space()
    shape = (backbone.width, backbone.depth, backbone.heads, backbone.mlp_ratio)
    return Size(*shape, tokens.dim, tokens.length, module.job.config["data"]["batch_size"])


def plain_rivals(size, bf16):
    return [Diffusers(size, half, attention) for half, attention in product({False, bf16}, PROCESSORS)]


def measure(tokens, batch, rounds, scratch, bf16):
    settings = {
        "data.batch_size": batch,
        "tokenizer.model.tokenizer.patch": 32 // math.isqrt(tokens),
        "model.backbone": {"width": 128, "depth": 4, "heads": 4},
    }
    turns = TakeTurns([], max(1, 128 // tokens), rounds, samples=batch)
    module, fit = ready_to_fit(["dit"], settings, bf16, turns, scratch)
    turns.rivals = plain_rivals(size_of(module), bf16)
    fit()
    sides = {
        "vislab": ["vislab"],
        "tuned": turns.rivals,  # tuning never harms
        "shipped": [rival for rival in turns.rivals if rival.attention == "shipped"],
    }
    result = {
        f"{task}_{name}_ms": 1000 * turns.fastest(task, sides[name])
        for task, name in product(("train", "sample"), sides)
    }
    module.cpu()
    with FlopCounterMode(display=False) as counter:
        module.losses(module.examples(torch.arange(batch).numpy()))["loss"].backward()
    return result | {"train_gflop": counter.get_total_flops() / 1e9}


def measure_seed(seed, rounds, scratch, bf16, compiles, barrier):
    """On one thread: steps a second of vislab and of its fastest rival, for each way that vislab trains."""
    torch.set_num_threads(1)
    keep_freed_memory()
    default_is_bf16 = bf16 and DEVICE.type != "cpu"  # on a CPU, a model of this width trains in float32
    ways = [(default_is_bf16, False), *((half, True) for half in sorted({False, bf16}) if compiles)]
    rates, rivals = {}, []
    for half, compiled in ways:
        turns = TakeTurns(rivals, STUDY_TURN, rounds, barrier=barrier)
        settings = {"seed_everything": seed, "model.compile": compiled}
        with silence_warnings():
            module, fit = ready_to_fit(["dit"], settings, half, turns, scratch)
            rivals += [] if rivals else plain_rivals(size_of(module), bf16)
            fit()
        way = f"{'bf16' if half else 'float32'}, {'compiled' if compiled else 'plain'}"
        rates[way] = (1 / turns.fastest("train", ["vislab"]), 1 / turns.fastest("train", rivals))
        if compiles and not compiled:  # from now on, the best rival also runs compiled, in each precision
            tuned = [rival for rival in rivals if rival.attention != "shipped"]
            best = min(tuned, key=lambda rival: turns.fastest("train", [rival]))
            rivals = [
                best,
                *(Diffusers(size_of(module), half, best.attention, True) for half in {False, bf16}),
            ]
    return rates


def measure_study(cores, rounds, scratch, bf16, compiles):
    """Steps a second over all cores, by the way that vislab trains. The first way is its default."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(cores, context) as pool:
        barrier = manager.Barrier(cores, timeout=1800)
        arguments = (rounds, scratch, bf16, compiles, barrier)
        futures = [pool.submit(measure_seed, seed, *arguments) for seed in range(cores)]
        failed = [future for future in wait(futures, return_when=FIRST_EXCEPTION).done if future.exception()]
        barrier.abort()  # or the others would wait for a seed that has failed
        seeds = [future.result() for future in failed or futures]
    return {
        way: {
            "vislab": sum(rates[way][0] for rates in seeds),
            "diffusers": sum(rates[way][1] for rates in seeds),
        }
        for way in seeds[0]
    }


def peak_gflops(bf16):
    best, kind = 0, torch.bfloat16 if bf16 else torch.float32
    for side in (512, 1024) if DEVICE.type == "cpu" else (8192,):
        x = torch.randn(side, side, device=DEVICE, dtype=kind)
        best = max(best, 2 * side**3 / min(timed(partial(torch.mm, x, x)) for _ in range(10)) / 1e9)
    return best


def speedups(sizes, study):
    plain, *compiled = (rates["vislab"] / rates["diffusers"] for rates in study.values())
    worst = {
        f"{task}_speedup{suffix}": min(
            times[f"{task}_{rival}_ms"] / times[f"{task}_vislab_ms"] for times in sizes.values()
        )
        for task in ("train", "sample")
        for rival, suffix in (("tuned", ""), ("shipped", "_shipped"))
        if sizes
    }
    return worst | {"study_speedup": max(compiled or [plain]), "study_speedup_plain": plain}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tokens", type=int, nargs="*", choices=[16, 64, 256], default=[16, 64, 256])
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--float32", action="store_true", help="keep both sides from bf16")
    parser.add_argument("--plain", action="store_true", help="keep both sides from compiling")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    keep_freed_memory()  # for both sides
    bf16 = has_bf16(DEVICE) and not args.float32
    with tempfile.TemporaryDirectory() as scratch, silence_warnings():
        os.environ["VISLAB_CACHE"] = f"{scratch}/cache"
        sizes = {tokens: measure(tokens, args.batch, args.rounds, scratch, bf16) for tokens in args.tokens}
        on_one_gpu = slots({"part of a GPU"}, None, 1)
        seeds = args.threads if DEVICE.type == "cpu" else on_one_gpu.count(on_one_gpu[0])
        study = measure_study(seeds, args.rounds, scratch, bf16, not args.plain)
    result = speedups(sizes, study) | {"peak_gflops": peak_gflops(bf16)}
    if 64 in sizes:
        result["peak_share"] = (
            sizes[64]["train_gflop"] / sizes[64]["train_vislab_ms"] * 1000 / result["peak_gflops"]
        )
    if args.json:
        machine = environment(DEVICE, "bf16-mixed" if bf16 else "32-true", 1)
        return print(json.dumps(result | {"tokens": sizes, "study": study} | machine, indent=2))
    for tokens, measured in sizes.items():
        print(f"{tokens} tokens:", ", ".join(f"{name} {value:.0f}" for name, value in measured.items()))
    for way, rates in study.items():
        print(f"Steps a second, {way}: vislab {rates['vislab']:.0f}, diffusers {rates['diffusers']:.0f}")
    print(*(f"{name}: {value:.2f}" for name, value in result.items()), sep="\n")


if __name__ == "__main__":
    main()

import torch
from lightning import Callback


class RankDump(Callback):
    """Saves each rank's own weights, and the seed of its last batch."""

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        path = module.job.folder / f"rank{trainer.global_rank}.pt"
        torch.save(module.state_dict() | {"seed": batch.seed}, path)

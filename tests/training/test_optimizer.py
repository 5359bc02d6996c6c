import copy

import pytest
import torch

from vislab.training.optimizer import AdamW


@pytest.mark.parametrize(
    "settings",
    [{"fused": True}, {"fused": True, "maximize": True}, {"fused": True, "amsgrad": True}, {"fused": False}],
)
@pytest.mark.parametrize("scales", [False, True])
def test_the_lean_step_is_torchs_bit_for_bit(settings, scales):
    """The second layer has no gradient in the first step, and under a GradScaler the third step overflows."""
    torch.manual_seed(0)
    start, batches = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 1)), torch.randn(5, 4, 3)
    ends = []
    for kind in (torch.optim.AdamW, AdamW):
        network, scaler = copy.deepcopy(start), torch.amp.GradScaler("cpu", enabled=scales)
        groups = [
            {"params": layer.parameters(), "lr": lr} for layer, lr in zip(network, (0.1, 0.2), strict=True)
        ]
        optimizer = kind(groups, betas=(0.8, 0.9), weight_decay=0.3, **settings)
        for step, batch in enumerate(batches):
            optimizer.zero_grad()
            loss = (network if step else network[0])(batch).square().mean()
            scaler.scale(loss * torch.inf if scales and step == 2 else loss).backward()
            scaler.step(optimizer)
            scaler.update()
        ends.append((network.state_dict(), optimizer.state_dict()["state"]))
    assert not torch.equal(ends[1][0]["1.weight"], start[1].weight)
    torch.testing.assert_close(*ends, rtol=0, atol=0)

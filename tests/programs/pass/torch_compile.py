# A two-layer network trains to the same losses with and without `torch.compile`.
# engines: cpu
import copy

import torch
from torch import nn

torch._inductor.config.compile_threads = 1


def train(network, forward):
    optimizer, losses = torch.optim.SGD(network.parameters(), lr=0.1), []
    for _ in range(3):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(forward(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


inputs, targets = torch.randn(20, 10, device="cuda"), torch.randn(20, 3, device="cuda")
eager = nn.Sequential(nn.Linear(10, 30), nn.ReLU(), nn.Linear(30, 3)).cuda()
compiled = copy.deepcopy(eager)
torch.testing.assert_close(
    train(compiled, torch.compile(compiled, mode="reduce-overhead")), train(eager, eager), rtol=1e-4, atol=1e-5
)

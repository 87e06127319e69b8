# PyTorch's own operations on CUDA tensors give what they give on the CPU, and leave nothing to report.
import copy
import threading

import torch
from torch import nn
from torch.testing import assert_close


def alike(function, *inputs, **tolerances):
    expected = function(*(own.clone() for own in inputs))
    assert_close(function(*(own.cuda() for own in inputs)), expected, check_device=False, **tolerances)


def assign(x, y):
    x[1:, ::2] = y[1:, ::2]
    x[x > 0] = 7
    x[[0, 2], [1, 1]] += 1
    return x


a, b = torch.randn(6, 8), torch.randn(6, 8)
for function in [
    lambda x, y: (2 * x + y).relu() / 3,
    lambda x, y: x @ y.T,
    lambda x, y: x.t().contiguous().add_(y.t(), alpha=2).view(-1)[3:],
    lambda x, y: torch.add(x, y, out=x.new_empty(0)),
    lambda x, y: torch.mm(x, y.T, out=x.new_empty(6, 6)),
    lambda x, y: tuple(torch.cat([x, y]).sort(0)),
    lambda x, y: (x[y > 0], x.nonzero(), x.argmax(), x.double().cumsum(1), x.long() * 1.5),
    lambda x, y: torch.complex(x, y).conj() @ torch.complex(y, x).T,
    lambda x, y: torch.fft.rfft(x) * torch.linalg.norm(y),
    lambda x, y: torch.arange(8, device=x.device) + torch.eye(8, device=x.device) + torch.tensor(2.0),
    assign,
]:
    alike(function, a, b, rtol=1e-4, atol=1e-4)
for kind in (torch.float16, torch.bfloat16):
    alike(lambda x, y: (x @ y.T).softmax(1, dtype=torch.float32), a.to(kind), b.to(kind), rtol=0.1, atol=0.1)
assert repr(torch.ones(2, device="cuda")) == "tensor([1., 1.], device='cuda:0')"
assert torch.allclose(a.cuda(), a.cuda()) and not torch.equal(a.cuda(), b.cuda())

# Seeds replay, and the CPU's generator is left alone.
host_state = torch.manual_seed(3).get_state()
first, second = torch.rand(5, device="cuda"), torch.rand(5, device="cuda")
assert torch.equal(host_state, torch.get_rng_state()) and not torch.equal(first, second)
assert torch.equal(first, torch.rand(5, device="cuda", generator=torch.Generator("cuda").manual_seed(3)))
assert torch.randperm(5, device="cuda").sort().values.tolist() == [0, 1, 2, 3, 4]

# Unwritten elements that do not reach a result are harmless.
partly = torch.empty(8, 8, device="cuda")
partly[:, :4] = 1
partly[torch.tensor([0], device="cuda")] = 2
is_written = torch.arange(8, device="cuda") < 4
assert (partly * 2)[:, :4].sum().item() == 72
assert torch.where(is_written, partly, 0).sum().item() == 36
assert partly.clone().masked_fill_(~is_written, 0).t().contiguous().sum().item() == 36
assert partly[[0, 0]].sum().item() == 32
assert torch.addmm(torch.empty(4, 4, device="cuda"), partly[:4, :4], partly[:4, :4], beta=0).sum().item() == 100


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(4, 4, 3, padding=1, groups=2), nn.BatchNorm1d(4), nn.RMSNorm(8))
        self.recurrent = nn.ModuleList([nn.LSTM(8, 8), nn.GRU(8, 8)])
        self.attention = nn.TransformerEncoderLayer(8, 2, 16, dropout=0)

    def forward(self, x):
        x = self.front(x)
        for layer in self.recurrent:
            x = layer(x)[0]
        return self.attention(x)[:, 0]


def train(network, batch):
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(batch), torch.arange(len(batch), device=batch.device))
        loss.backward()
        optimizer.step()
    return loss.item()


torch.backends.cudnn.enabled = True
network, batch = Network(), torch.randn(5, 4, 8)
on_device = copy.deepcopy(network).cuda()
assert abs(train(on_device, batch.cuda()) - train(network, batch)) < 1e-2
with torch.autocast("cuda"):
    assert on_device.attention.linear1(batch.cuda()).dtype == torch.float16
    on_device.attention(batch.cuda()).softmax(1).sum().backward()

# Streams that wait for each other, pinned memory, another thread, and the allocator's figures.
side, before = torch.cuda.Stream(), torch.cuda.memory_allocated()
with torch.cuda.stream(side):
    doubled = torch.ones(1000).pin_memory().cuda(non_blocking=True) * 2
torch.cuda.current_stream().wait_stream(side)
doubled.record_stream(torch.cuda.current_stream())
thread = threading.Thread(target=doubled.add_, args=[1])
thread.start()
thread.join()
assert doubled.sum().item() == 3000 and torch.cuda.memory_allocated() == before + 4096
del doubled, thread
torch.cuda.empty_cache()
assert torch.cuda.memory_allocated() == before

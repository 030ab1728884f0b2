"""mpirun -n 2 python ddp.py: the workload `cnn` on PyTorch's DistributedDataParallel.

The ranks are on one machine, have one thread each, and divide each batch of 64.
"""

import gzip
import itertools
import json
import os
import statistics
import time
from collections.abc import Iterator

import torch
from torch import distributed, nn

BATCH = 64
WINDOW_STEPS = 30


def read_idx(name: str, header_bytes: int) -> torch.Tensor:
    with gzip.open(f"/usr/share/datasets/fashion-mnist/train-{name}-ubyte.gz") as file:
        return torch.frombuffer(bytearray(file.read()[header_bytes:]), dtype=torch.uint8)


def batches(rank: int, ranks: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    images = read_idx("images-idx3", 16).view(-1, 28, 28, 1)
    labels = read_idx("labels-idx1", 8).long()
    while True:
        order = torch.randperm(len(labels))[: len(labels) // BATCH * BATCH]
        for rows in order.view(-1, ranks, BATCH // ranks)[:, rank]:
            yield (images[rows] / 255).permute(0, 3, 1, 2), labels[rows]


class FlattenChannelsLast(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, filters in (1, 32), (32, 64):
        layers += [nn.Conv2d(inputs, filters, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    layers += [FlattenChannelsLast(), nn.Linear(7 * 7 * 64, 128), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(128, 10)).to(memory_format=torch.channels_last)


def main() -> None:
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    meeting = f"file://{os.environ['PMIX_SERVER_TMPDIR']}/ddp"
    distributed.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
    model = nn.parallel.DistributedDataParallel(network(), gradient_as_bucket_view=True)
    adam = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    own_batches = batches(rank, ranks)
    rates = []
    for _ in range(7):
        start = time.perf_counter()
        for images, labels in itertools.islice(own_batches, WINDOW_STEPS):
            adam.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            adam.step()
        rates.append(WINDOW_STEPS * BATCH / (time.perf_counter() - start))
    distributed.destroy_process_group()
    assert loss.item() < 1.5, "the loss did not fall"
    if rank == 0:
        result = {"workload": "cnn", "peer": "torch-ddp", "version": torch.__version__}
        print(json.dumps(result | {"value": statistics.median(rates[2:]), "unit": "samples/s"}))


if __name__ == "__main__":
    main()

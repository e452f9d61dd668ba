"""Compiles a PyTorch Geometric GIN once, and runs it on batches of differing sizes."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv, global_add_pool

import braze


class Gin(nn.Module):
    def __init__(self, elements: int = 10, width: int = 64) -> None:
        super().__init__()
        self.atoms = nn.Embedding(elements, width)
        self.layers = nn.ModuleList(
            GINConv(nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)))
            for _ in range(3)
        )
        self.head = nn.Linear(width, 1)

    def forward(self, atoms: Tensor, bonds: Tensor, molecule: Tensor) -> Tensor:
        h = self.atoms(atoms)
        for layer in self.layers:
            h = layer(h, bonds).relu()
        return self.head(global_add_pool(h, molecule))


def random_molecule() -> Data:
    """A tree of 3 to 40 atoms."""
    count = int(torch.randint(3, 41, ()))
    child = torch.arange(1, count)
    bonds = torch.stack([child, (torch.rand(count - 1) * child).long()])
    return Data(x=torch.randint(10, (count,)), edge_index=torch.cat([bonds, bonds.flip(0)], 1))


def main() -> None:
    torch.manual_seed(0)
    model = Gin().eval().requires_grad_(False)
    loader = DataLoader([random_molecule() for _ in range(100)], batch_size=32)
    batches = [(batch.x, batch.edge_index, batch.batch) for batch in loader]

    shapes = {0: "atoms"}, {1: "bonds"}, {0: "atoms"}
    fast = braze.compile(model, batches[0], dynamic_shapes=shapes)
    for batch in batches:
        scores = fast(*batch)
        error = (scores - model(*batch)).abs().max()
        print(f"{len(scores)} molecules, {len(batch[0])} atoms: within {error:.1e} of PyTorch")


if __name__ == "__main__":
    main()

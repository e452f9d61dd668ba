"""Fits a Lightning model to readings with gaps, which it fills with `nan_to_num`."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import braze.lightning


class Regressor(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 1))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        readings, target = batch
        loss = nn.functional.mse_loss(self.layers(torch.nan_to_num(readings)), target)
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def main() -> None:
    torch.manual_seed(0)
    readings = torch.randn(1000, 8)
    target = readings.mean(1, keepdim=True)
    readings[torch.rand(readings.shape) < 0.1] = torch.nan

    strategy = braze.lightning.Strategy(device="cpu")
    trainer = lightning.Trainer(
        strategy=strategy, accelerator="cpu", max_epochs=5, logger=False, enable_checkpointing=False
    )
    trainer.fit(Regressor(), DataLoader(TensorDataset(readings, target), batch_size=64))
    loss = trainer.callback_metrics["loss"]
    print(f"Mean squared error {loss:.3f}, against a variance of {target.var():.3f}")


if __name__ == "__main__":
    main()

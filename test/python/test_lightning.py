"""Lightning's Trainer with Braze's strategy, against the same Trainer without it."""

import lightning
import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE
from torch import nn
from torchmetrics import Accuracy

import braze
import braze.lightning


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
        self.accuracy = Accuracy("multiclass", num_classes=3)

    def training_step(self, batch, batch_idx):
        logits = self.layers(torch.nan_to_num(batch[0]))
        loss = F.cross_entropy(logits, batch[1])
        self.log_dict({"loss": loss, "now": self.accuracy(logits, batch[1])}, on_epoch=True)
        self.log("accuracy", self.accuracy, on_step=False, on_epoch=True)
        return {"loss": loss, "logits": logits}

    def validation_step(self, batch):
        self.log("held out", F.cross_entropy(self.layers(batch[0].nan_to_num()), batch[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.05, eps=1e-4)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


def fit(module, strategy, checkpoint=None, **options):
    torch.manual_seed(1)
    x = torch.randn(22, 4)
    rows = torch.utils.data.TensorDataset(
        x.masked_fill(x > 1.5, torch.nan), torch.randint(3, (22,))
    )
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    trainer = lightning.Trainer(
        strategy=strategy, accelerator="cpu", **{"max_epochs": 2, **quiet, **options}
    )
    loader = torch.utils.data.DataLoader(rows, batch_size=5)
    trainer.fit(module, loader, loader, ckpt_path=checkpoint)
    return trainer


@pytest.mark.parametrize("algorithm", ["norm", "value"])
def test_fitting_and_resuming_with_clipping_and_accumulation(algorithm, tmp_path):
    options = {
        "accumulate_grad_batches": 2,
        "gradient_clip_val": 0.1,
        "gradient_clip_algorithm": algorithm,
    }
    outcomes = []
    for make in (
        lambda: "auto",
        lambda: braze.lightning.Strategy(DEVICE, dynamic_shapes=[{0: "n"}] * 2),
    ):
        fit(Classifier(), make(), **options).save_checkpoint(tmp_path / "last.ckpt")
        module = Classifier()
        trainer = fit(module, make(), tmp_path / "last.ckpt", max_epochs=3, **options)
        outcomes.append((module.state_dict(), trainer.callback_metrics, trainer.global_step))
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "factor"),
    [("batch_idx", lambda self, i: i + 1), ("current_epoch", lambda self, i: self.current_epoch)],
)
def test_what_a_program_would_freeze_is_refused(name, factor):
    class Scaled(Classifier):
        def training_step(self, batch, batch_idx):
            return self.layers(batch[0]).sum() * factor(self, batch_idx)

    with pytest.raises(braze.CaptureError, match=name):
        fit(Scaled(), braze.lightning.Strategy())


def test_hooks_inside_a_step_and_other_precisions_are_refused():
    class Hooked(Classifier):
        def on_after_backward(self):
            pass

    with pytest.raises(braze.InputError, match="on_after_backward"):
        fit(Hooked(), braze.lightning.Strategy())
    with pytest.raises(braze.InputError, match="64-true"):
        fit(Classifier(), braze.lightning.Strategy(), precision="64-true")

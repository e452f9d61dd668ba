"""Lightning's Trainer with Braze's strategy, against the same Trainer without it."""

import csv
import functools
import inspect
import warnings

import lightning
import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE
from lightning.pytorch.callbacks import (
    GradientAccumulationScheduler,
    LambdaCallback,
    StochasticWeightAveraging,
    WeightAveraging,
)
from lightning.pytorch.core.hooks import CheckpointHooks, DataHooks, ModelHooks
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import grad_norm
from torch import nn
from torch.utils._pytree import tree_leaves
from torchmetrics import Accuracy, MetricCollection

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


def test_the_trainers_counters_are_inputs():
    class Scheduled(Classifier):
        def training_step(self, batch, batch_idx):
            warmth = min(1.0, (self.global_step + 1) / 3)
            progress = self.current_epoch / self.trainer.max_epochs
            loss = self.layers(batch[0].nan_to_num()).square().mean() * warmth / (batch_idx + 1)
            if batch_idx % 2 == 1:
                loss = loss + self.layers[0].weight.abs().mean() * progress
            self.log_dict({"loss": loss.item(), "progress": progress}, on_epoch=True)
            return loss

    outcomes = []
    for strategy in ("auto", braze.lightning.Strategy(DEVICE, dynamic_shapes=[{0: "n"}] * 2)):
        trainer = fit(module := Scheduled(), strategy, max_epochs=9, limit_val_batches=0)
        outcomes.append((module.state_dict(), trainer.callback_metrics))
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-4)


def fit_alike(make, **options):
    """Gives the module that Braze has trained. `make` may also give callbacks."""
    outcomes, modules = [], []
    for strategy in ("auto", braze.lightning.Strategy(DEVICE)):
        module, *callbacks = made if isinstance(made := make(), tuple) else (made,)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*runs in PyTorch|.*recorded again")
            trainer = fit(module, strategy, callbacks=callbacks, **options)
        notes = [getattr(x, "notes", []) for x in (module, *callbacks)]
        progress = trainer.fit_loop.epoch_loop.state_dict()
        outcomes.append((module.state_dict(), trainer.callback_metrics, progress, notes))
        modules.append(module)
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-4)
    return modules[1]


def test_the_trainers_settings_are_read_at_each_step():
    class Asking(Classifier):
        def training_step(self, batch, batch_idx):
            self.log("rate", self.trainer.optimizers[0].param_groups[0]["lr"])
            self.log("constant", 2.5)
            scale = (1 + self.trainer.is_last_batch) / self.trainer.estimated_stepping_batches
            if self.global_step == 5:
                self.trainer.should_stop = True
            return self.layers(batch[0].nan_to_num()).square().mean() * scale

    fit_alike(lambda: (Asking(), GradientAccumulationScheduler({1: 2})), max_epochs=4)


class Adversarial(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.automatic_optimization, self.notes = False, []
        self.generator = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
        self.critic = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

    def training_step(self, batch, batch_idx):
        real, (first, second) = batch[0].nan_to_num(), self.optimizers()
        with self.toggled_optimizer(first):
            self.manual_backward(
                fooled := F.softplus(-self.critic(self.generator(real.flip(0)))).mean()
            )
            self.clip_gradients(first, 0.1)
            first.step()
            first.zero_grad()

        def closure():
            second.zero_grad()
            scores = torch.cat([self.critic(self.generator(real).detach()), -self.critic(real)])
            self.manual_backward(loss := F.softplus(scores).mean())
            self.log("critic", loss, on_epoch=True)

        if batch_idx % 2 == 0:
            second.step(closure=closure)
        if self.trainer.is_last_batch:
            self.lr_schedulers().step()
        self.notes.append((fooled.item(), self.global_step))

    def configure_optimizers(self):
        first, second = (
            torch.optim.RAdam(x.parameters(), 0.05, eps=1e-4) for x in (self.generator, self.critic)
        )
        return [first, second], [torch.optim.lr_scheduler.ExponentialLR(first, 0.5)]


def test_manual_optimization_with_two_optimizers():
    fit_alike(Adversarial, limit_val_batches=0, max_epochs=3)


class Counter(lightning.Callback):
    def __init__(self):
        self.notes, self.count = [], 0

    def setup(self, trainer, *_, **__):
        self.trainer = trainer

    def on_after_backward(self, trainer, module):
        self.count += 1
        module.layers[0].weight.grad.mul_(0.5)
        self.notes.append((self.count, self.trainer.global_step, module.layers[0].bias.grad.sum()))


def test_hooks_within_the_step():
    class Warming(Classifier):
        def on_before_optimizer_step(self, optimizer):
            self.log_dict(grad_norm(self, 2))

        def optimizer_step(self, epoch, batch_idx, optimizer, closure):
            if self.trainer.global_step < 4:
                for group in optimizer.param_groups:
                    group["lr"] = 0.05 * (self.trainer.global_step + 1) / 4
            optimizer.step(closure=closure)

        def on_before_zero_grad(self, optimizer):
            self.layers[0].bias.data.clamp_(-0.2, 0.2)

    fit_alike(lambda: (Warming(), Counter()), accumulate_grad_batches=2)


def test_a_logger_is_called_after_each_step(tmp_path):
    class Direct(Classifier):
        def training_step(self, batch, batch_idx):
            loss = self.layers(batch[0].nan_to_num()).square().mean()
            self.logger.log_metrics({"direct": loss}, step=self.global_step)
            return loss

    rows = []
    for name, strategy in (("theirs", "auto"), ("ours", braze.lightning.Strategy(DEVICE))):
        fit(Direct(), strategy, logger=(logger := CSVLogger(tmp_path, name)), limit_val_batches=0)
        with open(logger.experiment.metrics_file_path) as file:
            rows.append([(float(x["direct"]), int(x["step"])) for x in csv.DictReader(file)])
    assert len(rows[0]) == 10
    torch.testing.assert_close(*rows, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("callback", [lambda: StochasticWeightAveraging(0.01, 1), WeightAveraging])
def test_lightnings_averages_of_the_weights(callback):
    class Normed(Classifier):
        def __init__(self):
            super().__init__()
            self.layers.extend([nn.Tanh(), nn.BatchNorm1d(3)])

    fit_alike(lambda: (Normed(), callback()), max_epochs=3)


def test_validation_is_compiled_and_shares_the_device():
    class Collecting(Classifier):
        def __init__(self):
            super().__init__()
            self.notes, self.outputs = [], []
            self.metrics = MetricCollection([Accuracy("multiclass", num_classes=3)], prefix="all ")

        def validation_step(self, batch, batch_idx):
            logits = self.layers(batch[0].nan_to_num())
            self.outputs.append({"sum": logits.sum(), "index": batch_idx})
            self.log_dict(self.metrics(logits, batch[1]))

        def on_validation_epoch_end(self):
            self.notes.append(list(self.outputs))
            self.outputs.clear()

    fit_alike(Collecting)
    strategy, shared = braze.lightning.Strategy("sim"), []

    def look(*_):
        shared.append(len({id(x.engine._executor.copies) for x in strategy._steps.values()}))

    fit(Collecting(), strategy, callbacks=LambdaCallback(on_train_end=look))
    assert shared == [1]


@pytest.mark.parametrize("use", ["loss.numpy()", "print(loss)"])
def test_validation_that_cannot_be_compiled_runs_in_pytorch(use):
    class Reading(Classifier):
        def validation_step(self, batch):
            loss = self.layers(batch[0].nan_to_num()).sum()
            loss.numpy() if use == "loss.numpy()" else print(loss)
            self.log("held out", loss)

    with pytest.warns(UserWarning, match="validation_step runs in PyTorch"):
        ours = fit(Reading(), braze.lightning.Strategy()).callback_metrics
    torch.testing.assert_close(ours, fit(Reading(), "auto").callback_metrics, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda m, _: m.trainer.callback_metrics["loss"], "callback_metrics; use that in another"),
        (lambda m, batch: m.accuracy(batch[1], batch[1]) * 2, "torchmetrics.functional"),
        (lambda m, x: (m.accuracy(x[1], x[1]), m.accuracy.tp.sum())[1], "torchmetrics.functional"),
    ],
)
def test_a_refusal_names_the_line_and_a_way_out(use, reason):
    class Asking(Classifier):
        def training_step(self, batch, batch_idx):
            return self.layers(batch[0]).sum() * use(self, batch)

    with pytest.raises(braze.CaptureError, match=rf"{reason}.*test_lightning\.py:\d+"):
        fit(Asking(), braze.lightning.Strategy())


@pytest.mark.parametrize("options", [{"precision": "64-true"}, {"detect_anomaly": True}])
def test_other_settings_are_refused(options):
    with pytest.raises(braze.InputError, match=next(iter(options))):
        fit(Classifier(), braze.lightning.Strategy(), **options)


def test_a_counter_and_a_dynamic_size_are_logged_as_in_pytorch():
    class Counting(Classifier):
        def training_step(self, batch, batch_idx):
            self.count += 1
            loss = self.layers(batch[0].nan_to_num()).square().mean() / self.count
            self.log("loss", loss, on_epoch=True, batch_size=len(batch[0]))
            return loss

    outcomes = []
    for strategy in ("auto", braze.lightning.Strategy(dynamic_shapes=[{0: "n"}] * 2)):
        torch.manual_seed(0)
        module = Counting()
        module.count = 0
        outcomes.append((fit(module, strategy).callback_metrics["loss_epoch"], module.count))
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-5)


def test_a_dropped_gradient_is_never_taken_for_zero():
    class Forgetting(Classifier):
        def optimizer_zero_grad(self, epoch, batch_idx, optimizer):
            if batch_idx == 0:
                optimizer.zero_grad()

    with pytest.raises(braze.CaptureError, match="used and dropped; call zero_grad"):
        fit(Forgetting(), braze.lightning.Strategy())


def test_logging_in_a_gradient_hook():
    def make():
        module = Classifier()
        module.layers[0].weight.register_hook(lambda x: module.log("norm", x.norm()))
        return module

    fit_alike(make)


class EndingEarly(Classifier):
    def on_train_batch_start(self, batch, batch_idx):
        return -1 if batch_idx == 3 else None


class Restarting(Classifier):
    def on_train_epoch_start(self):
        self.trainer.strategy.setup_optimizers(self.trainer)


@pytest.mark.parametrize("kind", [EndingEarly, Restarting])
def test_hooks_that_steer_the_loop(kind):
    ours, theirs = kind(), kind()
    fit(ours, braze.lightning.Strategy(DEVICE), accumulate_grad_batches=2)
    fit(theirs, "auto", accumulate_grad_batches=2)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-4)


def test_gradients_are_there_at_the_end_of_an_epoch():
    class Watching(Classifier):
        def on_train_epoch_end(self):
            self.log_dict(grad_norm(self, 2))

    strategies = braze.lightning.Strategy(DEVICE), "auto"
    ours, theirs = (fit(Watching(), x, limit_val_batches=0).callback_metrics for x in strategies)
    assert ours["grad_2.0_norm_total"] > 0
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def list_methods(*kinds):
    names = (name for kind in kinds for name, x in vars(kind).items() if inspect.isfunction(x))
    return sorted({name for name in names if name[0] != "_"})


# A compiled step calls these after its program, and so later than Lightning does.
NO_HOOKS = {"log", "log_dict"}
HOOKS = {
    "module": list_methods(lightning.LightningModule, ModelHooks, DataHooks, CheckpointHooks),
    "callback": list_methods(lightning.Callback),
    "plugin": list_methods(Precision, *Precision.__bases__),
}


def fit_and_watch(strategy, algorithm):
    """Each call of a hook, with its arguments, a weight and its gradient."""
    owners = {"module": Classifier(), "callback": lightning.Callback(), "plugin": Precision()}
    module, calls = owners["module"], []

    def wrap(role, name, original):
        @functools.wraps(original)
        def hook(*args, **kwargs):
            weight = module.layers[0].weight
            leaves = tree_leaves((args, kwargs, weight, weight.grad))
            values = [x for x in leaves if isinstance(x, (torch.Tensor, int, float))]
            calls.append((f"{role}.{name}", [torch.as_tensor(x).detach().clone() for x in values]))
            return original(*args, **kwargs)

        return hook

    for role, owner in owners.items():
        for name in (x for x in HOOKS[role] if x not in NO_HOOKS):
            setattr(owner, name, wrap(role, name, getattr(owner, name)))
    options = {"gradient_clip_val": 0.1, "gradient_clip_algorithm": algorithm}
    options |= {"callbacks": owners["callback"], "plugins": owners["plugin"]}
    fit(module, strategy, accumulate_grad_batches=2, **options)
    return calls


@pytest.mark.parametrize("algorithm", ["norm", "value"])
def test_every_hook_runs_as_in_lightning(algorithm):
    ours, theirs = (fit_and_watch(x, algorithm) for x in (braze.lightning.Strategy(DEVICE), "auto"))
    assert [name for name, _ in ours] == [name for name, _ in theirs]
    assert {"module.optimizer_zero_grad", "callback.on_after_backward"} <= dict(ours).keys()
    values = ([x for _, x in calls] for calls in (ours, theirs))
    torch.testing.assert_close(*values, rtol=1e-3, atol=1e-4, equal_nan=True)

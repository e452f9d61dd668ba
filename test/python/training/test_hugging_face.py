"""Fine-tuning with Hugging Face's Trainer and with Accelerate, against the same in PyTorch."""

import warnings

import accelerate
import peft
import pytest
import torch
import transformers
from agreement import DEVICE

import braze
import braze.transformers


def make_bert():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    dropouts = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.BertConfig(vocab_size=30, intermediate_size=32, **sizes, **dropouts)
    return transformers.BertForSequenceClassification(config)


def make_adapted_llama():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=30, intermediate_size=32, num_key_value_heads=2, **sizes
    )
    adapter = peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules=["q_proj", "v_proj"])
    return peft.get_peft_model(transformers.LlamaForCausalLM(config), adapter)


def collate(rows, is_causal):
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    labels = ids.masked_fill(ids == 0, -100) if is_causal else ids[:, 0] % 2
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}


def make_rows():
    return [torch.randint(1, 30, (3 + (7 * i) % 41,)) for i in range(22)]


@pytest.mark.parametrize("make", [make_bert, make_adapted_llama])
def test_the_trainer_with_accumulation_evaluation_and_any_lengths(make, tmp_path):
    outcomes = []
    for kind, options in (
        (transformers.Trainer, {}),
        (braze.transformers.Trainer, {"braze_options": {"device": DEVICE}}),
    ):
        torch.manual_seed(0)
        arguments = transformers.TrainingArguments(
            tmp_path,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=2,
            num_train_epochs=2,
            learning_rate=0.01,
            adam_epsilon=1e-4,
            logging_steps=1,
            eval_strategy="epoch",
            remove_unused_columns=False,
            disable_tqdm=True,
            use_cpu=True,
        )
        trainer = kind(
            make(),
            arguments,
            lambda x: collate(x, make is not make_bert),
            make_rows(),
            make_rows(),
            **options,
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*recorded again")
            trainer.train()
        logs = [(x["loss"], x["grad_norm"]) for x in trainer.state.log_history if "loss" in x]
        outcomes.append((trainer.model.state_dict(), logs))
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-4)


def test_a_loop_with_accelerate():
    outcomes = []
    for is_compiled in (False, True):
        torch.manual_seed(0)
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        optimizer = torch.optim.AdamW((model := make_bert()).parameters(), 0.01, eps=1e-4)
        scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 2, 6)
        loader = torch.utils.data.DataLoader(
            make_rows()[:20], 4, collate_fn=lambda x: collate(x, False)
        )
        *prepared, loader = accelerator.prepare(model, optimizer, scheduler, loader)
        step, losses = make_step(accelerator, *prepared), []
        if is_compiled:
            step = braze.compile_training(
                step, (collate(loader.dataset[:4], False),), device=DEVICE
            )
        for _ in range(2):
            losses += ((step(batch), accelerator.sync_gradients) for batch in loader)
        outcomes.append((model.state_dict(), losses, scheduler.get_last_lr()))
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-4)


def make_step(accelerator, model, optimizer, scheduler):
    def step(batch):
        with accelerator.accumulate(model):
            loss = model(**batch).loss
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        return loss.detach()

    return step

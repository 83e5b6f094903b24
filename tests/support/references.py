"""The examples' work in PyTorch, to check them and to time them against."""

from typing import Any

import adamw
import minilm
import torch


class PyTorchAdamW:
    def __init__(self, weights: list[torch.Tensor], lr: float, **how: bool) -> None:
        self.weights = weights
        self.averages = [weight.detach().clone() for weight in weights]
        s = adamw.SETTINGS
        settings = s["betas"], s["eps"], s["weight_decay"]
        self.optimizer = torch.optim.AdamW(weights, lr, *settings, **how)

    def step(self) -> None:
        with torch.no_grad():
            torch.nn.utils.clip_grad_norm_(self.weights, adamw.SETTINGS["max_norm"], foreach=True)
            self.optimizer.step()
            torch._foreach_lerp_(self.averages, self.weights, 1 - adamw.SETTINGS["ema_decay"])


class PyTorchMiniLM:
    def __init__(self) -> None:
        import transformers

        transformers.utils.logging.disable_progress_bar()
        self.model = transformers.AutoModel.from_pretrained(minilm.MODEL)
        self.model.pooler = None  # The embedding does not use it.

    def __call__(self, ids: torch.Tensor, mask: torch.Tensor) -> Any:
        with torch.inference_mode():
            tokens = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
            mean = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
            return torch.nn.functional.normalize(mean)

"""The adapted end of the network: its last stages and its heads, run on chosen patches."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.adapters.adapt import Adapters
from det_lynx.backbones.stages import adapted_stages
from det_lynx.config import AdapterSettings
from det_lynx.proposers.owlvit.network import Network, Patches


class Refiner(nn.Module):
    """One task's adapted copy of OWL-ViT's last stages and heads."""

    def __init__(self, network: Network, adapters: Adapters, settings: AdapterSettings) -> None:
        super().__init__()
        adapted = adapted_stages(len(network.stages), settings)
        # Keyed by their place in the whole network, which is how a task file names them.
        self.stages = nn.ModuleDict(
            {
                str(index): adapters.adapt(stage, settings) if index in adapted else stage
                for index, stage in enumerate(network.stages)
                if index >= adapted.start
            }
        )
        self.heads = adapters.adapt(network.heads, settings)

    def forward(self, tokens: Sequence[Tensor], patches: Sequence[Tensor]) -> Patches:
        """Each image's tokens (1 + P, D) and chosen patches (k,), to those patches of all images in a row.

        After the last attention no token looks at another, so from there on the rest are left out.
        """
        stages = list(self.stages.values())
        rows = [F.pad(chosen + 1, (1, 0)) for chosen in patches]  # the class token goes first
        if len(stages) < 2:
            picked = [image[own].float() for image, own in zip(tokens, rows, strict=True)]
        else:
            batch = torch.stack([image.float() for image in tokens])
            for stage in stages[:-2]:
                batch = stage(batch)
            picked = [stages[-2](image[None], own)[0] for image, own in zip(batch, rows, strict=True)]
        hidden = stages[-1](torch.cat(picked)) if stages else torch.cat(picked)
        images = hidden.split([own.shape[0] for own in rows])
        class_tokens = torch.cat([image[:1].expand_as(image[1:]) for image in images])
        return self.heads(torch.cat([image[1:] for image in images]), class_tokens, torch.cat(list(patches)))

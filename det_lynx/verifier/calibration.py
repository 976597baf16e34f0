"""What `learn` chose for a task's verifier. It is stored with the task, and needs no PyTorch."""

from pydantic import Field

from det_lynx.backbones.identity import BaseIdentity
from det_lynx.config import Settings


class Trust(Settings):
    """The weights of two logistic regressions on the proposer's and the verifier's logits.

    One says whether a candidate is an object of the task, and the other which class it then is. The defaults
    leave the proposer's scores as they are.
    """

    bias: float = 0
    proposer: float = Field(default=1, ge=0)
    verifier: float = Field(default=0, ge=0)
    naming_proposer: float = Field(default=1, ge=0)
    naming_verifier: float = Field(default=0, ge=0)
    false_margin: float = 0  # the verifier's usual lead of a class over "none", on false boxes
    true_margin: float = 0  # what a quarter of the true boxes pass. A larger lead counts as this one.


class Familiarity(Settings):
    """How like the task's own a candidate and its view must look. The defaults pass everything."""

    usual_object: float = Field(default=1, gt=0)  # cosines of held-out boxes and views to their means
    usual_view: float = Field(default=1, gt=0)
    limit: float = -1  # in shares of the usual


class Budget(Settings):
    """Which of a view's candidates are worth a crop."""

    floor: float = Field(gt=0, le=1)  # none that the proposer scores lower
    crops: int = Field(ge=1)  # and only so many, unless more are likely


class Calibration(Settings):
    """All that was chosen on held-out training images."""

    base: BaseIdentity  # the network whose descriptions the statistics are of
    budget: Budget
    shrinkage: float = Field(gt=0, le=1)
    trust: Trust = Trust()
    familiarity: Familiarity = Familiarity()

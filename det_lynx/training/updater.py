"""Continuing a task from new images alone."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from det_lynx.config import LearnConfig, prompt_for
from det_lynx.data.records import Sample
from det_lynx.data.sketch import sketch
from det_lynx.errors import LynxError
from det_lynx.evaluation.intervals import change_interval
from det_lynx.inference.networks import Networks
from det_lynx.inference.tasks import Task, describer_of
from det_lynx.inference.verification import worth_a_crop
from det_lynx.progress import log
from det_lynx.proposers.protocol import Proposer
from det_lynx.store.task_file import MAX_CLASSES, Section, TaskFile, TaskInfo, in_section
from det_lynx.training import folds, held_out, schedule
from det_lynx.training.crops import Cropper
from det_lynx.training.feature_cache import Caches
from det_lynx.training.held_out import HeldOut
from det_lynx.training.learnable import say_what_few_boxes_give_away
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.training.tails import Plan, Tails
from det_lynx.training.thresholds import USUAL
from det_lynx.verifier.calibration import Calibration
from det_lynx.verifier.fitting import continued
from det_lynx.verifier.naming import SHARPNESS
from det_lynx.verifier.scoring import TaskVerifier

# A new class moves a dense head further than its curvature can foresee, and the classes that the new images
# do not show have nothing else to keep them. This is the factor on the hold if they show none.
UNSEEN_FIRMNESS = 64


def updated(
    file: TaskFile,
    classes: Sequence[str],
    samples: Sequence[Sample],
    networks: Networks,
    config: LearnConfig,
    caches: Caches,
    processes: Processes,
) -> TaskFile:
    """The task after `samples`, which label `classes` in full. Any that it lacks are added."""
    if config.dense.share == "auto":
        file = _with_a_proven_head(file, networks, Scorer(samples, caches, processes))
    added = [name for name in classes if name not in file.info.classes]
    info, tails = _continued_info(file.info, added, config), Tails(config, caches, processes)
    if info.verifier or (info.dense and info.dense.verifier):
        say_what_few_boxes_give_away(added, samples)
    info = info.model_copy(update={"sketch": sketch(samples, info.sketch)})
    unseen = fmean(not any(name in one.shown for one in samples) for name in file.info.classes)
    outputs, samples = _by_output(info.output_classes, samples)
    groups, plain = folds.by_rarest_class(samples, outputs), folds.views_of(samples, info.tiling)
    chosen, tensors = folds.enough(folds.views_of(folds.in_turn(groups), info.tiling), outputs), {}
    old = {fast: Task.load(networks, file, fast=fast) for fast in (False, True) if info.dense or not fast}

    def update(
        proposer: Proposer, section: Section | None, held: Section, pace: float
    ) -> tuple[Plan, list[HeldOut]]:
        """Also gives the old tail's candidates, whose false ones the verifier learns from."""
        settings, prompts = config.train, dict(zip(info.classes, info.prompts, strict=True))
        plan = Plan(
            f"{info.name}, dense head" if section else info.name,
            proposer,
            info,
            outputs,
            [prompts.get(name, info.prompts[0]) for name in outputs],  # an old output's is not used
            variants=schedule.UPDATE_VARIANTS if settings.views == "auto" else settings.views,
            steps=schedule.update_steps(len(plain), settings, adds_a_class=bool(added)),
            mirror=settings.mirror,
            pace=pace,
            start=file.section(section),
            curvature=file.section(held),
            firmness=UNSEEN_FIRMNESS**unseen if section and added else 1,
        )
        values = proposer.finish(tails.train(plan, plain).trainer, len(outputs), info)
        tensors.update(in_section(section, values) | in_section(held, tails.curvature(plan, values, plain)))
        before = tails.started(plan)
        return plan, tails.proposed(plan, chosen, lambda _: before)

    def add_sums(plan: Plan, found: Sequence[HeldOut], *, fast: bool) -> Calibration | None:
        if not (verifier := old[fast].verifier):
            return None
        describer = describer_of(networks, info, fast=fast)
        cropper = Cropper(describer, plan, folds.places(groups), caches, processes)
        looked = [worth_a_crop(one.candidates, verifier.calibration.budget) for one in found]
        grown = continued(verifier, len(outputs), *cropper.described(found, looked))
        tensors.update(in_section("dense_verifier" if fast else "verifier", grown.values()))
        if not info.dense:  # Faster R-CNN gains nothing by another trust, and its added class can lose
            return grown.calibration
        # A tail may never see an added class beside the old ones. The sums hold them all.
        old_share = 0 if added else _objects_in(verifier) / _objects_in(grown)
        # Crops name the old classes better than the tails do, but pooled patches do not.
        return _retrusted(grown.calibration, old_share, face_value=fast or bool(added))

    of_base, of_dense, calibrated = list[HeldOut](), list[HeldOut](), dict[str, object]()
    if info.dense:
        plan, of_dense = update(networks.dense(info.dense.size), "dense", "dense_curvature", 1)
        calibrated["dense"] = info.dense.model_copy(update={"verifier": add_sums(plan, of_dense, fast=True)})
    if info.has_tail:
        plan, of_base = update(networks.proposer, None, "curvature", info.novelty)
    if info.base:
        found = held_out.blend(of_base, of_dense, info.dense.share if info.dense else 0, outputs)
        calibrated["verifier"] = add_sums(plan, found, fast=False)
    return TaskFile(info.model_copy(update=calibrated), tensors)


def _with_a_proven_head(file: TaskFile, networks: Networks, scorer: Scorer) -> TaskFile:
    """A dense head that `learn` left unused gets a share once it clearly helps on images new to the task."""
    info = file.info
    if not info.dense or info.dense.share or any("dense.share" in one.settings for one in info.versions):
        return file
    dense = info.dense.model_copy(update={"share": schedule.BLENDS[0]})
    blended = replace(file, info=info.model_copy(update={"dense": dense}))
    tasks = [replace(Task.load(networks, one), verifier=None, describer=None) for one in (file, blended)]
    alone, both = (scorer.score([task], f"{info.name}: trying the dense head").task_free for task in tasks)
    gain = change_interval(scorer.samples, alone, both, info.classes)
    if not (gain and gain.low > 0):
        return file
    log.info("%s: the dense head clearly helps on the new images, so it runs beside the tail.", info.name)
    return blended


def _continued_info(info: TaskInfo, added: Sequence[str], config: LearnConfig) -> TaskInfo:
    if len(info.output_classes) + len(added) > MAX_CLASSES:
        raise LynxError(f"A task holds up to {MAX_CLASSES} classes. Learn the new ones as another task.")
    usual = (USUAL,) * len(added)  # no image is held out to choose one on
    changes = {
        "classes": (*info.classes, *added),
        "prompts": (*info.prompts, *(prompt_for(name, config.prompts) for name in added)),
        "thresholds": info.thresholds + usual,
        "outputs": info.outputs and (*info.outputs, *added),
        "dense": info.dense and info.dense.model_copy(update={"thresholds": info.dense.thresholds + usual}),
    }
    return info.model_copy(update=changes)


def _objects_in(verifier: TaskVerifier) -> float:
    return max(float(verifier.statistics.counts[:, :-1].sum()), 1)


def _retrusted(calibration: Calibration, old_share: float, *, face_value: bool) -> Calibration:
    """The trust was fitted to sums and tails that knew less, and would mute the names that an update teaches.

    It stands for the `old_share` of the sums. The rest gets the say that sums have among separate tasks.
    With `face_value`, the tails' names count in full too.
    """
    trust = calibration.trust
    naming = {
        "naming_verifier": trust.naming_verifier
        + (1 - old_share) * max(SHARPNESS - trust.naming_verifier, 0),
        "naming_proposer": max(trust.naming_proposer, float(face_value)),
    }
    return calibration.model_copy(update={"trust": trust.model_copy(update=naming)})


def _by_output(outputs: Sequence[str | None], samples: Sequence[Sample]) -> tuple[list[str], list[Sample]]:
    """A distinct name for each output, and the samples in those terms.

    A joined class's boxes go to its first output. Nobody looked for a dropped class.
    """
    # No class's name starts with a blank.
    names = [name if name and name not in outputs[:at] else f" {at}" for at, name in enumerate(outputs)]

    def unlabelled(sample: Sample) -> frozenset[str]:
        return frozenset(
            name for name, own in zip(names, outputs, strict=True) if not own or own in sample.unlabelled
        )

    return names, [replace(sample, unlabelled=unlabelled(sample)) for sample in samples]

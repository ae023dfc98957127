"""Training recipes: every setting of a run except its data. The named ones are in recipes.toml."""

import math
import tomllib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from importlib.resources import files
from typing import Any, Literal

from nightrender.errors import UsageError
from nightrender.training.losses import LossWeights
from nightrender.training.optimizer import OptimizerName
from nightrender.weights.config import ARCHITECTURES, NetworkConfig, parse_config
from nightrender.weights.noise_bands import NOISE_BANDS

_MIN_VALIDATION_INTERVAL = 100
_SEED_LIMIT = 2**32
#: The "linear" schedule holds the learning rate, then decays it over this fraction of the steps.
_LINEAR_DECAY_FRACTION = 0.7


@dataclass(frozen=True, kw_only=True)
class Recipe:
    #: Ignored when fine-tuning: the starting weights keep their architecture.
    architecture: NetworkConfig = ARCHITECTURES["fast"]
    #: The weights to fine-tune unless `--from` names others. None is random initialization.
    start: str | None = None
    #: Train only these layers, and freeze the rest. The last stage is the detail head, or else a refiner.
    trained_layers: Literal["all", "mosaic", "last_stage"] = "all"
    #: Train the set of weights for Bayer frames in this noise band, and keep the file's other sets.
    noise_band: str | None = None

    #: Crops per step, over all processes.
    batch_size: int
    #: The side of a crop, in output pixels.
    crop_size: int
    held_out_fraction: float = 0.05
    #: These three are the arguments of `SyntheticDataset`.
    mosaic_fraction: float = 1 / 4
    rgb_fraction: float = 1 / 12
    flat_fraction: float = 0.05

    steps: int = 0
    warmup_steps: int = 100
    #: If given, these replace `steps` and `warmup_steps`. An epoch is one crop of each training image.
    epochs: float | None = None
    warmup_epochs: float | None = None
    learning_rate: float
    final_learning_rate: float = 0.0
    decay: Literal["linear", "cosine"] = "linear"
    optimizer: OptimizerName = "soap"
    weight_decay: float = 0.05
    max_gradient_norm: float = 1.0

    loss: LossWeights
    fdm_model: str = "facebook/dino-vits8"
    fdm_image_size: int = 224

    validation_count: int = 10
    seed: int = 0
    #: Compile the step on CUDA. That takes a few minutes and a C compiler.
    compile: bool = False
    #: Of the network's layers. "auto" is bf16 where the hardware has it, else fp16 on CUDA, else fp32.
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"

    def __post_init__(self) -> None:
        if self.crop_size % 2:
            raise UsageError(f"--crop must be even, not {self.crop_size}")
        if self.noise_band not in (None, *NOISE_BANDS):
            raise UsageError(f"--band must be one of {', '.join(NOISE_BANDS)}, not {self.noise_band}")
        if self.seed >= _SEED_LIMIT:
            raise UsageError(f"--seed must be under {_SEED_LIMIT}, not {self.seed}")

    def override(self, **values: Any) -> Recipe:
        """Return a copy with other field values. A value of None leaves its field unchanged.

        Raises:
            UsageError: If a value is not finite, or both `steps` and `epochs` are given.
        """
        changes = {name: value for name, value in values.items() if value is not None}
        for name, value in changes.items():
            if isinstance(value, float) and not math.isfinite(value):
                raise UsageError(f"the {name.replace('_', ' ')} must be a finite number, not {value}")
        if "steps" in changes:
            if "epochs" in changes:
                raise UsageError("give --steps or --epochs, not both")
            changes["epochs"] = None
        return replace(self, **changes)

    def override_loss(self, assignments: Iterable[str]) -> Recipe:
        """Return a copy with other loss weights, each written as name=value."""
        weights = asdict(self.loss)
        for assignment in assignments:
            name, _, text = assignment.replace("delta-e", "delta_e").partition("=")
            try:
                value = float(text)
            except ValueError:
                value = math.nan
            if name not in weights or not 0 <= value < math.inf:
                raise UsageError(f"--loss takes one of {', '.join(weights)}, then =NUMBER; not {assignment}")
            weights[name] = bool(value) if name == "alpha" else value
        if not any(value for name, value in weights.items() if name not in ("hvi", "alpha")):
            raise UsageError("--loss sets the weight of every term to 0")
        return replace(self, loss=LossWeights(**weights))

    def resolve_steps(self, image_count: int) -> Recipe:
        """Convert epochs over `image_count` images to steps. Warm-up takes at most a third of the run."""

        def count_steps(epochs: float | None, default: int) -> int:
            return default if epochs is None else math.ceil(epochs * image_count / self.batch_size)

        steps = max(count_steps(self.epochs, self.steps), 1)
        return replace(
            self,
            steps=steps,
            warmup_steps=min(count_steps(self.warmup_epochs, self.warmup_steps), steps // 3),
            validation_count=max(min(self.validation_count, steps // _MIN_VALIDATION_INTERVAL), 1),
        )

    def compute_learning_rate(self, step: int) -> float:
        """Return the learning rate of the zero-based `step`. Call `resolve_steps` first."""
        if step < self.warmup_steps:
            return self.learning_rate * (step + 1) / self.warmup_steps
        progress = (step - self.warmup_steps) / max(self.steps - self.warmup_steps, 1)
        if self.decay == "linear":
            factor = min((1 - progress) / _LINEAR_DECAY_FRACTION, 1)
        else:
            factor = (1 + math.cos(math.pi * progress)) / 2
        return self.final_learning_rate + (self.learning_rate - self.final_learning_rate) * factor


def _load_recipes() -> dict[str, Recipe]:
    recipes = {}
    for name, values in tomllib.loads((files(__package__) / "recipes.toml").read_text("utf-8")).items():
        architecture = values.get("architecture", "fast")
        values["architecture"] = (
            ARCHITECTURES[architecture] if isinstance(architecture, str) else parse_config(architecture)
        )
        values["loss"] = LossWeights(**values["loss"])
        recipes[name] = Recipe(**values)
    return recipes


RECIPES = _load_recipes()
#: The rows of the publication's Table 2. Each adds one component to the row before.
ABLATIONS = ("ntire-cidnet", "ntire-stem", "ntire-wavelets", "ntire-fdm", "ntire")


def get_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise UsageError(f"--recipe must be one of {', '.join(RECIPES)}, not {name}")
    return RECIPES[name]

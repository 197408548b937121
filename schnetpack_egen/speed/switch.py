"""Choose how a model is run, from the one `compile` setting: `auto`, true or false."""

from collections.abc import Callable

from schnetpack import properties
from torch import Tensor

from schnetpack_egen.errors import InputError
from schnetpack_egen.model import EGenModel
from schnetpack_egen.speed import native


def check_setting(setting: bool | str) -> None:
    if setting not in ("auto", True, False):
        raise InputError(f"compile must be auto, true or false, got {setting!r}")


def uses_kernels(model: EGenModel, setting: bool | str) -> bool:
    """The CPU kernels compile in seconds, so `auto` always takes them where they apply."""
    return setting is not False and not model.required_derivatives and native.supports(model.representation)


def forward_function(
    model: EGenModel, setting: bool | str
) -> Callable[[dict[str, Tensor]], dict[str, Tensor]]:
    """The model's outputs for a batch that this package built, on the CPU kernels if possible."""

    def on_kernels(batch: dict[str, Tensor]) -> dict[str, Tensor]:
        batch, positions = dict(batch), batch[properties.R]
        ends = [positions.index_select(0, batch[key]) for key in (properties.idx_j, properties.idx_i)]
        batch[properties.Rij] = ends[0] - ends[1] + batch[properties.offsets]
        return model.read_out(native.native_egennet(model.representation, batch))

    return on_kernels if uses_kernels(model, setting) else lambda batch: model.compute(dict(batch))

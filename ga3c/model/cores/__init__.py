"""Cores: the optionally recurrent modules between the encoding and the heads."""

from ga3c.model.cores.base import Core, CoreSizes, IdentityCore
from ga3c.model.cores.gru import GruCore
from ga3c.model.cores.lstm import DualLstmCore, Lstm, LstmCore
from ga3c.model.cores.min_gru import MinGruCore

__all__ = ["CORES", "Core", "CoreSizes", "GruCore", "IdentityCore", "Lstm"]

CORES: dict[str, type[Core]] = {
    "none": IdentityCore,
    "lstm": LstmCore,
    "dual_lstm": DualLstmCore,
    "gru": GruCore,
    "min_gru": MinGruCore,
}

"""A fit on disk: one NumPy archive of plain arrays and a JSON header. `docs/formats.md` has it."""

import json
from collections.abc import Hashable
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from sgm_jax.data.inputs import Floats
from sgm_jax.files import atomic_write, read_archive
from sgm_jax.results.replicate import Replicate, Triplets
from sgm_jax.tuning.criteria import Curve
from sgm_jax.tuning.settings import Settings

FORMAT, VERSION = "sgm_jax.fit", 2
# The fields of a replicate that are groups of arrays, and those that are one array.
GROUPS: dict[str, Any] = {"estimate": Triplets, "pilot": Triplets, "curve0": Curve, "curve1": Curve}
ARRAYS = ("location", "scale", "correlation", "stretch", "deviations")


def plain(value: Any) -> Any:
    """What JSON stores for a value that it does not know."""
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


def write(
    path: str | PathLike[str],
    settings: Settings,
    names: list[Hashable],
    members: list[Replicate],
    single: bool,
    prior: Floats | None,
) -> None:
    arrays: dict[str, Any] = {} if prior is None else {"prior": prior}
    scalars = []
    for number, replicate in enumerate(members):
        fields = replicate._asdict()
        for name in (*GROUPS, *ARRAYS):
            value = fields.pop(name)
            if name in GROUPS and value is not None:
                arrays |= {f"{number}/{name}/{part}": a for part, a in value._asdict().items()}
            elif value is not None:
                arrays[f"{number}/{name}"] = value
        scalars.append(fields)
    header = {
        "format": FORMAT,
        "version": VERSION,
        "settings": asdict(settings),
        "names": names,
        "single": single,
        "members": scalars,
    }
    arrays["header"] = np.frombuffer(json.dumps(header, default=plain).encode(), np.uint8)
    with atomic_write(Path(path)) as file:
        np.savez(file, allow_pickle=False, **arrays)


def _member(archive: Any, number: int, fields: dict[str, Any]) -> Replicate:
    for name, kind in GROUPS.items():
        if f"{number}/{name}/{kind._fields[0]}" in archive:
            fields[name] = kind(*(archive[f"{number}/{name}/{part}"] for part in kind._fields))
    fields |= {name: archive.get(f"{number}/{name}") for name in ARRAYS}
    # Version 1 counted every row in full.
    fields.setdefault("effective_n", fields["n"])
    return Replicate(**fields)._replace(notes=tuple(fields["notes"]))


def read(
    path: str | PathLike[str],
) -> tuple[Settings, list[Hashable], list[Replicate], bool, Floats | None]:
    """The arguments that `write` was given."""
    try:
        archive = read_archive(Path(path))
        header = json.loads(archive["header"].tobytes())
        if header["format"] != FORMAT or header["version"] not in range(1, VERSION + 1):
            raise ValueError(
                f"it is {header['format']} version {header['version']}, and this release "
                f"reads {FORMAT} up to version {VERSION}"
            )
        members = [_member(archive, *each) for each in enumerate(header["members"])]
        names = [tuple(name) if isinstance(name, list) else name for name in header["names"]]
        settings = Settings(**header["settings"])
        return settings, names, members, header["single"], archive.get("prior")
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as a saved fit: {error}") from None

"""Write a new challenge's folder: a commented challenge.toml, and for the example its simulated embryos."""

import json
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from knockon.data.write import whole_folder
from knockon.errors import InputError
from knockon.host.settings import FILE_NAME, FORMAT

EXAMPLE_CELLS = 7000

_ROLES = {"train": ["train_1"], "validation": ["validation_1", "validation_2"], "test": ["test_1", "test_2"]}
_WILD_TYPES = {"train": "wt_9.5", "validation": "wt_8.75", "test": "wt_8.75"}


def create(
    folder: Path,
    *,
    example: bool = False,
    cells: int = EXAMPLE_CELLS,
    seed: int = 0,
    database: str | None = None,
) -> None:
    """Write the folder, whole or not at all. No file that is there already is replaced."""
    splits: dict[str, dict[str, Any]] = {
        role: {"files": [f"data/{name}.h5ad" for name in names], "wt": [f"data/{_WILD_TYPES[role]}.h5ad"]}
        for role, names in _ROLES.items()
    }
    for taken in (FILE_NAME, "state", *["data"] * example):
        if (folder / taken).exists():
            raise InputError(f"{folder}: already has {taken}. Name a new folder.")
    with whole_folder(folder) as partial:
        if example:
            _simulate(partial, splits, cells, seed)
        templates = Environment(
            loader=FileSystemLoader(Path(__file__).with_name("templates")),
            undefined=StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        templates.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
        text = templates.get_template("challenge.toml.jinja").render(
            format=FORMAT, example=example, database=database, **splits
        )
        (partial / FILE_NAME).touch(0o600 if database else 0o666)
        (partial / FILE_NAME).write_text(text, encoding="utf-8")


def _simulate(folder: Path, splits: dict[str, dict[str, Any]], cells: int, seed: int) -> None:
    from knockon.data.h5ad import write_h5ad
    from knockon.data.tables import write_csv
    from knockon.simulate import Species
    from knockon.simulate.embryo_files import measured

    species = Species(seed=seed)
    for role, split in splits.items():
        split |= {"gene": species.ladder[role].gene, "stage": species.ladder[role].stage}
    for path in dict.fromkeys(path for split in splits.values() for path in (*split["files"], *split["wt"])):
        write_h5ad(folder / path, measured(species, Path(path).name, cells=cells))
    network = species.network()
    write_csv(folder / "data/network.csv", {column: network[column].tolist() for column in network})

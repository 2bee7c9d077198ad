"""One view of AnnData's parts, in memory or in an HDF5 or Zarr store, which reads only what is asked for."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np

from knockon.data import archive
from knockon.data.arrays import Array, open_array
from knockon.data.hdf5 import open_checked, refuse_odd_type
from knockon.data.labels import Labels
from knockon.data.matrix import BadValues, CompressedMatrix, DenseMatrix, Matrix
from knockon.data.spool import Scratch, by_columns, by_rows
from knockon.errors import InputError

Axis = Literal["obs", "var"]

MAX_CELLS = 20_000_000
MAX_GENES = 250_000
MAX_STORED_VALUES = 50 * 10**9
_MAX_ANNOTATION_BYTES = 2**31

_FROM_R = """\
{name}: R objects (Seurat, SingleCellExperiment) cannot be read. Export an h5ad in R:
  x <- readRDS("your.rds"); if (inherits(x, "Seurat")) x <- Seurat::as.SingleCellExperiment(x)
  zellkonverter::writeH5AD(x, "your.h5ad", X_name = "counts")"""


class Document(ABC):
    name: str
    shape: tuple[int, int]
    scratch: Scratch | None = None

    @abstractmethod
    def keys(self, part: Literal["obs", "var", "obsm", "layers", "uns"]) -> list[str]: ...

    @abstractmethod
    def column(self, axis: Axis, name: str | None) -> Labels | np.ndarray:
        """A column, or the index if `name` is None."""

    @abstractmethod
    def obsm(self, key: str) -> np.ndarray: ...

    @abstractmethod
    def _values(self, layer: str | None) -> Any: ...

    def _array(self, values: Any) -> Array:
        return open_array(values)

    def labels(self, axis: Axis, name: str | None) -> Labels:
        column = self.column(axis, name)
        labels = column if isinstance(column, Labels) else Labels.from_values(column)
        if labels.codes.shape != (self.shape[axis == "var"],):
            raise ValueError(f"{axis}[{name!r}] has the wrong length")
        return labels

    def check_size(self) -> None:
        cells, genes = self.shape
        if not cells or not genes:
            raise InputError(f"{self.name}: is empty ({cells} cells, {genes} genes).")
        if cells > MAX_CELLS or genes > MAX_GENES:
            raise InputError(
                f"{self.name}: has {cells:,} cells and {genes:,} genes. "
                f"The limits are {MAX_CELLS:,} and {MAX_GENES:,}: split the file."
            )

    def matrix(self, layer: str | None) -> Matrix:
        values = self._values(layer)
        if values is None:
            raise BadValues("no values")
        values = getattr(values, "group", values)
        kind = None
        if hasattr(values, "tocsr"):
            values = values if values.format in ("csr", "csc") else values.tocsr()
            kind, shape, parts = values.format, values.shape, (values.indptr, values.indices, values.data)
        elif not hasattr(values, "dtype"):
            kind, shape = _encoding(values).removesuffix("_matrix"), tuple(_attribute(values, "shape"))
            if kind not in ("csr", "csc"):
                raise ValueError("the matrix has an unknown encoding")
            parts = (_whole(values["indptr"]), values["indices"], values["data"])
        else:
            shape, parts = values.shape, (None, None, values)
        indptr, indices, data = parts
        if tuple(shape) != self.shape:
            raise ValueError("the matrix does not have a row for each cell and a column for each gene")
        if data.dtype.kind not in "biuf":
            raise BadValues(f"values of type {data.dtype}, not real numbers")
        if math.prod(data.shape) > MAX_STORED_VALUES:
            raise InputError(f"{self.name}: stores more than {MAX_STORED_VALUES:,} values. Split the file.")
        if kind is None:
            return by_rows(DenseMatrix(self._array(data)))
        arrays = (indptr, self._array(indices), self._array(data))
        if kind == "csr":
            return by_rows(CompressedMatrix(*arrays, self.shape))
        return by_columns(CompressedMatrix(*arrays, (self.shape[1], self.shape[0])))


class MemoryDocument(Document):
    def __init__(self, data: Any, name: str) -> None:
        self._data, self.name, self.shape = data, name, data.shape

    def keys(self, part: str) -> list[str]:
        return [key for key in getattr(self._data, part).keys() if isinstance(key, str)]  # noqa: SIM118

    def column(self, axis: Axis, name: str | None) -> Labels | np.ndarray:
        frame = getattr(self._data, axis)
        column = frame.index if name is None else frame[name]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            return column.to_numpy()
        if column.dtype == "category":
            return Labels.from_codes(np.asarray(column.array.codes), column.array.categories.tolist())
        return np.asarray(column.to_numpy(object, copy=True, na_value=None))

    def obsm(self, key: str) -> np.ndarray:
        return np.asarray(self._data.obsm[key])

    def _values(self, layer: str | None) -> Any:
        if layer is not None:
            return self._data.layers[layer]
        return self._data.X


class StoredDocument(Document):
    """AnnData's layout on disk since its version 0.7, read without importing anndata or pandas."""

    def __init__(self, root: Any, name: str, lasting_root: Any = None) -> None:
        self._root, self.name, self._lasting_root = root, name, lasting_root or root
        cells, genes = (
            _length(root[axis][_text(_attribute(root[axis], "_index"))]) for axis in ("obs", "var")
        )
        self.shape = (cells, genes)

    def keys(self, part: str) -> list[str]:
        if part in ("obs", "var"):
            return _columns(self._root[part])
        return sorted(self._root[part].keys()) if part in self._root else []

    def column(self, axis: Axis, name: str | None) -> Labels | np.ndarray:
        frame = self._root[axis]
        stored = frame[_text(_attribute(frame, "_index")) if name is None else name]
        if "categories" in stored.attrs:  # As anndata 0.7 and SeuratDisk write them.
            return Labels.from_codes(_whole(stored), _whole(frame["__categories"][name]).tolist())
        return _element(stored)

    def _array(self, values: Any) -> Array:
        return open_array(self._lasting_root[values.name.lstrip("/")])

    def obsm(self, key: str) -> np.ndarray:
        stored = self._root["obsm"][key]
        if _encoding(stored) == "dataframe":
            return np.column_stack([np.asarray(_element(stored[name])) for name in _columns(stored)])
        return _whole(stored)

    def _values(self, layer: str | None) -> Any:
        values = self._root.get("X") if layer is None else self._root["layers"][layer]
        return None if values is None or _encoding(values) == "null" else values


def _attribute(element: Any, name: str) -> Any:
    if isinstance(element, h5py.HLObject):
        refuse_odd_type(element.attrs.get_id(name))
    return element.attrs[name]


def _text(value: Any) -> str:
    value = value.item() if isinstance(value, np.ndarray) else value
    return value.decode() if isinstance(value, bytes) else str(value)


def _encoding(element: Any) -> str:
    return _text(_attribute(element, "encoding-type")) if "encoding-type" in element.attrs else ""


def _columns(frame: Any) -> list[str]:
    return [_text(name) for name in np.atleast_1d(_attribute(frame, "column-order"))]


def _length(element: Any) -> int:
    if hasattr(element, "keys"):
        element = element["codes" if _encoding(element) == "categorical" else "values"]
    return int(element.shape[0])


def _whole(stored: Any) -> np.ndarray:
    if stored.shape[0] > MAX_CELLS + 1 or stored.nbytes > _MAX_ANNOTATION_BYTES:
        raise ValueError("an annotation is larger than any real file's")
    if isinstance(stored, h5py.Dataset):
        refuse_odd_type(stored.id)
    return np.asarray(stored[...])


def _element(stored: Any) -> Labels | np.ndarray:
    if not hasattr(stored, "keys"):
        return _whole(stored)
    if _encoding(stored) == "categorical":
        categories = _element(stored["categories"])
        names = categories.values() if isinstance(categories, Labels) else categories
        return Labels.from_codes(_whole(stored["codes"]), names.tolist())
    values, missing = _whole(stored["values"]), _whole(stored["mask"])
    if values.dtype.kind in "iuf":
        return np.where(missing, np.nan, values)
    return np.where(missing, None, values.astype(object))  # type: ignore[call-overload]


@contextmanager
def _open_hdf5(path: Path, name: str) -> Iterator[Document]:
    with open_checked(path) as root:
        if "assays" in root:
            raise InputError(_FROM_R.format(name=name))
        if not all(isinstance(root.get(axis), h5py.Group) for axis in ("obs", "var")):
            raise InputError(
                f"{name}: is not an h5ad of anndata 0.7 or newer. Save it with `AnnData.write_h5ad`."
            )
        yield StoredDocument(root, name, h5py.File(path, "r"))


@contextmanager
def open_document(source: Any, name: str) -> Iterator[Document]:
    """Open an AnnData object, an h5ad, a Zarr folder or a `.vcc`. Only its matrix outlasts the block."""
    if "anndata" in sys.modules and isinstance(source, sys.modules["anndata"].AnnData):
        yield MemoryDocument(source, name)
    elif not isinstance(source, Path):
        raise InputError(f"{name}: expected AnnData or a path, not {type(source).__name__}.")
    elif not source.exists():
        raise InputError(f"{name}: no such file.")
    elif source.suffix.lower() in (".rds", ".rdata", ".rda", ".qs", ".h5seurat"):
        raise InputError(_FROM_R.format(name=name))
    elif source.is_dir():
        import zarr

        if not any((source / marker).exists() for marker in ("zarr.json", ".zgroup")):
            raise InputError(f"{name}: is a folder, but not a Zarr store. Name the h5ad file inside it.")
        root = zarr.open_group(source, mode="r")
        yield StoredDocument(root, name)
    elif source.is_file() and h5py.is_hdf5(source):
        with _open_hdf5(source, name) as document:
            yield document
    elif source.is_file() and source.suffix.lower() == ".vcc":
        scratch = Scratch()
        archive.unpack(source, scratch.path / "pred.h5ad", name=name)
        with _open_hdf5(scratch.path / "pred.h5ad", name) as document:
            document.scratch = scratch
            yield document
    else:
        raise InputError(
            f"{name}: is not an h5ad, a Zarr store or a .vcc. Save it with `AnnData.write_h5ad`."
        )

"""How a metric says that it has no value."""


class Undefined(Exception):
    """A metric has no value for these inputs. The message is the reason, as a clause for a note."""


def require_cells(n_cells: int, *, least: int, side: str) -> None:
    """Raise `Undefined`, stating the minimum, if a side has too few cells."""
    if n_cells < least:
        raise Undefined(f"at least {least} cells of the {side} are needed, and it has {n_cells}")

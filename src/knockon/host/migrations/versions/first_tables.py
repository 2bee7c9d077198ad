"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(**kinds: Any) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _link(name: str, table: str) -> sa.Column:
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), nullable=False)


def upgrade() -> None:
    op.create_table(
        "status",
        *_required(identity=sa.Text, phase=sa.Text, changes=sa.BigInteger),
        sa.PrimaryKeyConstraint("identity"),
    )
    op.create_table(
        "teams",
        *_required(id=sa.Integer, name=sa.Text, folded_name=sa.Text, created=sa.Double),
        sa.Column("token_hash", sa.Text, unique=True),
        sa.UniqueConstraint("folded_name"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "entries",
        *_required(id=sa.Integer, split=sa.Text, check_only=sa.Boolean, model=sa.Text, file=sa.Text),
        *_required(
            sha256=sa.Text, received=sa.Double, state=sa.Text, interruptions=sa.Integer, messages=sa.JSON
        ),
        _link("team_id", "teams"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("entries_by_team", "entries", ["team_id", "split"])
    op.create_index("entries_by_state", "entries", ["state"])
    op.create_table(
        "scorings",
        *_required(id=sa.Integer, key=sa.Text, split=sa.Text, protocol=sa.Text, version=sa.Text),
        *_required(floor=sa.Double, top=sa.Double, task=sa.JSON, reference_rows=sa.JSON, created=sa.Double),
        sa.Column("audit", sa.JSON),
        sa.UniqueConstraint("key"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "scores",
        _link("scoring_id", "scorings"),
        _link("entry_id", "entries"),
        *(sa.Column(name, sa.Double) for name in ("value", "low", "high", "rung")),
        *_required(metrics=sa.JSON),
        sa.Column("uncertainty", sa.JSON),
        sa.Column("standing_id", sa.Integer),
        sa.PrimaryKeyConstraint("scoring_id", "entry_id"),
    )
    op.create_table(
        "standings",
        _link("scoring_id", "scorings"),
        _link("team_id", "teams"),
        _link("ladder_id", "entries"),
        _link("best_id", "entries"),
        *_required(entries=sa.Integer),
        sa.PrimaryKeyConstraint("scoring_id", "team_id"),
    )

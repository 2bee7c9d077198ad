"""Connect to SQLite or PostgreSQL, and bring the tables up to date."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa

from knockon.errors import InputError
from knockon.host import schema

MIGRATIONS = Path(__file__).with_name("migrations")


def _tune_sqlite(connection: Any, _: Any) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def connect(url: str | None, default: Path) -> sa.Engine:
    """An engine for a PostgreSQL URL, or else for the SQLite file `default`."""
    if not url:
        engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(default)), connect_args={"timeout": 60}
        )
        sa.event.listen(engine, "connect", _tune_sqlite)
        return engine
    try:
        address = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        address = None
    if address is None or address.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError(
            "The database URL is not PostgreSQL's. Write postgresql://user:password@host/name, "
            "or give none for SQLite."
        )
    return sa.create_engine(
        address.set(drivername="postgresql+psycopg"), pool_pre_ping=True, connect_args={"connect_timeout": 10}
    )


def stored_revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(sa.text("SELECT version_num FROM alembic_version"))


def migrate(connection: sa.Connection) -> None:
    """Create or upgrade the tables, in the caller's transaction."""
    if (revision := stored_revision(connection)) == schema.REVISION:
        return
    if revision is not None and revision > schema.REVISION:
        raise InputError(
            f"{connection.engine.url}: has revision {revision}, and this knockon knows {schema.REVISION}. "
            "Upgrade knockon."
        )
    from alembic import command
    from alembic.config import Config

    if connection.dialect.name == "sqlite":
        # Python's driver opens no transaction for CREATE TABLE.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")

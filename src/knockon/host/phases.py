"""The phases, which only ever move forwards."""

from datetime import UTC, datetime
from typing import Literal, get_args

import sqlalchemy as sa

from knockon.errors import InputError
from knockon.host.challenge import Challenge, log
from knockon.host.schema import status
from knockon.host.settings import FILE_NAME, Dates, SplitName

Phase = Literal["upcoming", "validation", "final", "closed"]
PHASES: tuple[Phase, ...] = get_args(Phase)


def answers_released(phase: Phase) -> bool:
    return phase in ("final", "closed")


def ranked_split(phase: Phase) -> SplitName:
    return "test" if answers_released(phase) else "validation"


def _by_date(dates: Dates) -> Phase:
    now = datetime.now(UTC)
    if dates.closed and now >= dates.closed:
        return "closed"
    if dates.final and now >= dates.final:
        return "final"
    return "upcoming" if dates.validation and now < dates.validation else "validation"


def _stored(connection: sa.Connection) -> Phase:
    return connection.execute(sa.select(status.c.phase)).scalar_one()


def due_phase(challenge: Challenge, connection: sa.Connection) -> Phase:
    """The later of the recorded phase and the one that the dates call for."""
    return max(_stored(connection), _by_date(challenge.settings.phases), key=PHASES.index)


def current_phase(challenge: Challenge) -> Phase:
    """The phase to act on. It is recorded first, so that no later change of the dates can take it back."""
    with challenge.engine.connect() as connection:
        if (phase := due_phase(challenge, connection)) == _stored(connection):
            return phase
    with challenge.writing() as connection:
        phase = due_phase(challenge, connection)
        connection.execute(status.update().values(phase=phase))
    log.info("The phase is now %s.", phase)
    return phase


def set_phase(challenge: Challenge, phase: Phase) -> None:
    with challenge.writing() as connection:
        stored, due = _stored(connection), due_phase(challenge, connection)
        if PHASES.index(phase) < PHASES.index(stored):
            raise InputError(
                f"{challenge.folder}: is in the {stored} phase, which released the validation answers. "
                "That cannot be undone: start a new challenge with other data."
            )
        if PHASES.index(phase) < PHASES.index(due):
            raise InputError(
                f"{challenge.folder / FILE_NAME}: the date of the {due} phase has passed. Change it first."
            )
        connection.execute(status.update().values(phase=phase))

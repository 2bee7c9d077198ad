"""Teams and their tokens. Only a token's hash is stored."""

import hashlib
import secrets
import time
import unicodedata
from typing import NamedTuple

import sqlalchemy as sa

from knockon.errors import InputError
from knockon.host.challenge import Challenge
from knockon.host.requirements import clean_name
from knockon.host.schema import teams


class Team(NamedTuple):
    id: int
    name: str


def _hashed(token: str) -> str:
    # 192 random bits cannot be guessed, so a slow or salted hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def issue_token(challenge: Challenge, name: str, *, replace: bool = False) -> str:
    """Add a team, or let a revoked one back in. With `replace`, a team's present token stops working."""
    name, token = clean_name(name, of="team"), f"ko_{secrets.token_hex(24)}"
    named = teams.c.folded_name == _folded(name)
    with challenge.writing() as connection:
        team = connection.execute(teams.select().where(named)).first()
        if team is None and replace:
            raise _no_such_team(challenge, name)
        if team is None:
            connection.execute(
                teams.insert().values(name=name, folded_name=_folded(name), created=time.time())
            )
        elif team.token_hash and not replace:
            raise InputError(
                f"{challenge.folder}: already has the team {team.name!r}. "
                "Choose another name, or replace its token with --new-token."
            )
        connection.execute(teams.update().where(named).values(token_hash=_hashed(token)))
    return token


def revoke_token(challenge: Challenge, name: str) -> None:
    """The team keeps its entries and its place on the board."""
    named = teams.c.folded_name == _folded(clean_name(name, of="team"))
    with challenge.writing() as connection:
        if not connection.execute(teams.update().where(named).values(token_hash=None)).rowcount:
            raise _no_such_team(challenge, name)


def _no_such_team(challenge: Challenge, name: str) -> InputError:
    return InputError(f"{challenge.folder}: has no team {name!r}. `knockon host status` lists the teams.")


def team_of(challenge: Challenge, token: str) -> Team | None:
    query = sa.select(teams.c.id, teams.c.name).where(teams.c.token_hash == _hashed(token))
    with challenge.engine.connect() as connection:
        row = connection.execute(query).first()
    return None if row is None else Team(*row)

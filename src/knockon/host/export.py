"""What the organiser may see: exact scores, under every protocol that was ever used."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from knockon.host.challenge import Challenge
from knockon.host.queue import WAITING
from knockon.host.schema import entries, scores, scorings, standings, teams
from knockon.host.scores import Scoring


def all_results(challenge: Challenge) -> dict[str, list[Any]]:
    """A row for each entry and scoring. Scorings of one protocol differ in version, options or truth."""
    query = (
        sa.select(
            entries.c.id.label("entry"),
            teams.c.name.label("team"),
            *entries.c["model", "split", "received", "state", "file"],
            scorings.c.id.label("scoring"),
            *scorings.c["protocol", "version"],
            scores.c.value.label("score"),
            *scores.c["low", "high"],
        )
        .join_from(entries, teams)
        .outerjoin(scores, scores.c.entry_id == entries.c.id)
        .outerjoin(scorings, scorings.c.id == scores.c.scoring_id)
        .where(~entries.c.check_only)
        .order_by(entries.c.id, scorings.c.id)
    )
    with challenge.engine.connect() as connection:
        found = connection.execute(query)
        names, rows = list(found.keys()), found.all()
    table = {name: [row[at] for row in rows] for at, name in enumerate(names)}
    table["received"] = [datetime.fromtimestamp(int(time), UTC).isoformat() for time in table["received"]]
    return table


def best_scores(challenge: Challenge, first: Scoring) -> dict[str, dict[str, float]]:
    """Each team's best score under every scoring of a split, in the order of `first`.

    A scoring goes by its protocol's name, with its number where the protocol has several.
    """
    query = (
        sa.select(teams.c.name, scorings.c.id, scorings.c.protocol, scores.c.value)
        .select_from(standings.join(teams).join(scorings))
        .join(scores, (scores.c.scoring_id == scorings.c.id) & (scores.c.entry_id == standings.c.best_id))
        .where(scorings.c.split == first.split)
        .order_by(scorings.c.id != first.id, scorings.c.id, scores.c.value.desc())
    )
    with challenge.engine.connect() as connection:
        rows = connection.execute(query).all()
    protocols = list({number: protocol for _, number, protocol, _ in rows}.values())
    best: dict[str, dict[str, float]] = {}
    for team, number, protocol, value in rows:
        best.setdefault(team, {})[protocol + f" #{number}" * (protocols.count(protocol) > 1)] = value
    return best


def team_summaries(challenge: Challenge) -> list[dict[str, Any]]:
    def count(*conditions: Any) -> Any:
        return sa.func.count(entries.c.id).filter(*conditions)

    query = (
        sa.select(
            teams.c.name.label("team"),
            sa.case((teams.c.token_hash.is_(None), "revoked"), else_="active").label("token"),
            *(
                count(entries.c.state == "scored", entries.c.split == split).label(split)
                for split in ("validation", "test")
            ),
            count(entries.c.state.in_(WAITING)).label("waiting"),
            *(count(entries.c.state == state).label(state) for state in ("refused", "failed")),
        )
        .outerjoin_from(teams, entries)
        .group_by(teams.c.id)
        .order_by(teams.c.id)
    )
    with challenge.engine.connect() as connection:
        return [row._asdict() for row in connection.execute(query)]

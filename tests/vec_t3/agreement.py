"""What it means to agree with veckit, for the tests and the benchmark."""

import json
import subprocess
import tempfile
from pathlib import Path

# The decimals that veckit prints, where they are not 4.
DIGITS = {
    **dict.fromkeys(["energy_distance", "mmd_u", "d2_shape", "sliced_wasserstein"], 5),
    **dict.fromkeys(["neighborhood_mmd", "_sw_flip_spread"], 5),
    "variogram": 6,
    "library_size_ratio": 3,
    "variance_ratio": 3,
    "_dice_voxel_over_nn": 1,
}


def ask_veckit(python, jobs):
    """The answers of official.py to a list of jobs."""
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder) / "jobs.json"
        listing.write_text(json.dumps(jobs, default=str))
        command = [python, Path(__file__).with_name("official.py"), listing]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return json.loads(done.stdout)


def tolerance(name):
    """Half a unit of the last printed decimal, for comparing values before they are rounded."""
    if name == "_slope_r2":
        return 0.6e-4  # veckit gives this one only rounded
    return 0.002 if name == "composition_JSD" else 0.5 * 10.0 ** -DIGITS.get(name, 4)


def disagreements(ours, theirs):
    """Both values of each of their metrics that ours does not match."""
    return {
        name: (ours[name], value)
        for name, value in theirs.items()
        if (ours[name] is None) != (value is None)
        or (value is not None and abs(ours[name] - value) > tolerance(name))
    }


def whole_disagreements(metrics, answer):
    """Against veckit as released, or against its right-handed form where its frame came out left-handed."""
    return disagreements(
        metrics, answer["metrics"] | (answer["right_handed"] if answer["left_handed"] else {})
    )


def board_disagreements(result, answer):
    """Of a result, as its JSON has it: the score to 0.01, the metrics and the anchors."""
    found = disagreements(result["metrics"], answer["metrics"])
    for anchor in ("floor", "ceiling"):
        ours = {name: row[anchor] for name, row in result["details"]["anchors"].items()}
        found |= {f"{name} {anchor}": pair for name, pair in disagreements(ours, answer[anchor]).items()}
    if result["score"] is None or abs(result["score"] - answer["score"]) > 0.01:
        found["score"] = (result["score"], answer["score"])
    return found

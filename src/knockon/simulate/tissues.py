"""The cell types of the simulated embryo, and the lineage tree on which they sit."""

import numpy as np

TREE: dict[str, tuple[str, ...]] = {
    "Ectoderm": ("Neural tube", "Neural crest", "Epidermis"),
    "Neural tube": ("Brain", "Spinal cord", "Floor plate"),
    "Brain": ("Forebrain", "Optic vesicle", "Midbrain", "Hindbrain"),
    "Epidermis": ("Surface ectoderm", "Otic placode"),
    "Endoderm": ("Gut", "Yolk sac"),
    "Gut": ("Foregut", "Hindgut"),
    "Axial mesoderm": ("Notochord",),
    "Mesoderm": ("Paraxial mesoderm", "Lateral mesoderm", "Cardiopharyngeal mesoderm", "Vessels"),
    "Paraxial mesoderm": ("Presomitic mesoderm", "Somite", "Trunk mesenchyme", "Head mesenchyme"),
    "Lateral mesoderm": ("Lateral plate", "Limb bud", "Proepicardium"),
    "Cardiopharyngeal mesoderm": ("Pharyngeal mesoderm", "Myocardium"),
    "Myocardium": ("Atrium", "Left ventricle", "Right ventricle", "Outflow tract"),
    "Vessels": ("Endocardium", "Endothelium", "Blood"),
}
TYPES = tuple(child for children in TREE.values() for child in children if child not in TREE)
CODE = {name: code for code, name in enumerate(TYPES)}

# Tissues that another keeps supplying with cells, and that shrink when it does.
SUPPLIED_BY = {
    "Right ventricle": "Pharyngeal mesoderm",
    "Outflow tract": "Pharyngeal mesoderm",
    "Somite": "Presomitic mesoderm",
    "Limb bud": "Lateral plate",
    "Proepicardium": "Lateral plate",
}

# The knockout files are annotated apart: coarser, and "Foregut" and "Somite" no longer mean the same cells.
KNOCKOUT_NAMES = {
    "Neural": ("Neural tube",),
    "NCC": ("Neural crest",),
    "Epithelium": ("Epidermis",),
    "Foregut": ("Gut",),
    "ExE": ("Yolk sac",),
    "Node": ("Notochord",),
    "Somite": ("Somite", "Presomitic mesoderm"),
    "Mesenchyme": ("Trunk mesenchyme", "Head mesenchyme"),
    "LPM": ("Lateral mesoderm",),
    "SHF": ("Pharyngeal mesoderm",),
    "aCM": ("Atrium",),
    "vCM": ("Left ventricle", "Right ventricle"),
    "OFT": ("Outflow tract",),
    "EC": ("Endocardium", "Endothelium"),
    "Erythroid": ("Blood",),
}


def within(*branches: str) -> np.ndarray:
    """Which cell types descend from any of these branches of the tree."""
    mask = np.zeros(len(TYPES), dtype=bool)
    for branch in branches:
        if branch in TREE:
            mask |= within(*TREE[branch])
        else:
            mask[CODE[branch]] = True
    return mask

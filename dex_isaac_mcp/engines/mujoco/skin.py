"""Keeps a movable prop's contacts in the solver while they are slightly open, as PhysX's contact offset does.

A firm contact is only micrometres deep. When a hand swings, the error of integration opens it by that much, MuJoCo
drops it for one step, and the finger that was pressing plunges millimetres into the prop and knocks it out of the grip.

So a prop gets a margin. By itself, that would also hold bodies apart by the margin, which `take_off_skin` undoes.
"""

from typing import Any

import numpy as np

CONTACT_SKIN = 5e-4  # m


def take_off_skin(data: Any, h: float) -> None:
    """Between the halves of a step of `h` seconds, let each contact close its gap, and push out only a real overlap."""
    contacts = data.contact
    rows, gaps, margins = contacts.efc_address, contacts.dist, contacts.includemargin
    is_in_skin = (margins > 0) & (gaps < margins) & (rows >= 0)  # A speculative contact lies beyond its margin.
    rows, gaps, margins = rows[is_in_skin], gaps[is_in_skin], margins[is_in_skin]
    stiffness = data.efc_KBIP[rows, 0] * data.efc_KBIP[rows, 2]
    data.efc_aref[rows] -= stiffness * margins + (1 / h**2 - stiffness) * np.maximum(gaps, 0)

"""Opens a USD stage, and gives its transforms in metres with Z up."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Tf, Usd, UsdGeom, UsdPhysics

from dex_isaac_mcp.config.findings import RobotFinding, error, info
from dex_isaac_mcp.errors import BadFileError, NotFoundError, join_names
from dex_isaac_mcp.models.model_files import refuse_lfs_pointer
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, transform

Prim = Any


class UsdStage:
    """An open USD file, with some variants of its default prim selected.

    Attributes:
        usd: The `Usd.Stage`.
        metres: The size of the file's unit of length.
        kilograms: The size of the file's unit of mass.
        is_converted: Whether the file's units or up axis differ from the neutral model's.
        findings: What has been found wrong with the file so far. The readers add to it.
    """

    def __init__(self, path: Path | str, variants: Mapping[str, str] = {}) -> None:
        self.path = path
        self.usd = Usd.Stage.Open(str(path))
        self._select(variants)
        self.metres: float = UsdGeom.GetStageMetersPerUnit(self.usd)
        self.kilograms: float = UsdPhysics.GetStageKilogramsPerUnit(self.usd)
        if not (0 < self.metres < np.inf and 0 < self.kilograms < np.inf):
            raise BadFileError(
                f"{path} has a unit of length or mass that is not a positive number",
                "Correct metersPerUnit or kilogramsPerUnit.",
            )
        y_up = UsdGeom.GetStageUpAxis(self.usd) == "Y"
        tilt = np.pi / 2 if y_up else 0.0
        self._to_si = transform(rotation=axis_angle_matrix((1, 0, 0), tilt) * self.metres)
        self._transforms = UsdGeom.XformCache(Usd.TimeCode.EarliestTime())
        self.findings: list[RobotFinding] = []
        self.is_converted = self.metres != 1 or self.kilograms != 1 or y_up
        if self.metres != 1 or y_up:
            up = "Y" if y_up else "Z"
            message = (
                f"The file's unit of length is {self.metres:g} m and its up axis is {up}. It was converted to metres "
                "with Z up."
            )
            fix = "If the robot has the wrong size, correct metersPerUnit in the file."
            self.findings.append(info("units_converted", (), message, fix))
        if errors := self._composition_errors():
            self.findings.append(self._missing_layer_finding(errors))

    @property
    def warnings(self) -> list[str]:
        """Each finding as text."""
        return list(map(str, self.findings))

    @cached_property
    def mjc_degrees(self) -> bool:
        """Whether the angles of MuJoCo's own attributes are in degrees, as they are unless a scene says otherwise."""
        scenes = (prim for prim in self.usd.Traverse() if prim.GetTypeName() == "PhysicsScene")
        return all(value(scene, "mjc:compiler:angle") != "radian" for scene in scenes)

    def variant_sets(self) -> dict[str, Any]:
        """Return the variant sets of the default prim, by name."""
        top = self.usd.GetDefaultPrim()
        return {name: top.GetVariantSet(name) for name in top.GetVariantSets().GetNames()} if top else {}

    def _select(self, variants: Mapping[str, str]) -> None:
        self.usd.SetEditTarget(self.usd.GetSessionLayer())
        for name, selection in variants.items():
            sets = self.variant_sets()  # One selection may bring in another set.
            if name not in sets or selection not in sets[name].GetVariantNames():
                offered = join_names(
                    f"{key}={variant}" for key, variant_set in sets.items() for variant in variant_set.GetVariantNames()
                )
                raise NotFoundError(f"{self.path} has no variant {name}={selection}", f"Its variants are: {offered}.")
            sets[name].SetVariantSelection(selection)

    def _composition_errors(self) -> list[Any]:
        if hasattr(self.usd, "GetCompositionErrors"):
            return list(self.usd.GetCompositionErrors())
        prims = (self.usd.GetPseudoRoot(), *self.usd.TraverseAll())  # Kit has USD 24.05, which lacks that call.
        return [failure for prim in prims for failure in prim.GetPrimIndex().localErrors]

    def _missing_layer_finding(self, errors: list[Any]) -> RobotFinding:
        bodies = []
        for path in (path for failure in errors for path in re.findall(r"<(/[\w/]+)>", str(failure))):
            ancestors = lineage(self.usd.GetPrimAtPath(path))
            if body := next((prim for prim in ancestors if "PhysicsRigidBodyAPI" in schemas(prim)), None):
                bodies.append(body.GetName())
        summary = f"{len(errors)} reference(s) in the file cannot be resolved, so parts are missing"
        try:
            for layer in _layers_named(errors):
                refuse_lfs_pointer(layer)
        except BadFileError as pointer:
            return error("missing_layer", bodies, f"{summary}: {pointer.message}.", pointer.hint)
        first = " ".join(str(errors[0]).split())[:300]
        fix = "Put the missing files where the references point, or correct the references."
        return error("missing_layer", bodies, f"{summary}. The first problem: {first}", fix)

    def prims(self) -> list[Prim]:
        """Return what a reference to the file brings in: the default prim and all below it, including instances."""
        top = self.usd.GetDefaultPrim() or self.usd.GetPseudoRoot()
        return list(Usd.PrimRange(top, Usd.TraverseInstanceProxies()))

    def world(self, prim: Prim) -> Array:
        """Return the matrix from a prim's own coordinates to the world's, including any scale."""
        return self._finite(prim, self._to_si @ np.array(self._transforms.GetLocalToWorldTransform(prim)).T)

    def world_of_unknown_type(self, prim: Prim) -> Array:
        """Return `world` for a type that only Isaac Sim knows. USD itself ignores the transform of such a prim."""
        local = UsdGeom.Xformable(prim).GetLocalTransformation(Usd.TimeCode.EarliestTime())
        return self._finite(prim, self.world(prim.GetParent()) @ np.array(local).T)

    def _finite(self, prim: Prim, matrix: Array) -> Array:
        if not np.isfinite(matrix).all():
            raise BadFileError(
                f"{self.path}: the transform of {prim.GetPath()} is not finite",
                "Replace the NaN or the infinity with a number.",
            )
        return np.asarray(matrix)

    def world_origin(self) -> Array:
        """Return the matrix from the stage's coordinates to the world's."""
        return self._to_si

    def targets(self, prim: Prim, relationship: str) -> list[Prim]:
        """Return the prims that a relationship points at. One that does not exist is an invalid prim,
        which is false.
        """
        found = prim.GetRelationship(relationship)
        return [self.usd.GetPrimAtPath(path) for path in (found.GetTargets() if found else ())]


def _layers_named(errors: list[Any]) -> Iterator[Path]:
    """Yield the existing files that composition errors name. A relative path starts at a layer named after it."""
    for error_text in map(str, errors):
        if names := re.findall(r"@([^@]+)@", error_text):
            places = (Path(names[0]), *(Path(other).parent / names[0] for other in names[1:]))
            yield from filter(os.path.isfile, places)


@contextmanager
def open_stage(path: Path | str, variants: Mapping[str, str] = {}) -> Iterator[UsdStage]:
    """Open a USD file. Any error that USD raises inside the block becomes a `BadFileError`."""
    if isinstance(path, Path):
        refuse_lfs_pointer(path)
    try:
        stage = UsdStage(path)
        if isinstance(path, Path):
            stage.usd.Reload()  # USD shares open layers across the process, and one may be stale.
        yield UsdStage(path, variants)
    except Tf.ErrorException as fault:
        reasons = re.findall(r" : '(.*?)'\s*(?=Error in|$)", str(fault), re.DOTALL) or [str(fault)]
        reason = " ".join(reasons[0].split())[:400]
        raise BadFileError(
            f"{path} is not a valid USD file: {reason}", "Correct the file, or export it again."
        ) from None
    except (AttributeError, TypeError, ValueError) as fault:
        # USD returns whatever type the file declares for an attribute.
        raise BadFileError(
            f"{path} has a value of the wrong type ({fault})", "Run `usdchecker` on the file to find that attribute."
        ) from fault


def value(prim: Prim, attribute: str, default: Any = None) -> Any:
    """Return an attribute's value at the earliest time, or `default` if it has none."""
    found = prim.GetAttribute(attribute)
    result = found.Get(Usd.TimeCode.EarliestTime()) if found else None
    return default if result is None else result


def schemas(prim: Prim) -> list[str]:
    """Return a prim's applied schemas, including PhysX's and Newton's, which usd-core's own calls leave out."""
    applied = prim.GetMetadata("apiSchemas")
    return list(applied.ApplyOperations([])) if applied else []


def lineage(prim: Prim) -> Iterator[Prim]:
    """Yield a prim, and then its ancestors."""
    while prim and not prim.IsPseudoRoot():
        yield prim
        prim = prim.GetParent()


def quaternion(stored: Any) -> list[float]:
    """Return a stored quaternion as w, x, y, z. USD's zero quaternion means that none was given."""
    parts = [] if stored is None else [stored.GetReal(), *stored.GetImaginary()]
    if not np.isfinite(parts).all():
        raise ValueError(f"the rotation {stored} is not finite")
    return parts if any(parts) else [1, 0, 0, 0]

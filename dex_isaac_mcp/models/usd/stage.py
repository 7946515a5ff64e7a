"""An open USD stage, seen in metres and with Z up."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Tf, Usd, UsdGeom, UsdPhysics

from dex_isaac_mcp.config.findings import Finding, error, info
from dex_isaac_mcp.errors import BadFileError, NotFoundError, join_names
from dex_isaac_mcp.models.model_files import refuse_lfs_pointer
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, transform

Prim = Any


class Stage:
    """`metres` and `kilograms` are the SI size of the file's units."""

    def __init__(self, path: Path | str, variants: Mapping[str, str] = {}) -> None:
        self.path = path
        self.usd = Usd.Stage.Open(str(path))
        self._select(variants)
        self.metres: float = UsdGeom.GetStageMetersPerUnit(self.usd)
        self.kilograms: float = UsdPhysics.GetStageKilogramsPerUnit(self.usd)
        if not (0 < self.metres < np.inf and 0 < self.kilograms < np.inf):
            raise BadFileError(f"{path} has a unit that is not positive", "Correct metersPerUnit or kilogramsPerUnit.")
        y_up = UsdGeom.GetStageUpAxis(self.usd) == "Y"
        self._to_si = transform(rotation=axis_angle_matrix((1, 0, 0), np.pi / 2 * y_up) * self.metres)
        self._transforms = UsdGeom.XformCache(Usd.TimeCode.EarliestTime())
        self.findings: list[Finding] = []
        self.is_converted = self.metres != 1 or self.kilograms != 1 or y_up
        if self.metres != 1 or y_up:
            up = "Y" if y_up else "Z"
            message = f"The stage has {self.metres:g} m a unit and {up} up: converted to metres and Z up."
            self.findings.append(info("units_converted", (), message, "If the sizes are off, set metersPerUnit."))
        if errors := self._composition_errors():
            first = " ".join(str(errors[0]).split())[:300]
            message = f"{len(errors)} reference(s) do not resolve, so parts are missing. The first: {first}"
            sites = (self.usd.GetPrimAtPath(path) for each in errors for path in re.findall(r"<(/[\w/]+)>", str(each)))
            bodies = (
                next((up for up in lineage(site) if "PhysicsRigidBodyAPI" in schemas(up)), None) for site in sites
            )
            subjects = [body.GetName() for body in bodies if body]
            fix = "Put those files where it looks for them."
            try:
                for layer in _layers_named(errors):
                    refuse_lfs_pointer(layer)
            except BadFileError as pointer:
                message = f"{len(errors)} reference(s) do not resolve, so parts are missing: {pointer.message}."
                fix = pointer.hint
            self.findings.append(error("missing_layer", subjects, message, fix))

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.findings))

    @cached_property
    def mjc_degrees(self) -> bool:
        """Whether the angles of MuJoCo's own attributes are in degrees, as they are unless a scene says otherwise."""
        scenes = (prim for prim in self.usd.Traverse() if prim.GetTypeName() == "PhysicsScene")
        return all(value(scene, "mjc:compiler:angle") != "radian" for scene in scenes)

    def variant_sets(self) -> dict[str, Any]:
        top = self.usd.GetDefaultPrim()
        return {name: top.GetVariantSet(name) for name in top.GetVariantSets().GetNames()} if top else {}

    def _select(self, variants: Mapping[str, str]) -> None:
        self.usd.SetEditTarget(self.usd.GetSessionLayer())
        for name, selection in variants.items():
            sets = self.variant_sets()  # One selection may bring in another set.
            if name not in sets or selection not in sets[name].GetVariantNames():
                offered = join_names(f"{key}={each}" for key, found in sets.items() for each in found.GetVariantNames())
                raise NotFoundError(f"{self.path} has no variant {name}={selection}", f"It has: {offered}.")
            sets[name].SetVariantSelection(selection)

    def _composition_errors(self) -> list[Any]:
        if hasattr(self.usd, "GetCompositionErrors"):
            return list(self.usd.GetCompositionErrors())
        prims = (self.usd.GetPseudoRoot(), *self.usd.TraverseAll())  # Kit has USD 24.05, which lacks that call.
        return [each for prim in prims for each in prim.GetPrimIndex().localErrors]

    def prims(self) -> list[Prim]:
        """What a reference to the file brings in: the default prim and all below it, instances included."""
        top = self.usd.GetDefaultPrim() or self.usd.GetPseudoRoot()
        return list(Usd.PrimRange(top, Usd.TraverseInstanceProxies()))

    def world(self, prim: Prim) -> Array:
        """From a prim's own coordinates to the world's, scale included."""
        matrix = self._to_si @ np.array(self._transforms.GetLocalToWorldTransform(prim)).T
        if not np.isfinite(matrix).all():
            raise BadFileError(f"{self.path}: the transform of {prim.GetPath()} is not finite", "Correct it.")
        return np.asarray(matrix)

    def world_origin(self) -> Array:
        return self._to_si

    def targets(self, prim: Prim, relationship: str) -> list[Prim]:
        found = prim.GetRelationship(relationship)
        return [self.usd.GetPrimAtPath(path) for path in (found.GetTargets() if found else ())]


def _layers_named(errors: list[Any]) -> Iterator[Path]:
    """The files that exist, of those that composition errors name. A relative path is from the layer named after it."""
    for error_text in map(str, errors):
        if names := re.findall(r"@([^@]+)@", error_text):
            places = (Path(names[0]), *(Path(other).parent / names[0] for other in names[1:]))
            yield from filter(os.path.isfile, places)


@contextmanager
def opened(path: Path | str, variants: Mapping[str, str] = {}) -> Iterator[Stage]:
    if isinstance(path, Path):
        refuse_lfs_pointer(path)
    try:
        stage = Stage(path)
        if isinstance(path, Path):
            stage.usd.Reload()  # USD shares open layers across the process, and one may be stale.
        yield Stage(path, variants)
    except Tf.ErrorException as fault:
        reasons = re.findall(r" : '(.*?)'\s*(?=Error in|$)", str(fault), re.DOTALL) or [str(fault)]
        reason = " ".join(reasons[0].split())[:400]
        raise BadFileError(f"{path} is not a valid USD file: {reason}", "Correct it, or export it again.") from None
    except (
        AttributeError,
        TypeError,
        ValueError,
    ) as fault:  # USD hands out whatever type the file declares for an attribute.
        raise BadFileError(f"{path} has a value of the wrong type ({fault})", "`usdchecker` names it.") from fault


def value(prim: Prim, attribute: str, default: Any = None) -> Any:
    found = prim.GetAttribute(attribute)
    result = found.Get(Usd.TimeCode.EarliestTime()) if found else None
    return default if result is None else result


def schemas(prim: Prim) -> list[str]:
    """The applied schemas, also PhysX's and Newton's, which usd-core does not know and so leaves out elsewhere."""
    applied = prim.GetMetadata("apiSchemas")
    return list(applied.ApplyOperations([])) if applied else []


def lineage(prim: Prim) -> Iterator[Prim]:
    """A prim, then its ancestors."""
    while prim and not prim.IsPseudoRoot():
        yield prim
        prim = prim.GetParent()


def quaternion(stored: Any) -> list[float]:
    """USD's zero quaternion means that none was given."""
    parts = [] if stored is None else [stored.GetReal(), *stored.GetImaginary()]
    if not np.isfinite(parts).all():
        raise ValueError(f"the rotation {stored} is not finite")
    return parts if any(parts) else [1, 0, 0, 0]

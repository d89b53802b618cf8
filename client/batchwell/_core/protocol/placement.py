"""Which part of an image a column was made from, so that it is served only where it matches."""

from typing import Annotated

from pydantic import BaseModel, Field

# The steps that moved a stored image's pixels, each spelled as in `ops`.
Geometry = Annotated[tuple[Annotated[str, Field(max_length=4096)], ...], Field(max_length=256)]

# Stands after random steps and local ones. A stored geometry adds whose draws these were.
UNREPEATABLE = "unrepeatable"


class Placement(BaseModel):
    """What `add_columns` showed the function that made a column."""

    geometries: list[Geometry] = Field(min_length=1)  # one, or one for each variant
    spatial: bool  # whether the column is taken to have places that match an image's

    def of_draws(self, draws: str) -> "Placement":
        """Return one that equals another only if their random steps had the same draws."""
        geometries = [
            tuple(f"{step} {draws}/{variant}" if step == UNREPEATABLE else step for step in each)
            for variant, each in enumerate(self.geometries)
        ]
        return self.model_copy(update={"geometries": geometries})


def of_variant(geometries: list[Geometry], variant: int) -> Geometry:
    return geometries[min(variant, len(geometries) - 1)]

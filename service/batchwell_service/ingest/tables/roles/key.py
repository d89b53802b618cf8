"""Which column of a table names the images."""

from batchwell_service.ingest.source import headings
from batchwell_service.ingest.source.classes import as_id
from batchwell_service.ingest.source.split_names import split_named
from batchwell_service.ingest.source.tree import is_image
from batchwell_service.ingest.tables.index import ImageIndex
from batchwell_service.ingest.tables.roles.contents import sampled
from batchwell_service.ingest.tables.table import Table


def find_key(table: Table, index: ImageIndex) -> int:
    """Labels and row numbers may look like the names of numbered images, so headings come first."""

    def merit(number: int) -> tuple[int, ...]:
        heading, cells = table.heading(number), sampled(table, number)
        known = index.known(cells)
        return (
            not headings.label_heading([heading]),
            any(map(is_image, known)),
            bool(known or any(map(is_image, cells))) or headings.says_image_id(heading),
            headings.says_file(heading),
            any(as_id(cell) is None and not split_named(cell) for cell in known)
            and 2 * len(known) > len(cells),
            headings.says_image_id(heading),
            any(cell.startswith("0") and len(cell) > 1 for cell in known),
            headings.plain(heading) == "id",
            not table.headings or not headings.says_id(heading),
            len(cells),
        )

    return max(table.numbers, key=merit)

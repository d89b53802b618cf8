"""What each part of an answer means, for /docs. Recipes and selections describe themselves."""

_VARIANTS = {
    "kind": "Which kind of column it is.",
    "variants": "The most values that a sample has.",
    "from_views": "Whether the variants were made from differently augmented images.",
}
_SHAPE = "Of one value. It is null where the samples' differ."
_DTYPE = "The type of its numbers, by torch's name."

# By the name of the model, and then of its field.
FIELDS: dict[str, dict[str, str]] = {
    "Plan": {
        "dataset": "The dataset's name.",
        "fingerprint": "Names the version's images and labels. Send it back to keep to them.",
        "columns": "Each served column, in the order in which they were asked for.",
        "hashes": "A hash of each served column that the fingerprint does not cover.",
        "recipe": "The recipe, with the preset and the dataset's statistics filled in.",
        "selection": "The selection, with its defaults filled in and its classes as ids.",
        "samples": "How many an epoch has.",
        "steps": "How many batches each rank gets. It is null if they are endless.",
        "image_shape": "C,H,W. It is null if the images are ragged, files or not served.",
        "bucket_sizes": "How many of an epoch's samples each bucket has.",
        "bucket_shapes": "For each column that follows the bucket, a value's shape in each bucket "
        "that has samples. The plan's other shapes are then those of one bucket.",
        "geometries": "The steps that move the images, or that did for each variant of the arrays.",
        "aligned": "The arrays that would no longer match the images if those were moved.",
        "sides_of": "The column whose proportions choose the bucket.",
        "class_names": "The name of each class id.",
        "tables": "For wire=pixels without noise: the value and the log-det of each level.",
        "selected": "How many samples weighted draws are made from.",
        "class_count": "With one_hot, the width of a label. Send it back to keep to it.",
        "replaced_seconds_ago": "Set if this version has just superseded another.",
        "random_ops": "Whether ops change an image from one epoch to the next.",
        "erased_values": "What to write into each of a sample's erased boxes.",
        "local_files": "Where large arrays lie, for the owner of a service without tokens.",
        "finish_version": "It changes if the same pixels would give other values.",
        "noise_key": "For wire=pixels with noise: the generator's two key words, and the split id.",
    },
    "Tables": {
        "values": "For each channel, the value of each of the 256 levels.",
        "log_det": "For each channel, the log-det of each of the 256 levels.",
    },
    "LocalFile": {
        "path": "On the service's machine.",
        "start": "The byte at which its first value is.",
        "stamp": "Give it as mapped. It changes when the file does.",
    },
    "Image": {**_VARIANTS, "channels": "1 or 3.", "shape": _SHAPE},
    "Mask": {**_VARIANTS, "dtype": _DTYPE, "shape": _SHAPE},
    "Class": {**_VARIANTS, "names": "The name of each id, unless the column is label."},
    "Array": {**_VARIANTS, "dtype": _DTYPE, "shape": "Of one value.", "names": "Of each place."},
    "Text": {
        **_VARIANTS,
        "longest": "The longest text, in bytes of UTF-8.",
        "fewest_variants": "The fewest values that a sample has.",
    },
    "DatasetInfo": {
        "name": "The dataset's name.",
        "state": "Until it is ready, most fields are empty.",
        "image_shape": "C,H,W. It is null where the images' sizes differ.",
        "channels": "Of its images.",
        "class_names": "The name of each class id.",
        "splits": "How many samples each split has.",
        "columns": "Each stored column.",
        "fingerprint": "Names the latest version's images and labels.",
        "provenance": "Where it came from.",
        "notes": "What import had to say, such as files that it did not use.",
        "progress": "Of a download.",
        "detail": "Why it cannot be served.",
    },
    "ColumnInfo": {
        **_VARIANTS,
        "shape": _SHAPE,
        "dtype": _DTYPE,
        "names": "Of an array's places, or of the classes of a column other than label.",
        "buckets": "The height and width of those that it needs, if its shape follows them.",
        "splits": "Those that have it.",
    },
    "Progress": {"done": "Bytes so far.", "total": "Bytes in all, if that is known."},
    "Stats": {
        "mean": "Of each channel.",
        "std": "Of each channel, over all pixels.",
        "image_std": "Of each channel within an image, averaged over the images.",
    },
    "OperationInfo": {
        "kind": "geometry, colour, choice or erasing.",
        "description": "What it does.",
        "random": "Whether it draws.",
        "example": "A value of ops that shows it on images of 32x32.",
        "arguments": "In the order in which they may go by position.",
    },
    "ArgumentInfo": {
        "name": "Its keyword.",
        "required": "Whether it must be given.",
        "default": "Its value otherwise.",
    },
    "SampleDraws": {
        "index": "In the stored split.",
        "calls": "Each function's name and keyword arguments, in order.",
        "mask_calls": "The same for its masks, as functions of v2, if masks are served.",
    },
    "JobInfo": {
        "job": "Its name, or else its address.",
        "user": "The name of its token.",
        "dataset": "The dataset's name.",
        "samples": "How many this replica has sent to it.",
        "samples_per_second": "Lately, to all its ranks. It is 0 once the job has stopped.",
        "waiting": "The share of its time that it says it waits for batches, until it stops.",
        "idle_seconds": "Since its last batch.",
    },
    "Health": {
        "status": "Always ok.",
        "version": "batchwell's.",
        "backend": "The device that does the work, such as cpu or cuda:0.",
    },
    "Readiness": {"status": "Always ready."},
    "Problem": {"detail": "What is wrong, and the way out.", "progress": "Of a download."},
}

_BATCH = (
    "`images` (B,C,H,W) in the recipe's dtype, with `log_det` (B,); `labels` (B,), which are -1 "
    "where unlabelled; any other column under its name, and for text `NAME.ends`, where each "
    "string's UTF-8 stops; `indices` (B,) in the stored split; `mask` (B,), false for fillers; "
    "and `checksum`."
)
# Of the answers that are not JSON.
BODIES = {
    "/datasets/{name}/batch": f"A safetensors document, with {_BATCH}",
    "/datasets/{name}/stream": "Safetensors documents, each after its length as 8 little-endian "
    f"bytes. Each has {_BATCH}",
    "/datasets/{name}/labels": "A safetensors document, with the `labels` and stored `indices` of "
    "the selected samples. With buckets, `buckets` has the place of each one's in that list.",
    "/datasets/{name}/preview": "A PNG grid of the first column of images.",
    "/postprocess": "By `format`: a PNG grid, an .npz with uint8 NHWC as `arr_0`, a zip with one "
    "PNG each, or a safetensors document with the floats x as `images`.",
    "/metrics": "Prometheus' text format.",
}

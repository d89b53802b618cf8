"""What /docs says beyond each route's own parameters: the token, lists, examples and headers."""

from typing import Any

from fastapi import FastAPI

from batchwell_service.api.admission.access import OPEN_PATHS
from batchwell_service.api.answers import BODIES, FIELDS
from batchwell_service.settings import Settings

_INTRODUCTION = """\
A batch is a pure function of its URL. The examples run in a shell where `BATCHWELL_URL` is this \
service's address.

If the service has a token, send it in the header `Authorization: Bearer TOKEN`. It is never taken \
from the query. Only `/health` and `/ready` answer without it.

Write a list with commas, and give each parameter once: `mean=0.5,0.4,0.3` or `classes=0,ring`. \
Write `true` and `false` in lower case, and `none` to put a preset's field back to its default. A \
list of `indices` or `weights` is too long for a URL, so it goes in the body of a POST.

A request may name its job in the header `Batchwell-Job`, as percent-encoded UTF-8. It may report \
the share of its time that it waits for batches, from 0 to 1, in `Batchwell-Waiting`.

batchwell's client sends the header `Batchwell-Checksum`, and then gets one back. Other programs \
need not send it.

The body of an error is JSON, with a `detail` that says what is wrong and what to do."""

# Each route's example query, and the file that its answer goes to.
_EXAMPLES = {
    "/datasets/{name}/stats": ("split=test", None),
    "/datasets/{name}/plan": ("recipe=crown-ibp&batch_size=64", None),
    "/datasets/{name}/batch": ("recipe=ddpm&batch_size=64&epoch=1", "batch.safetensors"),
    "/datasets/{name}/stream": ("recipe=ddpm&batch_size=64&count=4", "frames.bin"),
    "/datasets/{name}/draws": ("ops=RandomCrop(32,4),RandAugment()&batch_size=2", None),
    "/datasets/{name}/labels": ("split=test", "labels.safetensors"),
    "/datasets/{name}/preview": ("recipe=glow&batch_size=32&zoom=2", "preview.png"),
    "/postprocess": ("dataset=shapes&recipe=ddpm&nrow=4", "grid.png"),
}
_SAMPLES = "samples.npy", "np.save('samples.npy', np.random.uniform(-1, 1, (16, 3, 32, 32)))"
_LIST = (
    "list.safetensors",
    "from safetensors.numpy import save_file; "
    "save_file({'indices': np.array([5, 3, 5])}, 'list.safetensors')",
)
_SAMPLES_BODY = (
    "The bytes of a `.npy` file, or of a safetensors document with the tensor `images`, and not a "
    "form. The shape is (B,C,H,W) or (C,H,W), with 1 or 3 channels. The values are the model's, in "
    "the recipe's range, but uint8 always means finished levels."
)

_MEANINGS = {
    "Batchwell-Protocol": "The number that batchwell's own client must have too.",
    "Batchwell-Backend": "The device that did the work, such as cpu or cuda:0.",
    "Link": 'The query of the next step, with rel="next". The last step of an epoch has none.',
    "Batchwell-Clipped": "How many values lay outside the range of levels.",
    "Batchwell-Nan": "How many values were NaN. They become level 0.",
    "Batchwell-Samples": "How many samples the body had.",
    "Batchwell-Range": "The least and the greatest finite value, unless the body had levels.",
    "WWW-Authenticate": "Bearer.",
    "Retry-After": "Seconds to wait before asking again.",
}
_HEADERS_OF_ROUTES = {
    "/datasets/{name}/batch": ("Batchwell-Backend", "Link"),
    "/datasets/{name}/stream": ("Batchwell-Backend", "Link"),
    "/datasets/{name}/preview": ("Batchwell-Backend",),
    "/postprocess": (
        "Batchwell-Backend",
        "Batchwell-Clipped",
        "Batchwell-Nan",
        "Batchwell-Samples",
        "Batchwell-Range",
    ),
}
# A route reads these only to refuse them with a way out.
_REFUSED = {"/datasets/{name}/stream": ("positions",)}


def complete_openapi(app: FastAPI, settings: Settings) -> None:
    generate = app.openapi

    def completed() -> dict[str, Any]:
        document = generate()  # FastAPI keeps it, and to complete it again changes nothing
        document["info"]["description"] = _INTRODUCTION
        document["components"]["securitySchemes"] = {
            "HTTPBearer": {"type": "http", "scheme": "bearer"}
        }
        for model, schema in document["components"]["schemas"].items():
            for name, field in schema.get("properties", {}).items():
                if meaning := FIELDS.get(model.partition("-")[0], {}).get(name):
                    field["description"] = meaning
        for path, methods in document["paths"].items():
            for method, operation in methods.items():
                _complete(path, method, operation, settings)
        return document

    app.openapi = completed  # type: ignore[method-assign]


def _complete(path: str, method: str, operation: dict[str, Any], settings: Settings) -> None:
    if path not in OPEN_PATHS:
        operation["security"] = [{"HTTPBearer": []}]
    operation["x-example"] = _example(path, method, settings.needs_token and path not in OPEN_PATHS)
    if refused := _REFUSED.get(path):
        listed = operation["parameters"]
        operation["parameters"] = [each for each in listed if each["name"] not in refused]
    operation["responses"]["200"]["description"] = BODIES.get(path, "Success")
    if path == "/postprocess":
        schema = {"type": "string", "format": "binary", "maxLength": settings.max_body_bytes}
        content = {"application/octet-stream": {"schema": schema}}
        body = {"required": True, "description": _SAMPLES_BODY, "content": content}
        operation["requestBody"] = body
    headers = {
        "200": ("Batchwell-Protocol", *_HEADERS_OF_ROUTES.get(path, ())),
        "401": ("WWW-Authenticate",),
        "503": ("Retry-After",),
    }
    for status, response in operation["responses"].items():
        if names := headers.get(status):
            response["headers"] = {
                name: {"description": _MEANINGS[name], "schema": {"type": "string"}}
                for name in names
            }


def _example(path: str, method: str, needs_token: bool) -> str:
    query, output = _EXAMPLES.get(path, (None, None))
    if "/writes/" in path:
        return "# batchwell's client calls this, in create, add_columns and discard"
    lines, words = [], ["curl -fsS"]
    if needs_token:
        words.append('-H "Authorization: Bearer $BATCHWELL_TOKEN"')
    if method == "post":
        file, code = _SAMPLES if path == "/postprocess" else _LIST
        lines.append(f'python -c "import numpy as np; {code}"')
        words.append(f"--data-binary @{file}")
    words.append(f'"$BATCHWELL_URL{path.format(name="shapes")}{"?" + query if query else ""}"')
    return "\n".join([*lines, " ".join([*words, *(["-o", output] if output else [])])])

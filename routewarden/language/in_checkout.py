"""Runs in SimLingo's interpreter, which may be Python 3.8 and need not have routewarden: in_checkout.py CHECKOUT

It answers each line of its standard input, which names a generator and a frame, with a line on its standard output.
"""

from __future__ import annotations

import importlib
import io
import json
import os
import random
import re
import sys
import traceback
from contextlib import redirect_stdout
from typing import Any

# The folder, the module with the arguments, the class, and the method that labels a frame.
GENERATORS = {
    "commentary": ("commentary", "carla_commentary_generator_main", "COMsGenerator", "create_commentary"),
    "questions": ("drivelm", "carla_vqa_generator_main", "QAsGenerator", "create_qa_pairs"),
}
SOURCES = "dataset_generation/language_labels"
DATASET = "set"  # in the working folder
_MAX_CAUSE_CHARACTERS = 120


def describe(error: BaseException) -> str:
    """The same fault gets the same words in every frame, so that it can be counted."""
    places = traceback.extract_tb(error.__traceback__)
    place = next((each for each in reversed(places) if SOURCES in each.filename), places[-1])
    message = re.sub(r"\d+(\.\d+)?", "N", re.sub(r",? (path: )?\S*/\S*", "", str(error)))[:_MAX_CAUSE_CHARACTERS]
    return f"{type(error).__name__} at {os.path.basename(place.filename)}:{place.lineno}: {message}".rstrip(": ")


class ErrorListener(io.StringIO):
    """The generators catch their errors and print half of each. While they print, the whole one can still be seen."""

    error: BaseException | None = None

    def write(self, text: str) -> int:
        self.error = sys.exc_info()[1] or self.error
        return len(text)


def construct(checkout: str, name: str) -> Any:
    """With the generator's own default arguments."""
    folder, main, class_name, _ = GENERATORS[name]
    sys.path.append(os.path.join(checkout, SOURCES, folder))
    sys.argv = [main, "--data-directory", DATASET, "--output-directory", f"{DATASET}/{folder}"]
    module = importlib.import_module(main)
    return getattr(module, class_name)(module.parse_arguments())


def label(generator: Any, request: dict[str, str]) -> str:
    """The error, if there was one."""
    random.seed(request["seed"])  # they choose among wordings
    generator.data_boxes_paths = [request["boxes"]]  # their own search keeps only 30 frames for the questions
    listener = ErrorListener()
    try:
        with redirect_stdout(listener):
            getattr(generator, GENERATORS[request["kind"]][3])(0)
    except Exception as error:
        listener.error = error
    if isinstance(listener.error, (OSError, MemoryError)):
        raise listener.error  # the host is at fault, and not the frame
    return describe(listener.error) if listener.error else ""


def main(checkout: str) -> None:
    sys.path[0] = checkout
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints
    with redirect_stdout(ErrorListener()):
        generators = {name: construct(checkout, name) for name in GENERATORS}
    print(json.dumps(""), file=answers, flush=True)
    for request in map(json.loads, sys.stdin):
        print(json.dumps(label(generators[request["kind"]], request)), file=answers, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

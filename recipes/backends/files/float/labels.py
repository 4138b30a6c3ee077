"""Finds the output that a dataset's class labels are for, and whether its classes start with a background."""

import json
from pathlib import Path

import kinds
import numpy as np
from interchange import Array
from kinds import OWN_SCORE, Output, Unreadable

CLASS_KINDS = ("classes", "class-numbers")
# More classes than this did not come from a folder each.
MAX_FOLDERS = 100_000
LIST = "list them in the model's order in the dataset's `classes`, or in a classes.txt beside its images"


def holds_numbers(output: Output) -> bool:
    return output.kind == "class-numbers" or (output.kind == "values" and output.is_integer and output.width == 1)


def answers(output: Output) -> Array:
    """The class that the float model gives each sample."""
    if holds_numbers(output):
        return output.rows[:, 0].astype(np.int64)
    if output.width == 1:
        return (output.rows[:, 0] > (kinds.yes_or_no(output).threshold or 0)).astype(np.int64)
    best: Array = output.rows.argmax(1)
    return best


def class_count(output: Output) -> int | None:
    return None if holds_numbers(output) else max(output.width, 2)


def could_be_classes(output: Output, labels: Array) -> bool:
    if not output.is_vector or len(output.values) != len(labels):
        return False
    if output.kind in CLASS_KINDS:
        return True
    if output.stated.get("kind") or output.kind != "values" or output.operator == "TopK":
        return False
    if holds_numbers(output):
        return kinds.are_class_numbers(output.values)
    if output.width == 1:
        # Anything but a probability or a clear logit may as well be a measurement.
        return bool(labels.max() <= 1 and (kinds.are_probabilities(output.values) or output.values.min() < -1))
    return True


def chosen(outputs: list[Output], labels: Array, names: int | None) -> Output:
    candidates = [output for output in outputs if could_be_classes(output, labels)]
    if not candidates:
        found = ", ".join(f"`{one.name}` is {one.kind} of shape {list(one.values.shape[1:])}" for one in outputs)
        vector = next((one for one in outputs if one.is_vector), None)
        line = f"if it does, add {vector.line('classes')} to the model; otherwise " if vector else ""
        raise Unreadable(f"the labels cannot be used: no output gives a class ({found})", line + OWN_SCORE)
    candidates = [one for one in candidates if one.stated.get("kind")] or candidates
    needed = names or int(labels.max()) + 1
    fitting = [one for one in candidates if (class_count(one) or needed) >= needed]
    exact = [one for one in fitting if class_count(one) in (None, needed, needed + 1)]
    # Numbered labels need not reach the last class, so a wider list that is known to be of classes stays in.
    wider = [one for one in fitting if one.kind == "classes" and not names and all(one is not it for it in exact)]
    candidates = exact + wider or fitting or candidates
    # Logits, probabilities and the best class are often given side by side. Scores come first, for `top5`.
    candidates.sort(key=holds_numbers)
    if all(np.array_equal(answers(one), answers(candidates[0])) for one in candidates):
        return candidates[0]
    listed = " and ".join(f"`{one.name}`" for one in candidates)
    likeliest = max(candidates, key=lambda one: int((answers(one) == labels).sum()))
    if likeliest.stated.get("kind"):
        advice = "state as `values` those that the labels are not for"
    else:
        line = likeliest.line("class-numbers" if holds_numbers(likeliest) else "classes")
        advice = f"add the one that they are for to the model, like {line}"
    raise Unreadable(f"the labels cannot be used: outputs {listed} could each be the classes", advice)


def clearly_more(hits: Array, others: Array, labels: Array, in_every_class: bool) -> bool:
    """Whether one reading of the classes gets these samples right, and another does not.

    A model that guesses is about as often right under either. Names that only lack a class fit one reading up to the
    gap and the other behind it.
    """
    if in_every_class and (np.bincount(labels, others) > np.bincount(labels, hits)).any():
        return False
    return bool(hits.sum() >= 5 + 3 * others.sum())


def check_are_numbers(given: Array, labels: Array, classes: int) -> None:
    """torchvision and Keras take folders such as `2` and `10` for names, and so put `10` first."""
    places = np.argsort(sorted(range(classes), key=str))[labels]
    differs = places != labels
    if clearly_more((given == places)[differs], (given == labels)[differs], labels, in_every_class=False):
        message = "the labels cannot be used: the model has its classes in the order of names, as in 0, 1, 10, 2"
        raise Unreadable(message, LIST)


def offset(output: Output, labels: Array, names: int | None, are_listed: bool) -> int:
    """What to add to a label to get its class in this output: 1 behind a background class."""
    given = answers(output)
    classes = class_count(output)
    right_if_first = given == labels + 1
    right_if_last = given == labels
    is_first = clearly_more(right_if_first, right_if_last, labels, in_every_class=not are_listed)
    is_last = clearly_more(right_if_last, right_if_first, labels, in_every_class=not are_listed)
    background = output.stated.get("background")
    has = f"has {classes} classes" if classes else f"gives classes up to {given.max()}"
    line = output.line(f"{{kind: {'classes' if classes else 'class-numbers'}, background: first}}")
    if names is None:
        shift = int(background == "first")
        if classes and labels.max() + shift >= classes:
            message = f"the labels cannot be used: they go up to {labels.max()}, and output `{output.name}` {has}"
            raise Unreadable(message, f"number the labels from 0 in the model's order, or if they are names, {LIST}")
        count = classes - shift if classes else int(max(labels.max(), given.max() - shift)) + 1
        if count <= MAX_FOLDERS:
            check_are_numbers(given - shift, labels, count)
        has_room = classes is not None and labels.max() + 1 < classes
        if has_room and not background and is_first:
            message = f"the labels cannot be used: output `{output.name}` mostly gives the class after the label"
            raise Unreadable(message, f"if its first class is a background, add {line} to the model")
        return shift
    mismatch = f"the labels cannot be used: they have {names} names, and output `{output.name}` {has}"
    spare = classes - names if classes else max(0, int(given.max()) + 1 - names)
    if spare not in (0, 1):
        raise Unreadable(mismatch, "list all of the model's classes, in its order, in the dataset's `classes`")
    if background:
        # The names may list the background too.
        return int(background == "first" and (spare == 1 or classes is None))
    if (spare == 1 or classes is None) and is_first:
        return 1
    if spare == 0 or is_last:
        return 0
    advice = "list all of the model's classes in the dataset's `classes`"
    raise Unreadable(mismatch, f"if one is a background, add {line} or `last`; or {advice}")


def match(outputs: list[Output], folder: Path) -> dict[str, int]:
    """Makes one output the classes of the samples in `folder`, and says which."""
    labels = np.load(folder / "labels.npy")
    summary = json.loads((folder / "summary.json").read_bytes())
    names = summary["class_count"]
    if labels.min() < 0:
        raise Unreadable(f"the labels cannot be used: one is {labels.min()}", "number the classes from 0")
    output = chosen(outputs, labels, names)
    shift = offset(output, labels, names, are_listed=not summary["sorted_names"])
    if holds_numbers(output):
        output.kind = "class-numbers"
    else:
        output.kind = "classes"
        output.choice = kinds.class_choice(output)
    output.apart = None
    return {"output": [one.name for one in outputs].index(output.name), "offset": shift}

"""convert.py MODEL OUT [PRECISION]: quantises a GGUF file, or else copies it, and says how its weights are stored."""

import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from gguf import GGUFReader

FLOAT_BITS = 16


def quantise(model: Path, out: Path, precision: str) -> int:
    """Returns how many tensors could not take the type that the precision gives them."""
    command = ["llama-quantize", str(model), str(out), precision]
    done = subprocess.run(command, check=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    print(done.stdout)
    if done.returncode != 0:
        reason = re.search(r"failed to quantize: (.+)", done.stdout)
        sys.exit(f"error: llama-quantize cannot make {precision}: {reason[1] if reason else 'see its log'}")
    fallbacks = re.search(r"(\d+) of \d+ tensor\(s\) required fallback", done.stdout)
    return int(fallbacks[1]) if fallbacks else 0


def describe(model: Path, fallbacks: int) -> None:
    tensors = GGUFReader(model).tensors
    weights = sum(tensor.n_elements for tensor in tensors)
    bits = 8 * sum(tensor.n_bytes for tensor in tensors) / weights
    quantised = sum(tensor.n_elements for tensor in tensors if 8 * tensor.n_bytes < FLOAT_BITS * tensor.n_elements)
    by_type: Counter[str] = Counter()
    for tensor in tensors:
        by_type[tensor.tensor_type.name.lower()] += tensor.n_elements
    shares = ", ".join(
        f"{name} {count / weights:.1%}" for name, count in by_type.most_common() if count > weights / 1000
    )
    if quantised:
        print(f"quantised weights: {quantised / weights:.2%}")
    print(f"bits a weight: {bits:.2f}")
    print(f"weight types: {shares}")
    if fallbacks:
        print(
            f"fallback note: {fallbacks} of {len(tensors)} tensors fell back to another type, since their rows do not "
            f"divide into this one's blocks; the file has {bits:.2f} bits a weight ({shares})"
        )


def main() -> None:
    model, out = Path(sys.argv[1]), Path(sys.argv[2])
    fallbacks = 0
    if len(sys.argv) > 3:
        fallbacks = quantise(model, out, sys.argv[3])
    else:
        shutil.copyfile(model, out)
    describe(out, fallbacks)


if __name__ == "__main__":
    main()

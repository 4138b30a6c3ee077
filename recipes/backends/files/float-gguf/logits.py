"""logits.py MODEL SAMPLES OUT [--quantised]: saves an unquantised GGUF model's logits for passages of the text.

OUT gets `passages`, with their count and length, and `logits`. A quantised model is no reference, so it gets the text.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

# llama-perplexity scores the second half of each, and sums up nothing under 100 tokens.
PASSAGE_TOKENS = 256
# It refuses a shorter text, even for one passage.
MIN_TOKENS = 2 * PASSAGE_TOKENS
# Logits take two bytes for each scored token and each word of the vocabulary, and go to the board.
DEFAULT_MAX_PASSAGES = 8


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, check=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if done.returncode != 0:
        print(done.stdout[-4000:])
        reason = re.search(r"(?:error loading model|GGML_ASSERT|error:).*", done.stdout)
        sys.exit(f"error: {words[0]} ended with status {done.returncode}: {reason[0] if reason else 'see its log'}")
    return done.stdout


def count_tokens(model: Path, text: Path) -> int:
    as_it_is = ["--no-escape", "--no-parse-special"]
    printed = run("llama-tokenize", "-m", model, "-f", text, *as_it_is, "--ids", "--show-count")
    return int(re.findall(r"^Total number of tokens: (\d+)", printed, re.MULTILINE)[-1])


def count_passages(tokens: int, count: int | None, limit: int | None) -> int:
    """llama-perplexity exits 0 with no figure, or with fewer passages, if the text is too short."""
    needed = max(MIN_TOKENS, (count or 0) * PASSAGE_TOKENS)
    if tokens < needed:
        asked = f"`count: {count}`" if needed > MIN_TOKENS else "scoring"
        sys.exit(f"error: the text is too short: it has {tokens} tokens, and {asked} needs {needed}")
    passages = count or min(tokens // PASSAGE_TOKENS, DEFAULT_MAX_PASSAGES)
    return min(passages, limit or passages)


def main() -> None:
    model, samples, out = map(Path, sys.argv[1:4])
    text = samples / "text.txt"
    wanted = json.loads((samples / "passages.json").read_text())
    passages = count_passages(count_tokens(model, text), wanted["count"], wanted["limit"])
    (out / "passages").write_text(f"{passages} {PASSAGE_TOKENS}\n")
    if "--quantised" in sys.argv[4:]:
        shutil.copyfile(text, out / "text.txt")
        return
    sizes = ["-c", PASSAGE_TOKENS, "-b", PASSAGE_TOKENS, "--chunks", passages]
    settings = ["-t", 1, "-fa", "off"]
    printed = run(
        "llama-perplexity", "-m", model, "-f", text, *sizes, *settings, "--kl-divergence-base", out / "logits"
    )
    print(printed)
    if not re.search(r"Final estimate: PPL = \d", printed):
        sys.exit(
            "error: llama-perplexity gave no finite perplexity: the model's outputs are NaN, or it predicts no text"
        )


if __name__ == "__main__":
    main()

"""Chats with SmolLM2, and prints each answer as it is generated. Ctrl-C cuts an answer short.

pip install "tokenizers>=0.22.2" huggingface_hub
python chat.py [FOLDER or a name on the Hugging Face hub]
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import troupe

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
MAX_LENGTH = 2048


def message(tokenizer: Tokenizer, role: str, text: str) -> list[int]:
    """The tokens of one message, in the format that the model was trained on."""
    body = tokenizer.encode(f"{role}\n{text}").ids
    start, end = tokenizer.token_to_id("<|im_start|>"), tokenizer.token_to_id("<|im_end|>")
    return [start, *body, end, *tokenizer.encode("\n").ids]


def decode(tokenizer: Tokenizer, tokens: Iterable[int]) -> Iterator[str]:
    """The text, piece by piece. A token may be only a part of a character, which then waits."""
    decoder = DecodeStream(skip_special_tokens=True)
    for token in tokens:
        if piece := decoder.step(tokenizer, token):
            yield piece


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--max-tokens", type=int, default=256)
    options = parser.parse_args()

    folder = Path(options.model)
    if not folder.is_dir():
        files = ["tokenizer.json", "onnx/model.onnx"]
        folder = Path(snapshot_download(options.model, allow_patterns=files))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True  # A user who types <|im_end|> does not end the message.
    model = folder / ("onnx/model.onnx" if (folder / "onnx").is_dir() else "model.onnx")
    generator = troupe.Generator(troupe.Predictor(model), max_length=MAX_LENGTH)

    system = message(tokenizer, "system", SYSTEM)
    end = tokenizer.token_to_id("<|im_end|>")
    reply = message(tokenizer, "assistant", "")
    reply = reply[: reply.index(end)]
    room = generator.max_length - options.max_tokens - len(system) - len(reply)
    history: list[list[int]] = []
    while True:
        try:
            history.append(message(tokenizer, "user", input("> ")))
        except (EOFError, KeyboardInterrupt):
            return
        if len(history[-1]) > room:
            print(f"That message has {len(history.pop())} tokens, and only {room} fit.")
            continue
        while sum(map(len, history)) > room:
            del history[:2]  # The oldest question and its answer.
        prompt = [token for part in (system, *history, reply) for token in part]
        answer = ""
        try:
            with generator.generate(
                prompt, max_tokens=options.max_tokens, temperature=options.temperature, stop=[end]
            ) as tokens:
                for piece in decode(tokenizer, tokens):
                    print(piece, end="", flush=True)
                    answer += piece
        except KeyboardInterrupt:
            pass
        print()
        history.append(message(tokenizer, "assistant", answer))


if __name__ == "__main__":
    main()

"""Serves sentence embeddings over HTTP. Sentences that arrive together share a batch.

pip install aiohttp "tokenizers>=0.22.2" huggingface_hub
python embeddings.py [FOLDER or a name on the Hugging Face hub]
curl localhost:8000/embed -d '{"texts": ["A cat sleeps.", "A kitten naps."]}'
"""

import argparse
import asyncio
import contextlib
from pathlib import Path

import numpy as np
from aiohttp import web
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import troupe

MAX_TOKENS = 256
MAX_TEXTS = 64
TIMEOUT = 10.0


class Embedder:
    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)
        model = folder / ("onnx/model.onnx" if (folder / "onnx").is_dir() else "model.onnx")
        predictor = troupe.Predictor(model)
        # The mask is padded with 0, so the padding changes nothing in a sentence's own tokens.
        padding = {port.name: 0 for port in predictor.inputs}
        self.batcher = troupe.Batcher(predictor, padding=padding, max_waiting=1024)

    async def embed(self, text: str) -> list[float]:
        """The mean of the tokens' vectors, scaled to length 1."""
        encoded = await self.tokenizer.async_encode(text)
        inputs = {
            "input_ids": encoded.ids,
            "attention_mask": encoded.attention_mask,
            "token_type_ids": encoded.type_ids,
        }
        outputs = await self.batcher.async_run(inputs, timeout=TIMEOUT)
        mean = outputs["last_hidden_state"].mean(axis=0)
        return [float(element) for element in mean / np.linalg.norm(mean)]

    async def handle(self, request: web.Request) -> web.Response:
        try:
            texts = (await request.json())["texts"]
            is_valid = isinstance(texts, list) and all(isinstance(text, str) for text in texts)
            "".join(texts).encode()  # JSON can hold half of a surrogate pair, which is no text.
        except (ValueError, LookupError, TypeError, RecursionError):
            is_valid = False
        if not is_valid or len(texts) > MAX_TEXTS:
            raise web.HTTPBadRequest(text=f'Send {{"texts": [up to {MAX_TEXTS} strings]}}.\n')
        tasks = [asyncio.create_task(self.embed(text)) for text in texts]
        try:
            return web.json_response({"embeddings": await asyncio.gather(*tasks)})
        except troupe.Error as error:
            if error.code not in ("overloaded", "deadline_exceeded"):
                raise
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from None
        finally:
            for task in tasks:
                task.cancel()


async def serve(embedder: Embedder, host: str, port: int) -> None:
    app = web.Application()
    app.router.add_post("/embed", embedder.handle)
    runner = web.AppRunner(app, handler_cancellation=True)  # A client that hangs up frees its runs.
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        print(f"Serving http://{host}:{runner.addresses[0][1]}/embed", flush=True)
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free port")
    options = parser.parse_args()

    folder = Path(options.model)
    if not folder.is_dir():
        files = ["tokenizer.json", "onnx/model.onnx"]
        folder = Path(snapshot_download(options.model, allow_patterns=files))
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve(Embedder(folder), options.host, options.port))


if __name__ == "__main__":
    main()

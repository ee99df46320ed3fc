"""Meaning, by a small sentence model. Only the `embeddings` extra installs what this imports."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession, SessionOptions
from tokenizers import Tokenizer

from servo_heartbeat.skills.claims import claimed_text
from servo_heartbeat.skills.skill import Skill
from servo_heartbeat.system.files import read_plain_file, write_atomically

_TOKENS = 256
_LONGEST_TEXT = 4000  # more than that many tokens cover
_LARGEST_VECTOR = 65_536


class Embeddings:
    def __init__(self, model: str, cache: Path, skills: Mapping[str, Skill]) -> None:
        weights = _fetched(model, "onnx/model.onnx", cache).resolve()
        options = SessionOptions()
        options.intra_op_num_threads = 1  # Texts this short gain little from more.
        self._session = InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(str(_fetched(model, "tokenizer.json", cache)))
        self._tokenizer.enable_truncation(_TOKENS)
        self._tokenizer.no_padding()
        self._folder = cache / "embeddings" / _digest(f"{weights} {weights.stat().st_mtime_ns}")
        self._names = list(skills)
        self._vectors = np.stack([self._remembered(claimed_text(skill)) for skill in skills.values()])

    def similarities(self, text: str) -> Mapping[str, float]:
        return dict(zip(self._names, (self._vectors @ self._embedded(text)).tolist(), strict=True))

    def _remembered(self, text: str) -> np.ndarray:
        file = self._folder / _digest(text)
        if kept := read_plain_file(file, _LARGEST_VECTOR):
            return np.frombuffer(kept, np.float32)
        vector = self._embedded(text)
        with suppress(OSError):  # A cache that cannot be written only costs time.
            write_atomically(file, vector.tobytes())
        return vector

    def _embedded(self, text: str) -> np.ndarray:
        ids = np.array([self._tokenizer.encode(text[:_LONGEST_TEXT]).ids], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        inputs = {it.name: known[it.name] for it in self._session.get_inputs()}
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean), np.float32)


def _fetched(model: str, file: str, cache: Path) -> Path:
    if Path(model).is_absolute():
        return Path(model, file)
    try:
        return Path(hf_hub_download(model, file, cache_dir=cache / "models", local_files_only=True))
    except FileNotFoundError:
        return Path(hf_hub_download(model, file, cache_dir=cache / "models"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]

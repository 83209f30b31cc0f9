"""Measures how close texts are in meaning, as the cosine similarity of their embeddings."""

import math
from array import array
from collections.abc import Sequence
from operator import mul

from agentgate import canonical
from agentgate.llm.client import ModelClient
from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.records.reply import TokenCounts

# This is about 60 MB of the largest embeddings. Repeats of a text come close together, so it is plenty.
_MAX_CACHED_VECTORS = 5000


class EmbeddingSimilarity:
    """Compares texts, and caches their embeddings so that a repeated text is paid for once."""

    def __init__(self, models: ModelClient) -> None:
        self._models = models
        self._cache: dict[str, array[float]] = {}

    async def compute_matrix(
        self, model: str, texts: Sequence[str], spent: list[TokenCounts | None]
    ) -> list[list[float]]:
        """Return the similarity of every text to every other, from 0 to 1. Raises `ProviderError`.

        A blank text is similar only to another blank one. The tokens of any call are appended to `spent`.
        """
        vectors = await self._get_unit_vectors(model, texts, spent)

        def compare(left: str, right: str) -> float:
            if left == right or left not in vectors or right not in vectors:
                return float(left.strip() == right.strip())
            cosine = float(sum(map(mul, vectors[left], vectors[right])))
            return min(1.0, max(0.0, cosine))

        return [[compare(left, right) for right in texts] for left in texts]

    async def _get_unit_vectors(
        self, model: str, texts: Sequence[str], spent: list[TokenCounts | None]
    ) -> dict[str, "array[float]"]:
        """Return a vector for each text that is not blank, from the cache or else from the model."""
        keys = {text: canonical.digest([model, text]) for text in texts if text.strip()}
        vectors = {text: self._cache[key] for text, key in keys.items() if key in self._cache}
        uncached = [text for text in keys if text not in vectors]
        if uncached:
            embeddings, tokens = await self._models.embed(model, uncached)
            spent.append(tokens)
            for text, embedding in zip(uncached, embeddings, strict=True):
                vectors[text] = _normalize(embedding, model)
            self._cache |= {keys[text]: vectors[text] for text in uncached}
            while len(self._cache) > _MAX_CACHED_VECTORS:
                oldest_key = next(iter(self._cache))
                del self._cache[oldest_key]
        return vectors


def _normalize(vector: Sequence[float], model: str) -> "array[float]":
    length = math.hypot(*vector)
    if not 0 < length < math.inf:
        raise ProviderError(ErrorKind.UNREADABLE, f"{model} gave an embedding with no direction")
    return array("f", (component / length for component in vector))

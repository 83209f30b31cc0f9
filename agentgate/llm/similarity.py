"""How close texts are in meaning, by the cosine of their embeddings."""

import math
from array import array
from collections.abc import Sequence
from operator import mul

from agentgate import canonical
from agentgate.llm.client import ModelClient
from agentgate.llm.types import ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.records.reply import TokenCounts

# About 60 MB of the largest embeddings. Repeats of a text come close together, so that is plenty.
_REMEMBERED = 5000


class EmbeddingSimilarity:
    def __init__(self, models: ModelClient) -> None:
        self._models = models
        self._vectors: dict[str, array[float]] = {}

    async def compute_matrix(
        self, model: str, texts: Sequence[str], spent: list[TokenCounts | None]
    ) -> list[list[float]]:
        """Every text against every other, from 0 to 1. A blank text is like nothing but another blank."""
        keys = {text: canonical.digest([model, text]) for text in texts if text.strip()}
        vectors = {text: self._vectors[key] for text, key in keys.items() if key in self._vectors}
        if new := [text for text in keys if text not in vectors]:
            found, tokens = await self._models.embed(model, new)
            spent.append(tokens)
            vectors |= {text: _unit(vector, model) for text, vector in zip(new, found, strict=True)}
            self._vectors |= {keys[text]: vectors[text] for text in new}
            while len(self._vectors) > _REMEMBERED:
                del self._vectors[next(iter(self._vectors))]

        def between(left: str, right: str) -> float:
            if left == right or left not in vectors or right not in vectors:
                return float(left.strip() == right.strip())
            return min(1.0, max(0.0, float(sum(map(mul, vectors[left], vectors[right])))))

        return [[between(left, right) for right in texts] for left in texts]


def _unit(vector: Sequence[float], model: str) -> "array[float]":
    length = math.hypot(*vector)
    if not 0 < length < math.inf:
        raise ProviderError(ErrorKind.UNREADABLE, f"{model} gave an embedding with no direction")
    return array("f", (part / length for part in vector))

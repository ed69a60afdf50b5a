"""Finding the products of which a triangular mask leaves only half to compute."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from kerneltui.problem.operators import PRODUCTS


@dataclass(eq=False)
class _Product:
    flops: int


class Triangles:
    """Follows square matrices through the operators that keep their shape."""

    def __init__(self, key: Callable[[Tensor], int]) -> None:
        self._key = key
        self._masked: set[int] = set()
        self._products: dict[int, set[_Product]] = {}  # that each comes from, and that count whole

    def spared(self, name: str, operands: Sequence[Tensor], result: object, flops: int) -> int:
        """The FLOPs that this operator shows to be needless, its own or those of earlier ones."""
        if not isinstance(result, Tensor):
            return 0
        if name in PRODUCTS:
            if self._masked.intersection(map(self._key, operands[PRODUCTS[name] :])):
                return flops // 2
            self._products[self._key(result)] = {_Product(flops)}
            return 0
        if result.dim() < 2 or result.shape[-1] != result.shape[-2]:
            return 0
        alike = [self._key(each) for each in operands if each.shape[-2:] == result.shape[-2:]]
        products = {product for each in alike for product in self._products.get(each, ())}
        if name not in ("tril", "triu") and self._masked.isdisjoint(alike):
            self._products[self._key(result)] = products
            return 0
        self._masked.add(self._key(result))
        spared = sum(product.flops // 2 for product in products)
        for product in products:
            product.flops = 0
        return spared

"""A target's symbols."""

from ncai import types
from ncai.errors import NotFound

from .api import Api


class Symbols:
    """`target.symbols`: from names to addresses, and back."""

    def __init__(self, api: Api) -> None:
        self._api = api

    async def lookup(self, name: str, *, module: int | str | None = None) -> list[types.Symbol]:
        """Every definition of a name, the one that the program uses first."""
        result = await self._api.symbol.lookup(name=name, module=module)
        return result.symbols

    async def find(self, name: str, *, module: int | str | None = None) -> types.Symbol:
        """The definition that the program uses. Raises `NotFound` if there is none."""
        symbols = await self.lookup(name, module=module)
        if not symbols:
            raise NotFound(f"{name!r} is not defined by {module or 'any loaded module'}")
        return symbols[0]

    async def address(self, place: int | str) -> int:
        """The address of a symbol. A number stands for itself."""
        if not isinstance(place, str):
            return place
        symbol = await self.find(place)
        return symbol.address

    async def resolve(self, address: int) -> types.SymbolResolveResult:
        """The function or object at an address, and the offset into it."""
        return await self._api.symbol.resolve(address=address)

"""How results are pickled and copied, with the closures and graphs that their methods need."""

import io
import operator
import pickle
import pkgutil
import sys
from contextvars import ContextVar
from typing import Any, Self

import cloudpickle

import pymc_ig


class Picklable:
    """A result that the standard `pickle`, `copy.deepcopy` and a process pool can carry."""

    def __reduce_ex__(self, protocol: Any) -> tuple:
        try:
            return pickle.loads, (dumps(self),)
        except (pickle.PicklingError, TypeError) as error:
            raise pickle.PicklingError(
                f"This {type(self).__name__} holds a model that cloudpickle cannot save ({error}). "
                "Keep files, locks and connections out of the model, or save the result's tables."
            ) from error

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def dumps(content: Any) -> bytes:
    """Return bytes for `pickle.loads` of anything that cloudpickle takes, however deep a graph."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(content)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._listed: dict[int, Any] = {}  # the graph nodes met so far, kept alive for their ids
        self._constants = _constants()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Picklable):
            return object.__reduce_ex__(obj, pickle.HIGHEST_PROTOCOL)
        if isinstance(obj, type) and _is_public(obj):
            return pkgutil.resolve_name, (f"pymc_ig:{obj.__name__}",)
        if id(obj) in self._constants:
            return pkgutil.resolve_name, (self._constants[id(obj)],)
        if _is_graph_node(obj) and id(obj) not in self._listed:
            # Pickle recurses, and would overflow the stack on a long chain of operations.
            return operator.getitem, (self._ancestors_first(obj), -1)
        return super().reducer_override(obj)

    def _ancestors_first(self, last: Any) -> list[Any]:
        """Return a node and those of its ancestors not yet listed, each after its parents."""
        order = []
        self._listed[id(last)] = last
        stack = [(last, iter(last.get_parents()))]
        while stack:
            node, parents = stack[-1]
            parent = next((p for p in parents if id(p) not in self._listed), None)
            if parent is None:
                order.append(node)
                stack.pop()
            else:
                self._listed[id(parent)] = parent
                stack.append((parent, iter(parent.get_parents())))
        return order


def _constants() -> dict[int, str]:
    """Name the package's own singletons, by id. A copy of one would fail a test with `is`."""
    modules = {name: m for name, m in sys.modules.copy().items() if name.startswith("pymc_ig.")}
    return {
        id(value): f"{module_name}:{name}"
        for module_name, module in modules.items()
        for name, value in vars(module).copy().items()
        if type(value).__module__ in modules or type(value) is ContextVar
    }


def _is_public(cls: type) -> bool:
    """Say whether a class can go by its name in the API, which outlasts its module's."""
    return getattr(pymc_ig, cls.__name__, None) is cls


def _is_graph_node(obj: Any) -> bool:
    """Recognise PyTensor's Variable and Apply, which this layer may not import."""
    return hasattr(type(obj), "get_parents") and hasattr(type(obj), "clone")

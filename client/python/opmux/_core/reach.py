"""Everything that a function can read besides its arguments: its code, globals and closure.

    before = Reach(function)
    ...
    if before.complete and before.unchanged():
        ...  # With the same arguments, the function would do what it did before.

The walk is conservative. It follows the global names in the bytecode, and the contents of what they
name. Anything that it cannot see through, such as a C function that is not listed as pure, makes it
incomplete, and the caller then runs the function again.
"""

import builtins
import collections
import dis
import enum
import functools
import itertools
import logging
import math
import operator
import pickle
import random
import sys
import types
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opmux._core.cached import cached
from opmux._core.tensors import Array
from opmux.errors import TraceError

T = TypeVar("T")

_MOST_OBJECTS = 1000
_LARGEST_COMPARED_ARRAY = 64 << 10
_MISSING = object()

_PURE_BUILTINS = """abs all any bool callable dict divmod enumerate filter float frozenset getattr
    hasattr int isinstance issubclass iter len list map max min next object pow range reversed round
    set slice sorted str sum super tuple type zip"""
_PURE_NUMPY = """all amax amin any arange argmax argmin around array asarray ascontiguousarray
    broadcast_to clip concatenate copy count_nonzero cumsum dot dtype expand_dims eye finfo flip
    full full_like hstack iinfo issubdtype linalg.norm linspace max mean min moveaxis ndarray ndim
    ones ones_like pad prod ravel repeat reshape round shape size split squeeze stack std sum
    swapaxes take tile transpose tril triu var vstack where zeros zeros_like"""
_PURE = {
    id(each): each
    for each in (
        *operator.attrgetter(*_PURE_BUILTINS.split())(builtins),
        *operator.attrgetter(*_PURE_NUMPY.split())(np),
        *(each for module in (itertools, math, operator) for each in vars(module).values()),
        *(functools.partial, functools.reduce, collections.OrderedDict, types.SimpleNamespace),
    )
    if callable(each)
}
_LIBRARIES = sys.stdlib_module_names | {"numpy", "opmux", "torch"}
_ATOMS = frozenset([type(None), type(...), bool, int, str, bytes, range, types.CodeType])
_IMMUTABLE = _ATOMS | {float}
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_BOOKKEEPING = frozenset(
    """__annotations__ __classcell__ __dataclass_fields__ __dataclass_params__ __dict__ __doc__
    __module__ __repr__ __weakref__""".split()
)
# Types whose instances hold nothing but their attributes and items.
_TRANSPARENT = {
    object,
    types.SimpleNamespace,
    dict,
    collections.OrderedDict,
    list,
    tuple,
    set,
    frozenset,
}
_FILLING_CALLS = frozenset("add append extend insert setattr setdefault setitem update".split())


class _Code(NamedTuple):
    paths: tuple[tuple[str, ...], ...]  # Globals and free variables, as ("np", "linalg", "norm").
    names: frozenset[str]
    assigns: bool  # To a global, a free variable or an attribute.
    imports: bool


@functools.lru_cache(4096)
def _read_code(code: types.CodeType) -> _Code:
    paths: list[list[str]] = []
    names, assigns, imports = set(code.co_names), False, False
    path: list[str] = []
    for instruction in dis.get_instructions(code):
        op, name = instruction.opname, instruction.argval
        free = "DEREF" in op and name in code.co_freevars
        if op in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(name)
        elif op != "EXTENDED_ARG":
            path = [name]
            if free or op.endswith("_GLOBAL") or op == "LOAD_NAME":
                paths.append(path)
        assigns |= op in ("STORE_ATTR", "STORE_GLOBAL") or op == "STORE_DEREF" and free
        names |= {"setitem"} if op in ("STORE_SUBSCR", "STORE_SLICE") else set()
        imports |= op == "IMPORT_NAME"
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            read = _read_code(inner)
            local = set(inner.co_freevars) - set(code.co_freevars)
            paths += [list(each) for each in read.paths if each[0] not in local]
            names |= read.names
            assigns, imports = assigns or read.assigns, imports or read.imports
    return _Code(tuple(dict.fromkeys(map(tuple, paths))), frozenset(names), assigns, imports)


def _package(item: Any) -> str:
    return str(getattr(item, "__module__", None)).partition(".")[0]


def _slots(kind: type) -> list[str]:
    own = [each for each in kind.__mro__ if "__slots__" in vars(each)]
    found = [
        pair for each in own if _package(each) not in _LIBRARIES for pair in vars(each).items()
    ]
    return [name for name, each in found if type(each) is types.MemberDescriptorType]


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def global_generators(with_torch: bool) -> list[Any]:
    """The state of the generators that any code in the process can draw from."""
    torch = sys.modules.get("torch") if with_torch else None
    states = [random.getstate(), pickle.dumps(np.random.get_state(legacy=False))]
    return states + ([torch.get_rng_state().numpy().tobytes()] if torch else [])


def stores_result(name: str) -> TraceError:
    return TraceError(
        f"{name} stores a computed tensor in an object, a global or a list that outlives the call; "
        "return it, or pass that tensor as an argument and change it in place"
    )


def _named_by(function: types.FunctionType, code: _Code) -> list[Any]:
    """Its code, its defaults, and what its globals and free variables are now."""
    closure = function.__closure__
    cells = dict(zip(function.__code__.co_freevars, closure, strict=True)) if closure else {}
    found = [function.__code__, function.__defaults__, *(function.__kwdefaults__ or {}).values()]
    found.append(vars(function) if code.assigns or vars(function) else None)
    for name, *attributes in code.paths:
        if name in cells:
            item = _contents(cells[name])
        else:
            item = function.__globals__.get(name, vars(builtins).get(name, _MISSING))
        for attribute in attributes:
            if isinstance(item, types.ModuleType):
                item = vars(item).get(attribute, item)
        found.append(item)
    return found


class Reach:
    """One walk. `key` is equal for two complete walks only if they found the same state."""

    def __init__(
        self,
        *roots: Any,
        stand_ins: tuple[type, ...] = (),
        trusts_torch: bool = False,
        thorough: bool = False,
    ) -> None:
        """`thorough` also puts large arrays and the state of random generators in the key."""
        self.sees_all_code = True  # So it calls nothing that could draw a random number.
        self._sees_all_data = True
        self.holds_stand_in = False
        self.compares_array_types = False  # As in `type(x) is np.ndarray`.
        self.names: set[str] = set()  # Of the globals and attributes that the code mentions.
        self.arrays: list[Array] = []
        self._roots, self._stand_ins = roots, stand_ins
        self._trusts_torch, self._thorough = trusts_torch, thorough
        self._saved: list[tuple[Any, Any]] = []  # Containers, each with a copy of its contents.
        self._attributes: list[tuple[Any, str, Any]] = []  # Likewise for attributes.
        self._assigns = False
        self._tokens: list[Any] = []
        self._queue = list(roots)
        numbers: dict[int, int] = {}
        for item in self._queue:  # It grows meanwhile, and keeps each item alive.
            kind = type(item)
            if kind in _ATOMS:
                self._tokens += kind, item
            elif kind is float:
                self._tokens.append(item.hex())
            elif id(item) in numbers:
                self._tokens.append((numbers[id(item)],))
            else:
                numbers[id(item)] = len(numbers)
                self._visit(item)
        self.key = tuple(self._tokens)

    @property
    def complete(self) -> bool:
        return self.sees_all_code and self._sees_all_data

    def again(self) -> "Reach":
        return Reach(
            *self._roots,
            stand_ins=self._stand_ins,
            trusts_torch=self._trusts_torch,
            thorough=self._thorough,
        )

    def unchanged(self) -> bool:
        """Whether a new walk finds the same. That is proof only if this one is complete."""
        if self._flat is not None:
            found = _named_by(self._roots[0], self._flat)
            if len(found) + 1 == len(self._queue) and all(
                map(operator.is_, found, self._queue[1:])
            ):
                return True
        return self.again().key == self.key

    @cached
    def _flat(self) -> _Code | None:
        """The code of a lone function that names only what cannot change, as most do."""
        function, *named = self._queue
        fixed = all(type(each) in _IMMUTABLE or id(each) in _PURE for each in named)
        is_flat = fixed and len(self._roots) == 1 and type(function) is types.FunctionType
        return _read_code(function.__code__) if is_flat else None

    def watch(self, name: str, trace: Callable[[], T]) -> tuple[T, bool]:
        """Runs the function on stand-ins, and tells whether it left its state as it was.

        If it has stored a stand-in, that is undone, and the function is refused.
        """
        try:
            result = trace()
        except BaseException:
            self.remove_stand_ins()
            raise
        after = self.again()
        if after.holds_stand_in:
            self.remove_stand_ins()
            raise stores_result(name)
        return result, after.key == self.key

    @property
    def stores(self) -> bool:
        """Whether the code may put a value where it outlives the call."""
        return self._assigns or bool(self._saved) and not self.names.isdisjoint(_FILLING_CALLS)

    def _follow(self, kind: Any, items: Iterable[Any]) -> None:
        room = _MOST_OBJECTS - len(self._queue)
        more = list(itertools.islice(items, max(room, 0) + 1))
        self.sees_all_code &= len(more) <= room
        self._tokens += kind, len(more)
        self._queue += more

    def _visit(self, item: Any) -> None:
        kind = type(item)
        if id(item) in _PURE or item is _MISSING or kind is np.ufunc and item.ntypes > 1:
            self._tokens.append(item)
        elif kind is types.FunctionType and _package(item) not in _LIBRARIES:
            self._visit_function(item)
        elif issubclass(kind, self._stand_ins):
            self.holds_stand_in, self.sees_all_code = True, False
        elif kind is types.MethodType or kind is functools.partial or kind is slice:
            fields = ("func", "args", "keywords", "__func__", "__self__", "start", "stop", "step")
            self._follow(kind, [getattr(item, each, None) for each in fields])
        elif kind is property:
            self._follow(kind, (item.fget, item.fset))
        elif kind is staticmethod or kind is classmethod:
            self._follow(kind, [item.__func__])
        elif issubclass(kind, np.ndarray):
            self._visit_array(item)
        elif issubclass(kind, (np.number, np.bool_, np.character)):
            self._tokens += kind, item.tobytes()
        elif issubclass(kind, np.dtype) or _package(kind) == "torch" and kind.__name__ == "dtype":
            self._tokens += kind, str(item)
        elif issubclass(kind, enum.Enum):
            own = [each for each in kind.__mro__ if _package(each) not in _LIBRARIES]
            members = [
                x
                for each in own
                for name, x in vars(each).items()
                if name[0] != "_" or name[1] == "_"
            ]
            methods = [each for each in members if isinstance(each, (types.FunctionType, property))]
            self._follow(
                (kind, item.name), [item.value, *(x for x in methods if _package(x) != "enum")]
            )
        elif issubclass(kind, _GENERATORS):
            self.sees_all_code = False
            if self._thorough and kind is not random.SystemRandom:
                self._tokens.append(pickle.dumps(item))
        elif issubclass(kind, logging.Logger):  # It leads to all others, which come and go.
            self.sees_all_code = False
        elif issubclass(kind, type):
            self._visit_class(item)
        elif kind is types.FunctionType or kind is types.BuiltinFunctionType:
            self._visit_library_function(item)
        else:
            self._visit_object(item)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = _read_code(function.__code__)
        self.sees_all_code &= not code.imports
        self._assigns |= code.assigns
        self.names |= code.names
        self.compares_array_types |= "type" in code.names and "ndarray" in code.names
        if code.assigns:
            cells = function.__closure__ or ()
            self._attributes += [(cell, "cell_contents", _contents(cell)) for cell in cells]
            self._saved.append((function.__globals__, function.__globals__.copy()))
        self._follow(None, _named_by(function, code))

    def _visit_library_function(self, function: Any) -> None:
        self._tokens.append(function)
        owner = getattr(function, "__self__", None)
        if owner is not None and not isinstance(owner, types.ModuleType):
            self._follow(None, [owner])
        trusted = self._trusts_torch and _package(function) == "torch"
        self.sees_all_code &= trusted or function.__module__ == "opmux.ops"

    def _visit_array(self, array: Array) -> None:
        self.arrays.append(array)
        self._tokens += array.dtype, array.shape
        if type(array) is not np.ndarray or array.dtype.hasobject:
            self.sees_all_code = False
        elif array.nbytes <= _LARGEST_COMPARED_ARRAY:
            self._tokens.append(array.tobytes())
        else:
            self._sees_all_data = False
            if self._thorough:
                self._tokens.append(zlib.crc32(array.tobytes()))

    def _visit_class(self, kind: type) -> None:
        if _package(kind) in _LIBRARIES:
            self._tokens.append(kind)
            stateless = issubclass(kind, (np.generic, BaseException)) and kind is not np.datetime64
            self.sees_all_code &= stateless or self._trusts_torch and kind.__name__ == "Tensor"
        else:
            members = {
                name: each
                for name, each in vars(kind).items()
                if name not in _BOOKKEEPING and type(each) is not types.MemberDescriptorType
            }
            if hasattr(kind, "_fields"):  # A named tuple's own methods are pure.
                members = {k: v for k, v in members.items() if _package(v) not in _LIBRARIES}
            self._attributes += [(kind, *each) for each in members.items()]
            self._follow(kind, [*kind.__bases__, *members.values()])

    def _visit_object(self, item: Any) -> None:
        kind = type(item)
        attributes = getattr(item, "__dict__", None) if kind.__dictoffset__ else None
        if _package(kind) == "opmux" and attributes and "__wrapped__" in attributes:
            own = [each for name, each in attributes.items() if not name.startswith("_")]
            self._follow(kind, [attributes["__wrapped__"], *own])
            return
        if issubclass(kind, types.ModuleType):
            self.sees_all_code = False
            if self._assigns:
                self._saved.append((vars(item), vars(item).copy()))
            return
        if hasattr(kind, "data_ptr"):  # A tensor of PyTorch's, which counts its updates.
            self._tokens += id(item), None if item.is_inference() else item._version
            self._sees_all_data = False
            return
        slots = _slots(kind)
        native = next(each for each in kind.__mro__ if _package(each) in _LIBRARIES)
        self.sees_all_code &= native in _TRANSPARENT
        self._follow(None, [kind, attributes, *(getattr(item, each, _MISSING) for each in slots)])
        if slots:
            self._save_attributes(item, slots)
        if issubclass(kind, dict):
            # Not through its own methods, which may load entries on demand.
            order = collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict
            self._saved.append((item, dict(order.items(item))))
            self._follow(None, itertools.chain.from_iterable(order.items(item)))
        elif issubclass(kind, (list, tuple, set, frozenset, collections.deque)):
            if issubclass(kind, (list, collections.deque)):
                self._saved.append((item, list(item)))
            self._follow(None, item)

    def _save_attributes(self, owner: Any, names: Iterable[str]) -> None:
        self._attributes += [(owner, name, getattr(owner, name, _MISSING)) for name in names]

    def remove_stand_ins(self) -> None:
        """Puts back what this walk found, wherever a stand-in has been stored since."""

        def spoilt(item: Any) -> bool:
            return Reach(item, stand_ins=self._stand_ins).holds_stand_in

        for container, old in reversed(self._saved):
            if not isinstance(container, dict):
                kept = set(map(id, old))
                if spoilt([each for each in container if id(each) not in kept]):
                    container.clear()
                    container.extend(old)
                continue
            for key, item in list(dict.items(container)):
                if item is not old.get(key, _MISSING) and spoilt(item):
                    del container[key]
                    container.update({key: old[key]} if key in old else {})
        for owner, name, old in self._attributes:
            now = _contents(owner) if name == "cell_contents" else getattr(owner, name, old)
            if now is not old and spoilt(now):
                setattr(owner, name, None if old is _MISSING else old)

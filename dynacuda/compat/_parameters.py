"""What each C parameter adds to the source of a function. Each role of `_exceptions.py` is a method here."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._signals import unless_interrupt
from ..sys._declared._declarations import Function, Parameter
from . import _kinds as kinds
from ._attributes import Attribute
from ._classes import BLANK
from ._exceptions import COUNT, RENAMED, SINGLE, roles
from ._kernel_arguments import DECLINED, kernel_arguments, packers
from ._memory import Block, Pointer, as_integer
from ._ordinal import Ordinal, source_of_output
from ._types import Types, bare

_INT_MAX = 2**31 - 1
_SMALL = 2**30 - 1  # CPython compares integers of one digit faster.
_KERNEL_ARGUMENTS = """\
if _type({name}) is tuple:
        try:
            {local}, {local}_kept = _packers[{name}[1]]({name})
        except _DECLINED:
            {local} = {general}
    elif _type({name}) is _int and 0 <= {name} <= 0xFFFFFFFFFFFFFFFF:
        {local} = _Pointer({name}) if {name} else None
    else:
        {local} = {general}"""


@dataclass
class Part:
    """Pieces of source: the C `argument`, made by `before`; a Python `parameter`; a returned `result`."""

    argument: str
    before: str = ""
    parameter: str = ""
    result: str = ""


class Parameters:
    """Writes the parts of one function. `scope` has the objects that their source names."""

    def __init__(self, function: Function, types: Types, sibling: Callable[[str], Any]) -> None:
        self._function, self._types, self._sibling = function, types, sibling
        self._by_name = {parameter.name: parameter for parameter in function.parameters}
        self._roles = roles(function.name)
        self.scope: dict[str, Any] = {"_type": type, "_int": int, "_byref": ctypes.byref}
        self.scope |= {
            "_Block": Block,
            "_Pointer": ctypes.c_void_p,
            "_packers": packers,
            "_DECLINED": DECLINED,
        }

    def part(self, parameter: Parameter) -> Part:
        role, _, detail = self._role(parameter).partition(":")
        name = RENAMED.get(parameter.name, parameter.name)
        part: Part = getattr(self, f"as_{role}")(parameter, name, f"_c_{name}", *filter(None, [detail]))
        return part

    def name_for(self, value: object) -> str:
        name = f"_{len(self.scope)}"
        self.scope[name] = value
        return name

    def _role(self, parameter: Parameter) -> str:
        kind = self._types.kind(parameter.type)
        if "*" not in parameter.type or "(" in parameter.type or isinstance(kind, kinds.Handled):
            return "input"
        if parameter.name in self._roles:
            return self._roles[parameter.name]
        if parameter._is_const or not isinstance(kind, kinds.Items | kinds.Text):
            return "input"
        return "filled" if isinstance(kind, kinds.Text) else "output"

    def _item(self, parameter: Parameter) -> kinds.Kind:
        text = bare(parameter.type)[:-1].strip()
        return kinds.Address() if text == "void" else self._types.kind(text)

    def _converter(self, name: str, convert: Callable[..., Any]) -> str:
        """The name of `convert`, whose errors now say which argument is wrong."""
        where = f"{self._function.name}, argument {name}"

        def named(*arguments: Any) -> Any:
            try:
                return convert(*arguments)
            except unless_interrupt(TypeError, ValueError, OverflowError, RuntimeError) as error:
                raise type(error)(f"{where}: {error}") from None

        return self.name_for(named)

    def _length(self, name: str) -> str:
        """Source for the value of a parameter that says how much to allocate."""
        name = RENAMED.get(name, name)
        return f"{self._converter(name, lambda value: as_integer(value, 0, _INT_MAX))}({name})"

    def _count_of(self, parameter: Parameter) -> str | None:
        """The parameter that counts a list: the next one with such a name, or else the one before."""
        names = list(self._by_name)
        at = names.index(parameter.name)
        nearest = [*names[at + 1 :], *reversed(names[:at])]
        nearest = [name for name in nearest if self._role(self._by_name[name]) != "output"]
        return next((name for name in nearest if re.fullmatch(COUNT, name)), None)

    # Inputs

    def as_input(self, parameter: Parameter, name: str, local: str, kind: kinds.Kind | None = None) -> Part:
        kind = kind or self._types.kind(parameter.type)
        is_list = isinstance(kind, kinds.Items) and not re.fullmatch(SINGLE, parameter.name)
        if isinstance(kind, kinds.Items) and is_list and (count := self._count_of(parameter)):
            convert = self._converter(name, _counted(kind, count))
            return Part(local, f"{local} = {convert}({name}, {count})", name)
        general = f"{self._converter(name, kind.argument)}({name})"
        # Converting costs more than the C call, so what ctypes can pass as it is goes straight through.
        if isinstance(kind, kinds.Handled | kinds.Enumerated):
            general = f"{name} if _type({name}) is {self.name_for(kind.cls)} else {general}"
        elif isinstance(kind, kinds.Items) and isinstance(kind.item, kinds.Record):
            general = (
                f"_Pointer({name}._address) if _type({name}) is {self.name_for(kind.item.cls)} else {general}"
            )
        elif isinstance(kind, kinds.Integer):
            is_wide = kind.size > 4
            quick = f"{self.name_for(kind.ctype)}({name})" if is_wide else name
            limit = kind.limits[1] if is_wide else min(kind.limits[1], _SMALL)
            general = f"{quick} if _type({name}) is _int and 0 <= {name} <= {limit} else {general}"
        return Part(local, f"{local} = {general}", name)

    def as_first_item(self, parameter: Parameter, name: str, local: str) -> Part:
        """One object may stand for an array that starts where it does, so it is not counted."""
        convert = self._converter(name, self._types.kind(parameter.type).argument)
        return Part(local, f"{local} = {convert}({name})", name)

    def as_kernel_arguments(self, parameter: Parameter, name: str, local: str) -> Part:
        general = f"{self._converter(name, kernel_arguments)}({name})"
        return Part(local, _KERNEL_ARGUMENTS.format(name=name, local=local, general=general), name)

    def as_option_values(self, parameter: Parameter, name: str, local: str) -> Part:
        return self.as_input(parameter, name, local, kinds.Items(kinds.OptionValue))

    def as_updated(self, parameter: Parameter, name: str, local: str) -> Part:
        """An object that C changes in place, and that is also returned."""
        part = self.as_input(parameter, name, local)
        part.result = name
        return part

    def as_filled(self, parameter: Parameter, name: str, local: str) -> Part:
        """The caller's buffer, which is checked against the size that C will use."""
        if self._function.name.startswith("nvrtc"):
            needed = f"{self.name_for(self._sibling)}('{self._function.name}Size')(prog)[1] or 0"
        else:
            size = next((other for other in ("size", "bufferSize") if other in self._by_name), None)
            needed = self._length(size) if size else "0"
        return Part(local, f"{local} = {self._converter(name, kinds.writable)}({name}, {needed})", name)

    # Outputs

    def as_output(self, parameter: Parameter, name: str, local: str, text: str = "") -> Part:
        kind = self._types.kind(text) if text else self._item(parameter)
        if isinstance(kind, kinds.Handled) and issubclass(kind.cls, Ordinal):
            return Part(f"{local}_pointer", source_of_output(local, kind.cls, self.name_for), result=local)
        if isinstance(kind, kinds.Handled):
            before = f"{local} = {self.name_for(BLANK)}({self.name_for(kind.cls)})"
            return Part(f"_byref({local})", before, result=local)
        if isinstance(kind, kinds.Record):
            return Part(f"_Pointer({local}._address)", f"{local} = {self.name_for(kind.cls)}()", result=local)
        if isinstance(kind, kinds.Array | kinds.Bytes | kinds.Text):
            result = f"{self.name_for(kind.load)}({local}.address, {local})"
            return Part(f"_Pointer({local}.address)", f"{local} = _Block({kind.size})", result=result)
        return Part(
            f"_byref({local})", f"{local} = {self.name_for(kind.ctype)}()", result=self._value(kind, local)
        )

    def _value(self, kind: kinds.Kind, local: str) -> str:
        is_enum = isinstance(kind, kinds.Enumerated)
        return f"{self.name_for(vars(kind)['members'])}[{local}.value]" if is_enum else f"{local}.value"

    def as_exchanged(self, parameter: Parameter, name: str, local: str) -> Part:
        """A number that goes in, and comes back changed."""
        kind = self._item(parameter)
        before = f"{local} = {self._converter(name, kind.argument)}({name})"
        return Part(f"_byref({local})", before, name, self._value(kind, local))

    def as_count(self, parameter: Parameter, name: str, local: str) -> Part:
        """How many items to list. With the default, the call only says how many there are."""
        part = self.as_exchanged(parameter, name, local)
        part.parameter += "=0"
        return part

    def as_list(self, parameter: Parameter, name: str, local: str, count: str = "") -> Part:
        return self._list(
            self._item(parameter), local, self._length(count or self._count_of(parameter) or "")
        )

    def as_architectures(self, parameter: Parameter, name: str, local: str) -> Part:
        length = f"{self.name_for(self._sibling)}('nvrtcGetNumSupportedArchs')()[1] or 0"
        return self._list(self._item(parameter), local, length)

    def _list(self, item: kinds.Kind, local: str, length: str) -> Part:
        return Part(
            f"_Pointer({local}.address if {local}_length else 0)",
            f"{local}_length = {length}; {local} = _Block({local}_length * {item.size})",
            result=f"{self.name_for(item.load_list)}({local}.address, {local}_length, {local})",
        )

    def as_borrowed_list(self, parameter: Parameter, name: str, local: str, count: str) -> Part:
        """A list in the library's own memory, which the next call may reuse."""
        item = self._types.kind(bare(parameter.type).rstrip("* "))

        def copied(address: int | None, length: int) -> list[Any]:
            block = Block(length * item.size)
            if address:
                ctypes.memmove(block.address, address, length * item.size)
            return item.load_list(block.address, length, block)

        result = f"{self.name_for(copied)}({local}.value, _c_{count}.value)"
        return Part(f"_byref({local})", f"{local} = _Pointer()", result=result)

    def as_padded_text(self, parameter: Parameter, name: str, local: str, length: str) -> Part:
        """All of the buffer is returned: the text, a null character, and spaces."""
        spaces = self.name_for(lambda size: ctypes.create_string_buffer(b" " * size, size))
        return Part(local, f"{local} = {spaces}({self._length(length)})", result=f"{local}.raw")

    # Attributes

    def _attribute_maker(self, selector: str) -> Callable[..., Attribute]:
        kind = self._types.kind(bare(self._by_name[selector].type).rstrip("* "))
        assert isinstance(kind, kinds.Enumerated)
        return lambda which, size=0: Attribute(self._types, kind, which, as_integer(size, 0, _INT_MAX))

    def as_attribute(self, parameter: Parameter, name: str, local: str, selector: str) -> Part:
        make = self._converter(selector, self._attribute_maker(selector))
        size = "dataSize" if "dataSize" in self._by_name else "0"
        return Part(f"{local}.pointer", f"{local} = {make}({selector}, {size})", result=f"{local}.get()")

    def as_new_attribute(self, parameter: Parameter, name: str, local: str, selector: str) -> Part:
        make = self._attribute_maker(selector)
        convert = self._converter(name, lambda which, value: make(which).set(value))
        return Part(f"{local}.pointer", f"{local} = {convert}({selector}, {name})", name)

    def as_attribute_size(self, parameter: Parameter, name: str, local: str) -> Part:
        return Part(f"_byref({self.name_for(ctypes.c_size_t)}(_c_value.size))")

    def as_attributes(self, parameter: Parameter, name: str, local: str, selector: str) -> Part:
        make = self._attribute_maker(selector)

        def make_all(which: Any, sizes: Any) -> list[Attribute]:
            sizes = [*(sizes or ()), *[0] * len(which or ())]
            return [make(each, size) for each, size in zip(which or (), sizes, strict=False)]

        sizes = "dataSizes" if "dataSizes" in self._by_name else "None"
        table = self.name_for(lambda made: kinds.Address().store_list([each.block.address for each in made]))
        before = f"{local} = {self._converter(selector, make_all)}({selector}, {sizes})"
        return Part(f"{table}({local})", before, result=f"[_each.get() for _each in {local}]")


def _counted(kind: kinds.Items, count_name: str) -> Callable[[Any, Any], Pointer]:
    """Converts a list, and refuses one that C would read past the end of."""
    is_struct = isinstance(kind.item, kinds.Record)
    is_optional = is_struct and "EdgeData" in kind.item.cls._tag

    def convert(value: Any, count: Any) -> Pointer:
        pointer = kind.argument(value)
        length = 0 if value is None and not is_struct else pointer.length
        if length is not None and length < as_integer(count, -_INT_MAX) and (length or not is_optional):
            raise RuntimeError(f"the list has {length} items, and {count_name} is {count}")
        return pointer

    return convert

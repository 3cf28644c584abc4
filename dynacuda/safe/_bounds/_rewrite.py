"""Putting a check in front of each access. In C, `*p = value` becomes:

    if (p lies in the argument that it came from || __dc_allows(table, p, ...)) *p = value;
    else if (++misses == 65536) exit();

A load that is not made gives 0. Device functions gain parameters for the table, the thread's count of misses,
the user's last call and their arguments' tags. Each added name begins with `__dc_`, `%dc_` or `$dc_`, so that
it is no user's.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Mapping

from . import _verdict
from ._accesses import NAMED_SPACES, Access, access_of, rounded_words
from ._files import File, file_at
from ._frame import Frame
from ._origins import PASSED, TABLE, Origins, passed_words, slot_offset
from ._syntax import Instruction, Routine, Symbol, Unit, address_in, elements, type_bytes
from ._table import FIRST_VARIABLE, HEADER, RANGE, SLOT, Checked, KernelTable, Site, tag_of

_MAX_MISSES = 65536
"""Ends a thread that waits in a loop for a value that it will never be allowed to read."""
_QUICK_ORIGINS = 4
_SPARE_RANGES = 32
_HEAP = "device malloc"
_ALLOCATORS = ("malloc", "__nv_aligned_device_malloc", "__nv_aligned_device_malloc_impl")
_CUDA_NAME = re.compile(r"_ZN(?:\d+_INTERNAL_\w*?)?(?:4cuda|18cooperative_groups|3cub|6thrust|2nv|3std|St)")
_REGISTERS = (
    ".reg .b64 %dc_table, %dc_count, %dc_at, %dc_size, %dc_end, %dc_bound; "
    ".reg .b32 %dc_word, %dc_misses, %dc_caller; "
    ".reg .pred %dc_ok; mov.b32 %dc_misses, 0; mov.b32 %dc_caller, 0; "
)


def rewrite(ptx: str, max_registers: Mapping[str, int] | None = None) -> Checked:
    """Raises `ValueError` for PTX that it cannot follow.

    `max_registers` limits kernels that state no limit, so that blocks which fitted still do.
    """
    return _Rewrite(Unit(ptx), max_registers or {}).run()


class _Rewrite:
    def __init__(self, unit: Unit, max_registers: Mapping[str, int]) -> None:
        self.unit, self.max_registers = unit, max_registers
        self.defined = {each.name: each for each in unit.routines if each.body is not None}
        for alias, name in re.findall(r"\.alias\s+([\w$]+)\s*,\s*([\w$]+)", unit.text):
            self.defined[alias] = self.defined[name]
        # CUDA's headers bring hundreds of constants that nothing uses, and each would lengthen the verdict.
        used = {name for routine in unit.routines for each in routine.instructions for name in each.symbols}
        used.update(*unit.target_lists.values())
        variables = [
            each
            for name, each in unit.variables.items()
            if each.space == "global" and each.nbytes and (name in used or not _CUDA_NAME.match(name))
        ]
        self.variables: dict[Symbol | None, int] = {
            each: origin for origin, each in enumerate(variables, FIRST_VARIABLE)
        }
        self.by_origin = dict(enumerate(variables, FIRST_VARIABLE))
        self.files = {number: file_at(path) for number, path in unit.files.items()}
        self.line_ends = [found.start() for found in re.finditer("\n", unit.text)]
        self.insertions: list[tuple[int, str]] = []
        self.sites: list[Site] = []
        self.unchecked: dict[Routine, set[str]] = {}
        self.callees: dict[Routine, set[Routine]] = {}
        self.sharing_count = {
            routine
            for routine in unit.routines
            if not routine.is_kernel or any(each.parts[0] == "call" for each in routine.instructions)
        }
        """These count misses in the kernel's stack frame. A register is cheaper, but no callee sees it."""
        self.has_parameter_window = unit.version >= (7, 7) and unit.target >= 70
        self.has_heap = any(each.name in _ALLOCATORS or each.has_own_globals for each in unit.routines)

    def run(self) -> Checked:
        unit, kernels = self.unit, {}
        self.insert(unit.header_end, f" {_verdict.SIGNATURE};")
        traced = {each: self._check_body(each) for each in unit.routines if each.body is not None}
        comparing = {each for each, origins in traced.items() if origins.compares_pointers()}
        for each in unit.routines:
            if each.is_kernel and each.name in self.defined:
                kernel = self.defined[each.name]
                reached, words = self._reached(kernel), traced[kernel].words
                unchecked = {name for routine in reached for name in self.unchecked[routine]}
                kernels[each.name] = table = KernelTable(
                    words, self._capacity(kernel, len(words)), bool(reached & comparing), sorted(unchecked)
                )
                self._extend_kernel(each, table)
            elif each.name in self.defined:
                self._extend_function(each, named=True)
        for routine, origins in traced.items():
            self._begin(routine, origins, kernels.get(routine.name))
        variables = [(each.name, each.nbytes) for each in self.by_origin.values()]
        spaces = ["shared", "local", "const", *["param"] * self.has_parameter_window]
        spaces += ["shared::cluster"] * (unit.target >= 90)
        verdict = _verdict.definition(
            variables,
            spaces,
            has_grid_barrier="%envreg" in unit.text,
            has_heap=self.has_heap,
            has_active_mask=unit.version >= (6, 2),
        )
        pieces: list[str] = []
        done = 0
        for at, text in sorted(self.insertions, key=lambda insertion: insertion[0]):
            pieces += unit.text[done:at], text
            done = at
        return Checked("".join([*pieces, unit.text[done:], "\n", verdict]), kernels, self.sites, variables)

    def insert(self, at: int, text: str) -> None:
        self.insertions.append((at, text))

    def _room(self, kernel: Routine) -> int:
        """The bytes that the kernel's parameters leave for slots and ranges."""
        used = 0
        for parameter in kernel.parameters:
            used += -used % parameter.alignment + parameter.nbytes
        limit = 32760 if self.unit.version >= (8, 1) and self.unit.target >= 70 else 4096
        if (room := limit - used - -used % 8 - HEADER.size) < 0:
            raise ValueError(f"the parameters of {kernel.name} leave no room for the checks")
        return room

    def _capacity(self, kernel: Routine, slots: int) -> int:
        spare = _SPARE_RANGES if self.has_parameter_window else 0
        return min(slots + spare, (self._room(kernel) - SLOT.size * slots) // RANGE.size)

    def _reached(self, kernel: Routine) -> set[Routine]:
        reached, pending = {kernel}, [kernel]
        while pending:
            new = self.callees[pending.pop()] - reached
            reached |= new
            pending += new
        return reached

    def _extend_kernel(self, kernel: Routine, table: KernelTable) -> None:
        added = f"{', ' * bool(kernel.parameters)}.param .align 8 .b8 {TABLE}[{table.nbytes}]"
        self.insert(kernel.list_span[1], added if kernel.has_list else f"({added})")
        limit = self.max_registers.get(kernel.name)
        if limit and kernel.body and not re.search(r"\.(?:maxnreg|maxntid|reqntid)", kernel.tuning):
            self.insert(kernel.body - 1, f" .maxnreg {limit} ")

    def _extend_function(self, function: Routine, *, named: bool) -> None:
        """The new parameters go first, because the last may be an array of any length."""
        added = [(64, TABLE), (64, "__dc_count"), (32, "__dc_call")]
        added += [(32, f"__dc_passed{n}") for n in range(len(passed_words(function)))]
        text = ", ".join(f".param .b{bits} {name if named else '_'}" for bits, name in added)
        text += ", " * bool(function.parameters)
        self.insert(function.list_span[0], text if function.has_list else f" ({text})")

    def _begin(self, routine: Routine, origins: Origins, table: KernelTable | None) -> None:
        assert routine.body is not None
        start = _REGISTERS + origins.write_updates(self.insert)
        if routine.is_kernel and routine in self.sharing_count:
            start += ".local .align 4 .b8 __dc_count[4]; cvta.local.u64 %dc_count, __dc_count; "
            start += "st.u32 [%dc_count], %dc_misses; "
        if table is None:
            start += "ld.param.b64 %dc_count, [__dc_count]; "
            start += f"ld.param.b64 %dc_table, [{TABLE}]; ld.param.b32 %dc_caller, [__dc_call];"
        elif self.has_parameter_window:
            start += f"mov.b64 %dc_table, {TABLE}; cvta.param.u64 %dc_table, %dc_table;"
        else:
            start += f".local .align 8 .b8 __dc_copy[{table.nbytes}]; cvta.local.u64 %dc_table, __dc_copy; "
            for at in range(0, table.nbytes, 8):
                start += f"ld.param.b64 %dc_at, [{TABLE}+{at}]; st.local.b64 [__dc_copy+{at}], %dc_at; "
        self.insertions.insert(0, (routine.body, start))

    def _check_body(self, routine: Routine) -> Origins:
        max_slots = self._room(routine) // SLOT.size if routine.is_kernel else 0
        origins, frame = Origins(routine, self.variables, max_slots), Frame(routine)
        self.unchecked[routine], self.callees[routine] = set(), set()
        for prototype in routine.prototypes:
            self._extend_function(prototype, named=False)
        stored: dict[tuple[Symbol | None, int], Symbol | None] = {}
        unrounded = self._keep_unrounded(routine)
        for each in routine.instructions:
            if each.parts[0] == "call":
                self._pass_on(routine, each, origins, stored)
            elif each.parts[0] == "st" and each.parts[1].startswith("param"):
                base, offset = address_in(each.operands[0]) or ("", 0)
                for lane, name in enumerate(elements(each.operands[1])):
                    at = offset + lane * type_bytes("." + each.parts[-1])
                    stored[each.symbols.get(base), at] = each.symbols.get(name)
            elif isinstance(
                access := access_of(each, frame.trusted if "local" in each.parts else frame.fixed), str
            ):
                self.unchecked[routine].add(access)
            elif access:
                byte = None
                if (access.nbytes, access.offset) == (4, 0) and each.parts[0] in ("ld", "atom", "red"):
                    byte = unrounded.get(access.base)
                checked = access._replace(nbytes=1, alignment=1) if byte else access
                self._check(each, checked, origins, byte, routine in self.sharing_count)
                if access.base in frame.indexed:
                    self.unchecked[routine].add(NAMED_SPACES["local"])
                is_traced = origins.of(access.base) and not origins.may_be_loaded(access.base)
                if self.has_heap and not is_traced and access.base not in frame.trusted:
                    self.unchecked[routine].add(_HEAP)
            elif each.parts[0] == "cvta" and each.parts[1].startswith("shared"):
                self.unchecked[routine].add("shared memory")
        return origins

    def _keep_unrounded(self, routine: Routine) -> dict[Symbol | None, str]:
        """Registers for the bytes that are meant. The rest of their words may lie outside the array."""
        assert routine.body is not None
        kept: dict[Symbol | None, str] = {}
        for number, (word, rounding) in enumerate(rounded_words(routine).items()):
            kept[word] = name = f"%dc_byte{number}"
            self.insert(routine.body, f" .reg .b64 {name}; ")
            self.insert(rounding.end, f" mov.b64 {name}, {rounding.operands[1]}; ")
        return kept

    def _pass_on(
        self,
        caller: Routine,
        call: Instruction,
        origins: Origins,
        stored: Mapping[tuple[Symbol | None, int], Symbol | None],
    ) -> None:
        """Give a call the table, and the tags of what was `stored` in its parameters."""
        target, *rest = call.operands[call.operands[0].startswith("(") :]
        arguments = elements(rest.pop(0)) if rest and rest[0].startswith("(") else None
        if rest:
            names = {**self.unit.target_lists, **caller.target_lists}.get(rest[0], [])
            known = [each for each in caller.prototypes if each.name == rest[0]]
            known += [self.defined[name] for name in names if name in self.defined]
            if not known:
                raise ValueError(f"{caller.name} calls through {rest[0]}, which it does not describe")
            callee = known[0]
            self.callees[caller].update(each for each in self.defined.values() if not each.is_kernel)
        elif target in self.defined:
            callee = self.defined[target]
            self.callees[caller].add(callee)
        else:
            if target in _ALLOCATORS:
                self.unchecked[caller].add(_HEAP)
            return
        file, line, is_users = self._line_of(call)
        self.sites += [Site(file, line, "call", 1, 1)] * is_users
        added = ["%dc_table", "%dc_count", str(len(self.sites)) if is_users else "%dc_caller"]
        for position, offset in passed_words(callee):
            given = call.symbols.get((arguments or [])[position])
            word = given if given and given.space == "reg" else stored.get((given, offset))
            added.append(origins.tag(word))
            if self.has_heap and origins.may_be_loaded(word):  # To the callee, any parameter looks traced.
                self.unchecked[caller].add(_HEAP)
        pattern = re.compile(rf"(?<![\w$%.]){re.escape(target)}(?![\w$])(\s*,\s*\()?")
        found = pattern.search(self.unit.text, call.start + len(call.guard) + len("call"))
        assert found is not None
        text = ", ".join(added)
        self.insert(found.end(), f", ({text})" if arguments is None else text + ", " * bool(arguments))

    def _check(
        self, instruction: Instruction, access: Access, origins: Origins, byte: str | None, shares_count: bool
    ) -> None:
        """`byte` holds the address to check, if that is not the access's own."""
        base, is_write = access.base, access.verb != "read"
        is_plain = not (access.extent or access.offset % access.alignment)
        if is_plain and base and base in self.variables and 0 <= access.offset <= base.nbytes - access.nbytes:
            return
        file, line, is_users = self._line_of(instruction)
        self.sites.append(Site(file, line, access.verb, access.alignment, access.nbytes))
        number, tag, guard = len(self.sites), origins.tag(base), instruction.guard
        make, skip = f"$dc_make{number}", f"$dc_skip{number}"
        opposite = guard.replace("!", "") if "!" in guard else guard.replace("@", "@!")
        code = [f"{opposite}bra {skip};"] if guard else []
        if base is None or base.space == "reg":
            code.append(f"mov.b64 %dc_at, {byte or (base.name if base else 0)};")
        else:
            code.append(f"cvta.global.u64 %dc_at, {base.name};")
        code.append(f"add.s64 %dc_at, %dc_at, {access.offset};")
        code.append(access.extent or f"mov.b64 %dc_size, {access.nbytes};")
        code.append("add.s64 %dc_end, %dc_at, %dc_size;")
        likely = origins.of(base)
        for origin in likely[:_QUICK_ORIGINS]:
            if origin != PASSED:
                code.append(self._compare(origin, access, is_write))
                if len(likely) > 1:
                    code.append(f"setp.eq.and.u32 %dc_ok, {tag}, {tag_of(origin)}, %dc_ok;")
                code.append(f"@%dc_ok bra {make};")
        how = access.alignment - 1 | _verdict.WRITES * is_write | _verdict.GENERIC * access.is_generic
        how |= _verdict.TILE * access.is_tile
        code += ["ld.u32 %dc_misses, [%dc_count];"] * shares_count
        code.append(
            f"call (%dc_word), __dc_allows, (%dc_table, %dc_at, %dc_size, {tag}, {how}, {number}, "
            f"%dc_misses, {0 if is_users else '%dc_caller'}); "
            f"setp.ne.u32 %dc_ok, %dc_word, 0; @%dc_ok bra {make}; add.u32 %dc_misses, %dc_misses, 1;"
        )
        code += ["st.u32 [%dc_count], %dc_misses;"] * shares_count
        code.append(f"setp.eq.u32 %dc_ok, %dc_misses, {_MAX_MISSES}; @%dc_ok exit;")
        for result in filter(None, map(instruction.symbols.get, access.results)):
            if result.nbytes == 16:
                code.append(f"mov.b64 %dc_at, 0; mov.b128 {result.name}, {{%dc_at, %dc_at}};")
            elif result.nbytes > 1:
                code.append(f"mov.b{8 * result.nbytes} {result.name}, 0;")
        self.insert(instruction.start, " ".join([*code, f"bra {skip}; {make}: "]))
        self.insert(instruction.end, f" {skip}: ")

    def _compare(self, origin: int, access: Access, is_write: bool) -> str:
        """Sets `%dc_ok`. The first comparison is signed, which refuses an address whose end wraps around."""
        if variable := self.by_origin.get(origin):
            low = f"cvta.global.u64 %dc_bound, {variable.name};"
            high = f"add.u64 %dc_bound, %dc_bound, {variable.nbytes};"
        else:
            low = f"ld.param.b64 %dc_bound, [{TABLE}+{slot_offset(origin)}];"
            high = f"ld.param.b64 %dc_bound, [{TABLE}+{slot_offset(origin) + (16 if is_write else 8)}];"
        bits = "cvt.u32.u64 %dc_word, %dc_at;"
        if access.is_tile:
            bits = "or.b64 %dc_bound, %dc_at, %dc_size; cvt.u32.u64 %dc_word, %dc_bound;"
        return (
            f"{low} setp.ge.s64 %dc_ok, %dc_at, %dc_bound; {high} "
            f"setp.le.and.u64 %dc_ok, %dc_end, %dc_bound, %dc_ok; {bits} "
            f"and.b32 %dc_word, %dc_word, {access.alignment - 1}; "
            "setp.eq.and.u32 %dc_ok, %dc_word, 0, %dc_ok;"
        )

    def _line_of(self, instruction: Instruction) -> tuple[str | None, int, bool]:
        """The innermost line that is the user's own: that of the `atomicAdd`, not one in CUDA's header."""
        lines = [(self.files.get(file, File("", True)), line) for file, line, _ in instruction.places]
        if not lines:
            return None, bisect.bisect(self.line_ends, instruction.start) + 1, False
        file, line = next((each for each in lines if each[0].is_users), lines[-1])
        return file.name, line, file.is_users

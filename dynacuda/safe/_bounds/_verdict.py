"""The device function that judges each access which the quick comparison at its site did not pass.

In C, with the layouts of `_table`:

    bool __dc_allows(Table *table, u64 address, u64 size, u32 tag, u32 how, u32 site, u32 misses, u32 call) {
        if (size == 0) return true;
        if (tag is a slot's or a variable's) inside = that one holds the bytes, and allows the use;
        else if (address is not global) return true;
        else inside = some range or variable does, or the grid's own barrier is there;
        if (inside && address is aligned) return true;
        if (!misses && this is the lowest thread so far) fill in the report, under its lock;
        if (!misses) wait a little for a report to be there, since a fault may follow;
        return false;
    }
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from ._table import FIRST_VARIABLE, HEADER, RANGE, SLOT, tag_of

WRITES, GENERIC, TILE = 1 << 8, 1 << 9, 1 << 10
"""The flags in `how`. Its low byte holds the address bits that must be zero, in a tile's size too."""

SIGNATURE = (
    ".func (.param .b32 __dc_answer) __dc_allows(.param .b64 __dc_0, .param .b64 __dc_1, .param .b64 __dc_2, "
    ".param .b32 __dc_3, .param .b32 __dc_4, .param .b32 __dc_5, .param .b32 __dc_6, .param .b32 __dc_7)"
)

# The text below has short names, which `definition` makes private. `#0` stands for the first variable.
_SHORT_NAME = re.compile(r"%(?!envreg|lanemask|n?tid|n?ctaid)(\w+)|\b([A-Z][A-Z_]+)\b|#(\d+)")
_BEGIN = f"""
{{
    .reg .b64 %table, %at, %size, %end, %low, %high, %entry, %use, %rank, %report, %wide;
    .reg .b32 %tag, %how, %origin, %slots, %first, %count, %half, %word, %answer, %lanes, %t<3>, %b<3>;
    .reg .pred %p, %inside, %busy;
    ld.param.b64 %table, [__dc_0]; ld.param.b64 %at, [__dc_1]; ld.param.b64 %size, [__dc_2];
    ld.param.b32 %tag, [__dc_3]; ld.param.b32 %how, [__dc_4];
    mov.b32 %answer, 1;
    setp.eq.u64 %p, %size, 0; @%p bra DONE;
    add.u64 %end, %at, %size; max.u64 %end, %end, %at;
    and.b32 %word, %how, {WRITES}; setp.ne.u32 %p, %word, 0; selp.b64 %use, 16, 8, %p;
    and.b32 %origin, %tag, 255; ld.u32 %slots, [%table+20];
    sub.u32 %word, %origin, 1; setp.ge.u32 %p, %word, %slots; @%p bra NO_SLOT;
    mad.wide.u32 %entry, %word, {SLOT.size}, %table;
    ld.u32 %word, [%entry+{HEADER.size + 24}]; setp.ne.u32 %p, %word, %tag; @%p bra NO_SLOT;
    ld.u64 %low, [%entry+{HEADER.size}]; add.u64 %entry, %entry, %use; ld.u64 %high, [%entry+{HEADER.size}];
    bra COMPARE;
NO_SLOT:
"""
_SEARCH = f"""
    ld.u64 %entry, [%table+8]; ld.u32 %count, [%table+16];
    mad.wide.u32 %wide, %slots, {SLOT.size}, %table; add.u64 %wide, %wide, {HEADER.size};
    setp.eq.u64 %p, %entry, 0; selp.b64 %entry, %wide, %entry, %p;
    mov.b32 %first, 0;
SEARCH:
    setp.ge.u32 %p, %first, %count; @%p bra FOUND;
    add.u32 %half, %first, %count; shr.u32 %half, %half, 1;
    mad.wide.u32 %wide, %half, {RANGE.size}, %entry; ld.u64 %low, [%wide];
    setp.le.u64 %p, %low, %at; @%p add.u32 %first, %half, 1; @!%p mov.b32 %count, %half;
    bra SEARCH;
FOUND:
    setp.eq.u32 %p, %first, 0; @%p bra NO_RANGE;
    sub.u32 %first, %first, 1; mad.wide.u32 %wide, %first, {RANGE.size}, %entry;
    add.u64 %wide, %wide, %use; ld.u64 %high, [%wide];
    setp.le.u64 %p, %end, %high; @%p bra ALIGNMENT;
NO_RANGE:
"""
_HOLDS = "setp.ge.u64 %inside, %at, %low; setp.le.and.u64 %inside, %end, %high, %inside;"
# Cooperative groups find the grid's barrier through these registers.
_GRID_BARRIER = f"""
    mov.b32 %t0, %envreg2; mov.b32 %t1, %envreg1; mov.b64 %low, {{%t0, %t1}}; add.u64 %high, %low, 64;
    {_HOLDS} setp.ne.and.u64 %inside, %low, 0, %inside; @%inside bra ALIGNMENT;
"""
_DECISION = f"""
    bra MISS;
COMPARE:
    {_HOLDS} @!%inside bra MISS;
ALIGNMENT:
    and.b32 %word, %how, {TILE}; setp.ne.u32 %p, %word, 0;
    selp.b64 %wide, %size, 0, %p; or.b64 %wide, %wide, %at;
    cvt.u32.u64 %word, %wide; and.b32 %word, %word, %how; and.b32 %word, %word, 255;
    setp.eq.u32 %p, %word, 0; @%p bra DONE;
MISS:
    mov.b32 %answer, 0;
    ld.param.b32 %word, [__dc_6]; setp.ne.u32 %p, %word, 0; @%p bra DONE;
"""
# The report is in host memory, where a million atomics would take seconds.
_LOWEST_LANE = """
    activemask.b32 %lanes; mov.b32 %half, %lanemask_lt; and.b32 %word, %lanes, %half;
    setp.ne.u32 %p, %word, 0; @%p bra TOLD;
"""
# The lock is taken and given back in one turn of the loop, so threads of a warp cannot starve each other.
# A thread that went on at once could fault, and so end the one that is still writing the report.
# The rank only grows, so a stale copy from the cache can rule a thread out. The last fence renews that copy.
_REPORT = """
    mov.b32 %t0, %tid.x; mov.b32 %t1, %tid.y; mov.b32 %t2, %tid.z;
    mov.b32 %b0, %ctaid.x; mov.b32 %b1, %ctaid.y; mov.b32 %b2, %ctaid.z;
    mov.b32 %word, %nctaid.y; mad.lo.u32 %half, %b2, %word, %b1;
    mov.b32 %word, %nctaid.x; cvt.u64.u32 %rank, %b0; mad.wide.u32 %rank, %half, %word, %rank;
    mov.b32 %word, %ntid.y; mad.lo.u32 %half, %t2, %word, %t1;
    mov.b32 %word, %ntid.x; mad.lo.u32 %half, %half, %word, %t0;
    cvt.u64.u32 %wide, %half; mad.lo.u64 %rank, %rank, 1024, %wide; not.b64 %rank, %rank;
    ld.u64 %report, [%table]; mov.b32 %count, 256;
    ld.global.ca.v2.u64 {%wide, %entry}, [%report]; shr.u64 %entry, %entry, 32;
    setp.le.u64 %p, %rank, %wide; setp.ne.and.u64 %p, %entry, 0, %p; @%p bra TOLD;
    ld.volatile.global.u64 %wide, [%report]; setp.le.u64 %p, %rank, %wide; @%p bra WAIT;
    atom.global.max.u64 %wide, [%report], %rank; setp.le.u64 %p, %rank, %wide; @%p bra WAIT;
LOCK:
    atom.global.cas.b32 %word, [%report+8], 0, 1; setp.ne.u32 %busy, %word, 0; @%busy bra RETRY;
    membar.sys;
    ld.volatile.global.u64 %wide, [%report]; setp.ne.u64 %p, %rank, %wide; @%p bra UNLOCK;
    st.volatile.global.v2.u64 [%report+16], {%at, %size}; st.volatile.global.u64 [%report+32], %low;
    st.volatile.global.v2.u32 [%report+40], {%origin, %t0};
    st.volatile.global.v4.u32 [%report+48], {%t1, %t2, %b0, %b1};
    ld.param.b32 %word, [__dc_7]; st.volatile.global.v2.u32 [%report+64], {%b2, %word};
    membar.sys;
    ld.param.b32 %word, [__dc_5]; st.volatile.global.u32 [%report+12], %word;
UNLOCK:
    membar.sys;
    atom.global.exch.b32 %word, [%report+8], 0;
RETRY:
    ld.volatile.global.u64 %wide, [%report]; setp.eq.u64 %inside, %rank, %wide;
    and.pred %inside, %inside, %busy; @%inside bra LOCK;
WAIT:
    ld.volatile.global.u32 %word, [%report+12]; sub.u32 %count, %count, 1;
    setp.eq.u32 %p, %word, 0; setp.ne.and.u32 %p, %count, 0, %p; @%p bra WAIT;
    membar.gl;
TOLD:
"""
_END = """
DONE:
    st.param.b32 [__dc_answer], %answer;
    ret;
}
"""


def definition(
    variables: Sequence[tuple[str, int]],
    spaces: Sequence[str],
    *,
    has_grid_barrier: bool,
    has_heap: bool,
    has_active_mask: bool,
) -> str:
    """`spaces` are those, besides shared and local memory, that a generic address can be tested for."""
    # With a branch for each variable, assembling takes minutes when there are hundreds.
    lines = [SIGNATURE, _BEGIN, "mov.b32 %origin, 0; mov.b64 %low, 0; mov.b64 %high, 0; mov.b32 %half, 0;"]
    for origin, (_, nbytes) in enumerate(variables, FIRST_VARIABLE):
        lines.append(
            f"cvta.global.u64 %wide, #{origin - FIRST_VARIABLE}; add.u64 %entry, %wide, {nbytes}; "
            f"setp.eq.u32 %p, %tag, {tag_of(origin)}; selp.b32 %origin, {origin}, %origin, %p; "
            "selp.b64 %low, %wide, %low, %p; selp.b64 %high, %entry, %high, %p; "
            "setp.ge.u64 %p, %at, %wide; setp.le.and.u64 %p, %end, %entry, %p; selp.b32 %half, 1, %half, %p;"
        )
    lines.append("setp.ne.u32 %p, %origin, 0; @%p bra COMPARE; setp.ne.u32 %p, %half, 0; @%p bra ALIGNMENT;")
    lines.append(f"and.b32 %word, %how, {GENERIC}; setp.ne.u32 %inside, %word, 0;")
    for space in spaces:
        # Only these lie outside the global window, where a global instruction could not reach them.
        only_generic = "" if space in ("const", "param") else "and.pred %p, %p, %inside;"
        lines.append(f"isspacep.{space} %p, %at; {only_generic} @%p bra DONE;")
    lines.append(_SEARCH)
    if has_grid_barrier:
        lines.append(_GRID_BARRIER)
    if has_heap:  # The heap may be anywhere but near null.
        lines.append("setp.ge.s64 %p, %at, 1048576; @%p bra ALIGNMENT;")
    lines += (
        _DECISION,
        _LOWEST_LANE * has_active_mask,
        _REPORT,
        "bar.warp.sync %lanes;" * has_active_mask,
        _END,
    )

    def in_full(found: re.Match[str]) -> str:
        register, label, number = found.groups()
        return f"%dc_{register}" if register else f"$dc_{label}" if label else variables[int(number)][0]

    return _SHORT_NAME.sub(in_full, "\n".join(lines))

"""Sharing a short kernel among threads in machine code.

Waking a thread and passing the GIL back and forth can take as long as such a kernel. So a helper that has done its
share watches a mailbox for a moment, and a kernel that follows at once reaches it with one store.
"""

import ctypes
import os
import threading
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from optimizer._codegen.modules import Module, compiled_module, compiler_is_loaded, stored_module
from optimizer._interrupts import holding
from optimizer._machine import ALLOWANCE
from optimizer._runtime.background import is_ordered, order
from optimizer._runtime.threads import submit

# A helper gives its core away this many times, for about 0.2 ms in all, before it goes back to the pool.
_PATIENCE = 400
# A mailbox holds the seat on offer and the turns left. It is padded, so that no two share a cache line.
_TURNS_LEFT, _MAILBOX_WORDS = 1, 16

# A job is the words: the kernel, the number of parts, the next part, the helpers that have finished, and for each part
# the first words of its frame. A seat is one thread's place at a job: the job, the helper's mailbox, and a frame.
_ASSEMBLY = """
define internal void @drain(ptr %seat) noinline {
  %job = load ptr, ptr %seat
  %frame = getelementptr i64, ptr %seat, i64 2
  %kernel = load ptr, ptr %job
  %parts.at = getelementptr i64, ptr %job, i64 1
  %parts = load i64, ptr %parts.at
  %next = getelementptr i64, ptr %job, i64 2
  br label %take
take:
  %part = atomicrmw add ptr %next, i64 1 monotonic
  %any = icmp slt i64 %part, %parts
  br i1 %any, label %run, label %done
run:
  %words.at = getelementptr [5 x i64], ptr %job, i64 %part, i64 4
  %words = load [5 x i64], ptr %words.at
  store [5 x i64] %words, ptr %frame
  call i64 %kernel(ptr %frame)
  br label %take
done:
  ret void
}

define internal void @serve(ptr %mailbox, ptr %yield) {
  %turns = getelementptr i64, ptr %mailbox, i64 1
  br label %look
look:
  %seat = atomicrmw xchg ptr %mailbox, ptr null acquire
  %empty = icmp eq ptr %seat, null
  br i1 %empty, label %idle, label %work
work:
  call void @drain(ptr %seat)
  %job = load ptr, ptr %seat
  %finished = getelementptr i64, ptr %job, i64 3
  atomicrmw add ptr %finished, i64 1 release
  br label %look
idle:
  call i32 %yield()
  %left = atomicrmw sub ptr %turns, i64 1 monotonic
  %patient = icmp sgt i64 %left, 0
  br i1 %patient, label %look, label %done
done:
  ret void
}

; `seats` ends with the caller's own, which has no mailbox. A seat that no helper has taken in time is taken back.
define internal void @lead(ptr %seats, ptr %yield) {
start:
  br label %offer
offer:
  %at = phi ptr [%seats, %start], [%after, %post]
  %seat = load ptr, ptr %at
  %mailbox.at = getelementptr i64, ptr %seat, i64 1
  %mailbox = load ptr, ptr %mailbox.at
  %own = icmp eq ptr %mailbox, null
  br i1 %own, label %work, label %post
post:
  store atomic ptr %seat, ptr %mailbox release, align 8
  %after = getelementptr i64, ptr %at, i64 1
  br label %offer
work:
  call void @drain(ptr %seat)
  %job = load ptr, ptr %seat
  %finished.at = getelementptr i64, ptr %job, i64 3
  br label %recall
recall:
  %each = phi ptr [%seats, %work], [%following, %check]
  %helpers = phi i64 [0, %work], [%more, %check]
  %all = icmp eq ptr %each, %at
  br i1 %all, label %wait, label %check
check:
  %offered = load ptr, ptr %each
  %box.at = getelementptr i64, ptr %offered, i64 1
  %box = load ptr, ptr %box.at
  %unread = atomicrmw xchg ptr %box, ptr null monotonic
  %taken = icmp eq ptr %unread, null
  %one = zext i1 %taken to i64
  %more = add i64 %helpers, %one
  %following = getelementptr i64, ptr %each, i64 1
  br label %recall
wait:
  %finished = load atomic i64, ptr %finished.at acquire, align 8
  %over = icmp eq i64 %finished, %helpers
  br i1 %over, label %done, label %pause
pause:
  call i32 %yield()
  br label %wait
done:
  ret void
}

define void @entry(i64 %role, ptr %argument, ptr %yield) {
  %leads = icmp ne i64 %role, 0
  %routine = select i1 %leads, ptr @lead, ptr @serve
  call void %routine(ptr %argument, ptr %yield)
  ret void
}
"""
_SERVE, _LEAD = 0, 1
PART_WORDS = 5


class _Routines(NamedTuple):
    run: Callable[[int, int, Any], None]
    sched_yield: Any
    owner: Any  # keeps the machine code alive


def _routines() -> _Routines | None:
    """From the disk. Otherwise they are ordered, unless a memory limit may have no room for the compiler."""
    if is_ordered(_ASSEMBLY):
        return None
    if module := stored_module(_ASSEMBLY):
        _adopt(module)
    elif ALLOWANCE.get() is None or compiler_is_loaded():
        order_team()
    return _team.routines


def order_team() -> None:
    """With a kernel's order, so that a process which finds the kernel on disk need not load the compiler for this."""
    if _team.routines is None:
        order(_ASSEMBLY, lambda: _adopt(compiled_module(_ASSEMBLY, lambda: (_ASSEMBLY, "light", None))))


def _adopt(module: Module) -> None:
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
    sched_yield = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p)
    _team.routines = _Routines(signature(module.code.address), sched_yield, module)


class _Helper:
    def __init__(self) -> None:
        self._mailbox = array("q", [0] * _MAILBOX_WORDS)
        self.address = self._mailbox.buffer_info()[0]
        self._watching = False

    def rouse(self, routines: _Routines) -> None:
        self._mailbox[_TURNS_LEFT] = _PATIENCE
        if not self._watching:
            self._watching = True
            try:
                submit(lambda: self._watch(routines))
            except BaseException:
                # It may have been submitted all the same. Two watchers do no harm, since only one can take a seat.
                self._watching = False
                raise

    def _watch(self, routines: _Routines) -> None:
        while self._mailbox[_TURNS_LEFT] > 0:
            routines.run(_SERVE, self.address, routines.sched_yield)
        self._watching = False


class _Team:
    routines: _Routines | None = None

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.helpers: list[_Helper] = []


_team = _Team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.reset)


def run_parts(kernel: int, parts: Sequence[int], frames: Sequence[list[int]]) -> bool:
    """Call the kernel at that address for each part, on as many threads as there are frames.

    A part is `PART_WORDS` words, which go before those of a frame. False, with nothing done, if the team is busy
    or not compiled yet.
    The seats are offered and waited for in one call of machine code, so no interrupt can leave a helper writing.
    """
    if not hasattr(os, "sched_yield") or (routines := _team.routines or _routines()) is None:
        return False
    with holding(_team.lock, blocking=False) as free:
        if not free:
            return False
        helpers = _team.helpers
        while len(helpers) < len(frames) - 1:
            helpers.append(_Helper())
        job = array("q", [kernel, len(parts) // PART_WORDS, 0, 0, *parts])
        mailboxes = [helper.address for helper in helpers[: len(frames) - 1]]
        seats = [
            array("q", [job.buffer_info()[0], mailbox, *parts[:PART_WORDS], *frame])
            for mailbox, frame in zip([*mailboxes, 0], frames, strict=True)
        ]
        addresses = array("q", [seat.buffer_info()[0] for seat in seats])
        for helper in helpers[: len(frames) - 1]:
            helper.rouse(routines)
        routines.run(_LEAD, addresses.buffer_info()[0], routines.sched_yield)
    return True

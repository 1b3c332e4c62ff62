"""Tells native code how to repeat a run that Python has made."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from weakref import WeakSet

from jitort.capi.layout import Plan, Session
from jitort.capi.memory import Texts
from jitort.ir.compiled.structs import Words
from jitort.runtime.execution.dispatch import Program
from jitort.runtime.session.request import Request
from jitort.runtime.system.locks import Lock
from jitort.runtime.system.threads import on_fork

_MOST_PLANS = 256  # Native code looks through them in turn.

_all_plans: WeakSet[Plans] = WeakSet()


class Plans:
    def __init__(self, session: Session, program: Program, texts: Texts) -> None:
        self._session, self._program, self._texts, self._lock = session, program, texts, Lock()
        self._plans: dict[Hashable, tuple[Plan, Request]] = {}
        self._retired = program.retired  # It keeps alive what native runs may read.
        _all_plans.add(self)

    def add(self, request: Request, inputs: Sequence[str], outputs: Sequence[str], twins: Sequence[int]) -> bool:
        """Whether the next such run can stay in native code."""
        key = request.entry, tuple(inputs), tuple(outputs), tuple(twins)
        if key in self._plans or len(self._plans) >= _MOST_PLANS:
            return key in self._plans and bool(self._plans[key][0].is_usable)
        plan = Plan.new(
            is_usable=_may_start_again(request),
            input_names=self._texts.array(inputs),
            input_count=len(inputs),
            output_names=self._texts.array(outputs),
            output_count=len(outputs),
            twins=Words.new(list(twins)),
            sources=Words.new([inputs.index(name) for name in request.entry.arguments]),
            request=request.invocation.native,
        )
        with self._lock:
            if self._plans.setdefault(key, (plan, request))[0] is plan:
                plan.next = self._session.plans
                self._program.driver.publish(self._session.address_of("plans"), plan.address)
        return bool(plan.is_usable)

    def update(self) -> None:
        """After a run in Python, which may have loaded stages."""
        if (retired := self._program.retired) is self._retired:
            return
        for plan, request in list(self._plans.values()):
            if not _may_start_again(request):
                plan.is_usable = False
        if not self._session.running:
            self._retired = retired

    def forget(self) -> None:
        """No native run may be under way."""
        self._session.plans, self._session.running = Plan(0), 0
        self._plans.clear()


def _may_start_again(request: Request) -> bool:
    """Python takes a run over from its start, so it must not be needed once inputs have been written over."""
    stages = [loaded.stage for loaded in request.invocation.dispatcher.stages]
    return not request.entry.aliases or not any(stage.entries or stage.host_steps for stage in stages)


def _after_fork() -> None:
    """The child's first runs then go through Python, which starts the pools' threads again."""
    for plans in list(_all_plans):
        plans.forget()


on_fork(in_child=_after_fork)

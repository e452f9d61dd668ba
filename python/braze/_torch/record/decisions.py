"""The questions that a run asks about sizes and values, and the answers that it gets."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from braze import _compiler
from braze._compiler import Size
from braze._torch.dynamic_sizes import DynamicSizes
from braze._torch.locations import Site
from braze._torch.record.arithmetic import Number, Origin, negate
from braze._torch.record.terms import Refusal, Term

_MOST_GUESSES = 256


@dataclass(frozen=True)
class Plan:
    """Steers a run down one path."""

    sizes: Mapping[str, int] | None
    """A value for each symbol of the inputs. None where nothing may be assumed of them."""
    facts: tuple[Size, ...] = ()
    """The conditions that hold in any call."""
    answers: tuple[Any, ...] = ()
    """The answers to give to the run's first questions about data."""
    is_example: bool = False
    """Whether the inputs have the example's values, which then answer those questions."""
    habits: dict[Site, Any] = field(default_factory=dict)
    """The example's last answer at each site, for questions that nothing else answers."""

    @classmethod
    def for_example(cls, sizes: DynamicSizes, least: int = 0) -> Plan:
        """No call has a dynamic size below `least`."""
        values = sizes.get_values()
        facts = [Size.symbol(symbol) - least for symbol in values if least]
        for symbol, low, high, _ in sizes.list_ranges():
            facts += [Size.symbol(symbol) - low] if low else []
            facts += [] if high is None else [-Size.symbol(symbol) + high]
        return cls(values, tuple(facts), is_example=True)


@dataclass(frozen=True, eq=False)
class Decision:
    """A question and its answer. The run is valid only where `condition` equals `outcome`."""

    position: int
    """The number of steps before it."""
    condition: Term
    outcome: bool
    value_number: Hashable
    site: Site
    size: Size | None
    """What holds on this side, if it is a condition on the inputs' sizes."""
    fixed_at: Any
    """The value, if the model has needed a plain number. No other side is then recorded."""
    fact_count: int
    answer_count: int
    is_in_script: bool
    """Whether TorchScript's interpreter has asked. It needs a plain value for each size."""


class Path:
    """The decisions of one run."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.sizes = dict(plan.sizes or {})
        self.decisions: list[Decision] = []
        self.facts = list(plan.facts)
        """The conditions that hold from here on."""
        self.answers: list[Any] = []
        self.known: dict[Hashable, Any] = {}
        """The values that decisions and checks have settled, by value number."""

    def is_on_inputs(self, size: Size | None) -> bool:
        return size is not None and size.symbols <= self.sizes.keys()

    def find_known(self, number: Number) -> Any:
        """The number's value, if that follows from earlier decisions and checks. Else None."""
        if number.value_number in self.known:
            return self.known[number.value_number]
        if number.kind is bool and number.size is not None:
            for truth in (True, False):
                holds = number.size if truth else negate(number.size)
                is_possible = number.origin is not Origin.HOST or number.hint in (None, truth)
                if is_possible and _compiler.is_implied(holds, self.facts):
                    return truth
        return None

    def answer(self, number: Number, site: Site) -> Any:
        """Chooses the value that `number` has in this run. Raises Refusal if there is none."""
        if self.plan.sizes is None:
            raise Refusal("it branches on a value or size that is known only at run time")
        if self.is_on_inputs(number.size):
            return number.hint
        answer = number.hint
        if len(self.answers) < len(self.plan.answers):
            answer = self.plan.answers[len(self.answers)]
        elif answer is None:
            answer = self.plan.habits.get(site, False if number.kind is bool else None)
        if not self.plan.is_example and len(self.answers) > len(self.plan.answers) + _MOST_GUESSES:
            raise Refusal("it loops on a value that is known only at run time")
        if type(answer) is not number.kind:
            raise Refusal("it needs a plain number that is known only at run time")
        if self.plan.is_example:
            self.plan.habits[site] = answer
        self.answers.append(answer)
        return answer

    def learn(self, number: Number, value: Any) -> None:
        self.known[number.value_number] = value
        if number.kind is bool and number.size is not None:
            self.facts.append(number.size if value else negate(number.size))

    def list_input_facts(self, count: int | None = None) -> list[Size]:
        """Those of the first `count` facts that concern only the inputs' sizes."""
        return list(filter(self.is_on_inputs, self.facts[:count]))

    def plan_replay(self) -> Plan:
        """A plan that follows this path again, without the example's values."""
        return replace(self.plan, answers=tuple(self.answers), is_example=False)

    def plan_other_side(self, decision: Decision) -> Plan | None:
        """A plan that takes the other side of `decision`. None if no sizes are found for it."""
        sizes: Mapping[str, int] | None = self.sizes
        answers = self.answers[: decision.answer_count]
        if decision.size is None:
            answers.append(not decision.outcome)
        else:
            conditions = [*self.list_input_facts(decision.fact_count), negate(decision.size)]
            sizes = _compiler.find_solution(conditions, self.sizes)
        if sizes is None:
            return None
        return Plan(sizes, self.plan.facts, tuple(answers), habits=self.plan.habits)

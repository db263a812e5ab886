"""Enough of CEL for `maxPodsExpression`: integers, variables, + - * / %, comparisons and ?:."""

import operator
import re


def _divide(left, right):
    """Towards zero, unlike Python's."""
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
#: From the loosest to the tightest.
LEVELS = (
    COMPARISONS,
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda left, right: left - right * _divide(left, right)},
)


class _Parser:
    """Each rule gives a type and a function: both arms of ?: are checked, but only one is run."""

    def __init__(self, text, variables):
        self._tokens, self._variables = re.findall(r"\w+|[<>=!]=|\S", text), variables

    def _take(self, *wanted):
        return self._tokens.pop(0) if self._tokens and self._tokens[0] in wanted else None

    def _require(self, holds, what):
        if not holds:
            raise ValueError(f"expected {what} before '{' '.join(self._tokens)}'")

    def whole(self):
        kind, value = self._choice()
        self._require(not self._tokens and kind is int, "the end of an integer expression")
        return value

    def _choice(self):
        kind, value = self._binary(0)
        if not self._take("?"):
            return kind, value
        first, then = self._binary(0)
        self._require(self._take(":"), "':'")
        second, otherwise = self._choice()
        self._require(kind is bool and first is second, "a condition and two arms of one type")
        return first, lambda: then() if value() else otherwise()

    def _binary(self, level):
        if level == len(LEVELS):
            return self._operand()
        kind, value = self._binary(level + 1)
        while symbol := self._take(*LEVELS[level]):
            other, right = self._binary(level + 1)
            self._require(kind is int and other is int, f"integers around '{symbol}'")
            kind = bool if symbol in COMPARISONS else int
            value = self._apply(LEVELS[level][symbol], value, right)
        return kind, value

    @staticmethod
    def _apply(function, left, right):
        return lambda: function(left(), right())

    def _operand(self):
        if self._take("("):
            inner = self._choice()
            self._require(self._take(")"), "')'")
            return inner
        if self._take("-"):
            kind, value = self._operand()
            self._require(kind is int, "an integer after '-'")
            return int, lambda: -value()
        word = self._tokens[0] if self._tokens else ""
        self._require(word.isdecimal() or word in self._variables, "an integer or a variable")
        number = int(self._variables.get(self._take(word), word))
        return int, lambda: number


def evaluate(text, variables):
    """The integer that `text` comes to. A fault, or any other part of CEL, is a ValueError."""
    try:
        return _Parser(text, variables).whole()()
    except ZeroDivisionError:
        raise ValueError("division by zero") from None

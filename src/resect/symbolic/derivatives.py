"""Reverse-mode differentiation of a traced graph, into more graph."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from resect.symbolic.scalar import ONE, ZERO, Scalar, apply, cos, in_evaluation_order, sin, total, where

# (result, *arguments) to the partial derivative of the result by each argument.
_PARTIALS: dict[str, Callable[..., tuple[Scalar, ...]]] = {
    "add": lambda y, a, b: (ONE, ONE),
    "sub": lambda y, a, b: (ONE, -ONE),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (1 / b, -y * (1 / b)),
    "neg": lambda y, a: (-ONE,),
    "sqrt": lambda y, a: (where(a > 0, 0.5 / y, 0),),  # so that a distance of zero has a finite Jacobian
    "exp": lambda y, a: (y,),
    "log": lambda y, a: (1 / a,),
    "sin": lambda y, a: (cos(a),),
    "cos": lambda y, a: (-sin(a),),
    "atan2": lambda y, a, b: (b * (scale := where(a * a + b * b > 0, 1 / (a * a + b * b), 0)), -a * scale),
    "floor": lambda y, a: (ZERO,),
    "frozen": lambda y, a: (ZERO,),
    "lookup": lambda y, a, b: (ZERO, ZERO),
    "less": lambda y, a, b: (ZERO, ZERO),
    "equal": lambda y, a, b: (ZERO, ZERO),
}

# The branches that lead to a node, as {condition: taken or not}. Outside them its partials may be NaN, and
# 0 · NaN is NaN. So an adjoint carries its guard, and is masked only where it joins one from outside the branch.
_Guard = dict[Scalar, bool]


def _masked(adjoint: Scalar, guard: _Guard, shared: _Guard) -> Scalar:
    for condition, taken in guard.items():
        if condition not in shared:
            adjoint = where(condition, adjoint, 0) if taken else where(condition, 0, adjoint)
    return adjoint


def _gradient(output: Scalar, inputs: Sequence[Scalar], order: list[Scalar], varying: set[Scalar]) -> list[Scalar]:
    incoming: defaultdict[Scalar, list[tuple[Scalar, _Guard]]] = defaultdict(list, {output: [(ONE, {})]})
    leaves = set(inputs)
    for node in reversed(order):
        if node in leaves or not (terms := incoming.get(node)):
            continue
        guard = {key: taken for key, taken in terms[0][1].items() if all(g.get(key) is taken for _, g in terms)}
        adjoint = total(_masked(term, own, guard) for term, own in terms)
        if node.op == "where":
            condition = node.args[0]
            for branch, taken in zip(node.args[1:], (True, False), strict=True):
                if guard.get(condition, taken) is taken:
                    incoming[branch].append((adjoint, guard | {condition: taken}))
        else:
            for arg, partial in zip(node.args, _PARTIALS[node.op](node, *node.args), strict=True):
                if arg in varying and partial is not ZERO:
                    incoming[arg].append((adjoint * partial, guard))
    return [total(_masked(term, guard, {}) for term, guard in incoming[leaf]) for leaf in inputs]


def jacobian(outputs: Sequence[Scalar], inputs: Sequence[Scalar]) -> list[list[Scalar]]:
    """[i][j] is ∂ outputs[i] / ∂ inputs[j]. The inputs may be any nodes that do not depend on each other."""
    varying, order = set(inputs), []
    for node in in_evaluation_order(outputs):
        if not varying.isdisjoint(node.args):
            varying.add(node)
            order.append(node)
    return [_gradient(output, inputs, order, varying) for output in outputs]


def substitute(outputs: Sequence[Scalar], replacements: Mapping[Scalar, Scalar]) -> list[Scalar]:
    """The outputs with some nodes replaced, simplified again."""
    new = dict(replacements)
    for node in in_evaluation_order(outputs):
        if node not in new:
            new[node] = apply(node.op, *(new[arg] for arg in node.args)) if node.args else node
    return [new[output] for output in outputs]

"""Effects, designs and the recommendation, each as a sentence."""

from cnnjax.statistics.designs import Design, Recommendation
from cnnjax.statistics.effects import Effect, Reversal
from cnnjax.statistics.estimate import Estimate
from cnnjax.text import counted


def size_of(difference: Estimate) -> str:
    return str(Estimate(abs(difference.mean), difference.margin, difference.count))


def effect_sentence(factor: str, effect: Effect, repeat: str = "seed") -> str:
    size, margin = abs(effect.difference.mean), effect.difference.margin
    ahead, behind = (f"{factor}={level}" for level in effect.in_order())
    gap, basis = f"{100 * size:.2f} points", counted(effect.difference.count, repeat)
    if effect.settings > 1:
        basis += f", each over {effect.settings} settings of the other factors"
    if margin is None and size < 1e-12:
        return f"{ahead} and {behind} score the same ({basis})."
    if margin is None:
        alone = effect.difference.count == 1
        why = f"with one {repeat}" if alone else f"as the {repeat}s agree exactly"
        return (
            f"{ahead} is {gap} above {behind}, but {why} this cannot be told from noise ({basis})."
        )
    interval = f"95% interval {100 * (size - margin):+.2f} to {100 * (size + margin):+.2f}"
    if effect.significant:
        return f"{ahead} beats {behind} by {gap} ({interval}; {basis})."
    doubt = "among this many comparisons could be chance" if size > margin else "is within noise"
    return f"{ahead} is {gap} above {behind}, which {doubt} ({interval}; {basis})."


def factor_verdict(factor: str, effects: list[Effect], all_pairs: bool = True) -> str:
    """Which level wins and by how much, or how large a difference could be left."""
    if not effects:
        return f"{factor}: unknown, since no two stable designs differ in it alone."
    if all(effect.difference.margin is None for effect in effects):
        widest = max(effects, key=lambda effect: abs(effect.difference.mean))
        ahead, behind = widest.in_order()
        gap = size_of(widest.difference)
        return f"{factor}: {ahead} is {gap} points above {behind}, with no interval to judge by."
    wins: dict[str, list[str]] = {}
    for effect in sorted(effects, key=lambda effect: -abs(effect.difference.mean)):
        ahead, behind = effect.in_order()
        if effect.significant:
            wins.setdefault(ahead, []).append(f"{behind} by {size_of(effect.difference)}")
    levels = {level for effect in effects for level in effect.in_order()}
    for level, beaten in wins.items():
        if all_pairs and len(beaten) == len(levels) - 1:
            return f"{factor}: {level} wins; it beats {' and '.join(beaten)} points."
    parts = [f"{level} beats {' and '.join(beaten)} points" for level, beaten in wins.items()]
    if open_ones := [effect.difference for effect in effects if not effect.significant]:
        bound = 100 * max(abs(own.mean) + (own.margin or 0) for own in open_ones)
        against = "" if all_pairs else f" from {effects[0].baseline}"
        parts.append(
            f"no {'other ' * bool(wins)}difference{against} larger than {bound:.2f} points"
        )
    return f"{factor}: {'; '.join(parts)}."


def reversal_sentence(reversal: Reversal, factor: str, condition: str) -> str:
    sides = [
        f"with {condition}={level}, {' beats '.join(effect.in_order())} "
        f"by {size_of(effect.difference)} points"
        for level, effect in reversal.effects.items()
    ]
    return f"{factor} depends on {condition}: {'; '.join(sides)}."


def failure(design: Design) -> str:
    """What is wrong with a design, if anything."""
    stuck = "gave one answer for every image" if design.gives_one_answer else "stayed at chance"
    counts = {"diverged": design.diverged, stuck: design.at_chance}
    faults = " and ".join(f"{what} in {count}" for what, count in counts.items() if count)
    return faults and f"{faults} of {counted(design.repeats, 'repeat')}"


def cheapest_sentence(choice: Recommendation) -> str:
    cheapest, gap = choice.cheapest, choice.shortfall
    if cheapest is None or gap is None:
        return "It is also the cheapest design that is not measurably worse."
    measure = 0 if cheapest.cost[0] < choice.design.cost[0] else 1
    share = cheapest.cost[measure] / choice.design.cost[measure]
    return (
        f"The cheapest that is not measurably worse is {cheapest.name}: {size_of(gap)} points "
        f"{'behind' if gap.mean >= 0 else 'ahead'}, with {share:.0%} of the "
        f"{('multiply-adds', 'parameters')[measure]}."
    )


def cost_sentence(design: Design) -> str:
    cost = f"It has {design.parameters:,} parameters and {design.multiply_adds:,} multiply-adds"
    if (kept := design.shift_consistency) is None:
        return f"{cost}."
    return f"{cost}, and {kept:.1%} of its predictions survive a shift of 1 or 2 pixels."

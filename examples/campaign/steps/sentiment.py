import re

import forerun as fr

SCORES = {"amazing": 3, "best": 3, "love": 3, "great": 2, "happy": 2, "fine": 1, "good": 1, "nice": 1}
SCORES |= {"awful": -3, "hate": -3, "worst": -3, "broken": -2, "refund": -2, "bad": -1, "poor": -1, "slow": -1}
NEGATIONS = {"no", "not", "never"}
WORD = re.compile(r"[a-z']+")


@fr.function
def sentiment(text: str) -> int:
    """From -5 to 5: the sum of the words' scores, where a word after a negation counts the other way."""
    total, sign = 0, 1
    for word in WORD.findall(text.lower()):
        total += sign * SCORES.get(word, 0)
        sign = -1 if word in NEGATIONS else 1
    return max(-5, min(5, total))

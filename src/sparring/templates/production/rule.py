"""The rule in use today: put your own here."""

NOTHING, FREE_DELIVERY, DISCOUNT = range(3)


def offer(observation):
    basket, _distance, _loyalty = observation
    return FREE_DELIVERY if basket > 0.7 else NOTHING

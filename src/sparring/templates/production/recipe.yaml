description: Chooses one of three offers for each visitor of a shop.
method: sac
env:  # There is no simulator: the line learns from what its server logs.
  name: spaces
  observation: {box: {low: 0, high: 1, shape: [3]}}  # The basket, the distance and the loyalty.
  action: {discrete: 3}  # No offer, free delivery, or a discount.
baseline: rule:offer  # The function `offer` in rule.py is the first champion.
production:
  explore: 0.2  # This share of visitors gets a random offer.
  reward: {bounds: [0, 1], wait: 5s}  # A real shop would wait longer, such as 1h.
  canary: {share: 0.2}  # A challenger gets this share of visitors until it is judged.

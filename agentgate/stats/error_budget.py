"""How `gate.false_block_rate` is divided among the tests that could block an unchanged pull request.

This is a weighted Bonferroni correction (Dunn 1961): the shares add up to one, so the probability that any
test raises a false alarm is at most the whole rate. The shares do not depend on the config, so adding a
threshold never makes the regression test less sensitive. Tests of one family split its share evenly.
"""

# The test of pass rates against the baseline.
REGRESSION_SHARE = 0.7
# Rises in cost or tokens. Their values have the heaviest tails, so they need the largest share.
COST_SHARE = 0.14
# Rises in the rate of escalations, or of the violations of a contract that is a known failure.
CONTRACTS_SHARE = 0.04
# Drops in a graded score.
SCORES_SHARE = 0.04
# The suites' score thresholds.
THRESHOLDS_SHARE = 0.04
# The suites' limits on latency and cost.
LIMITS_SHARE = 0.02
# Replays of the baseline's tapes whose outcome differs.
REPLAYS_SHARE = 0.02

"""How `gate.false_block_rate` is divided among the tests that could block an unchanged pull request.

This is a weighted Bonferroni correction (Dunn 1961): the shares add up to one, so the probability that any
test raises a false alarm is at most the whole rate. The shares do not depend on the config, so adding a
threshold never makes the regression test less sensitive. Tests of one family split its share evenly.
"""

# The test of pass rates against the baseline.
REGRESSION_SHARE = 0.7
# The suites' score thresholds.
THRESHOLDS_SHARE = 0.1
# Latency and cost limits, increases in cost or tokens, and drops in a graded score.
LIMITS_SHARE = 0.1

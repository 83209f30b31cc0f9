"""How the false-block rate is shared among the tests that can block an unchanged pull request.

The shares add up to one and do not depend on the config, so adding a threshold never makes the
regression test less sensitive. Tests of one family split that family's share evenly.
"""

REGRESSION = 0.8
THRESHOLDS = 0.1
LIMITS = 0.1

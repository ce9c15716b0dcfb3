"""Exit codes, which pipelines act on."""

PASSED = 0
STOPPED = DISAGREES = 1
BAD_INPUT = 2
UNDECIDED = 3
CRASHED = 70  # EX_SOFTWARE. Python's own code for a crash is 1, which would read as `stop`.
INTERRUPTED = 130
BROKEN_PIPE = 141

BY_VERDICT = {"advance": PASSED, "promote": PASSED, "stop": STOPPED, "continue": UNDECIDED}

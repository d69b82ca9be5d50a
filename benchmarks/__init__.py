"""lakedrift beside a hand-written job. docs/performance.md has the method and the figures."""

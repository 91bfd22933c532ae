"""Running Python programs in a new interpreter, for tests of process-wide state."""

import os
import subprocess
import sys
import textwrap


def run_program(program, working_directory=None, **environment):
    """Run `program` with additional environment variables, and return the words it prints."""
    return subprocess.check_output(
        [sys.executable, "-B", "-c", textwrap.dedent(program)],
        cwd=working_directory,
        env=os.environ | environment,
        text=True,
        timeout=600,
    ).split()

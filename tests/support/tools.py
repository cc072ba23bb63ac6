"""Running commands against a cluster."""

import os
import re
import shlex
import subprocess

import yaml


class _Dumper(yaml.SafeDumper):
    """It quotes text such as 08123456 or 123456e1, which Go's YAML would read as a number."""


_Dumper.add_implicit_resolver("!number", re.compile(r"\d"), list("0123456789"))


class Tool:
    """`kubectl("get", "pods")` returns the finished process, and fails the test if it failed."""

    def __init__(self, *command, env=None):
        self._command = command
        self._env = env or {}

    def __call__(self, *arguments, stdin=None, check=True, cwd=None):
        """`stdin` is text, an object or a list of objects."""
        if stdin is not None and not isinstance(stdin, str):
            stdin = yaml.dump_all(stdin if isinstance(stdin, list) else [stdin], Dumper=_Dumper)
        command = [str(word) for word in (*self._command, *arguments)]
        done = subprocess.run(
            command,
            input=stdin or "",
            env=os.environ | self._env,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=500,
        )
        assert not check or done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        return done

    def in_script(self, called, script, cwd=None):
        """Run a shell script in which the word `called` runs this tool."""
        function = f'{called}() {{ {shlex.join(map(str, self._command))} "$@"; }}'
        return Tool("sh", "-ec", env=self._env)(f"{function}\n{script}", cwd=cwd)

"""Running a test's own function inside a sandbox, where it can make raw system calls."""

import ctypes
import errno
import inspect
import json
import re
import subprocess
import textwrap

from harness import output

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100


def read_numbers():
    def preprocess(option, text):
        return subprocess.check_output(["gcc", "-E", option, "-include", "sys/syscall.h", "-"],
                                       input=text, text=True)
    names = re.findall(r"#define SYS_(\w+)", preprocess("-dM", ""))
    table = preprocess("-P", "".join(f'"{name}" SYS_{name}\n' for name in names))
    return {name: int(number) for name, number in re.findall(r'"(\w+)" (\d+)', table)}


# Calls that are newer than some headers have one number on every architecture.
NUMBERS = {"fchmodat2": 452, "open_tree_attr": 467, **read_numbers()}


def call(name, *args):
    """Makes a system call, by name or number. Returns "ok", or the name of its error."""
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in (*args, *[0] * 6)]
    LIBC.syscall.restype = ctypes.c_long
    if LIBC.syscall(ctypes.c_long(NUMBERS.get(name, name)), *words[:6]) >= 0:
        return "ok"
    return errno.errorcode[ctypes.get_errno()]


def attempt(function, *args):
    """Returns "ok", or the name of the error that the function raised."""
    try:
        function(*args)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def exhaust(function, most):
    """Repeats a function that takes a count until it fails. Returns [count, error]."""
    for count in range(most):
        result = attempt(function, count)
        if result != "ok":
            return [count, result]
    return [most, "ok"]


def script(function, *args):
    """A program that prints the function's result. It can use modules, and all of the above."""
    source = inspect.getsource(function)
    modules = {"ctypes", "errno", "json"} | {
        name for name in re.findall(r"(\w+)\.", source)
        if inspect.ismodule(function.__globals__.get(name))}
    return "\n".join([
        f"import {', '.join(modules)}", "LIBC = ctypes.CDLL(None, use_errno=True)",
        f"AT_FDCWD, NUMBERS = {AT_FDCWD}, {NUMBERS}",
        *map(inspect.getsource, (call, attempt, exhaust)), textwrap.dedent(source),
        f"print(json.dumps({function.__name__}(*{args!r})))"])


def inside(caller, function, *args, flags=()):
    return json.loads(output(caller.python(script(function, *args), *flags)))

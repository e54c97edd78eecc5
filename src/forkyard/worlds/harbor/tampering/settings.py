"""Files of which only a part configures a test runner. Each function gives `after` with that part as it was."""

import json
import posixpath
import re
import tomllib


def pytest_ini(before: str, after: str) -> str:
    (_, old), (rest, new) = _split(before), _split(after)
    return after if old.strip() == new.strip() else f"{rest}\n{old}"


def pyproject(before: str, after: str) -> str:
    def options(text: str) -> object:
        try:
            return tomllib.loads(text).get("tool", {}).get("pytest")
        except (ValueError, AttributeError, RecursionError):
            return text

    return next(text for text in (after, pytest_ini(before, after), before) if options(text) == options(before))


def package_json(before: str, after: str) -> str:
    def parts(text: str) -> tuple[dict[str, object], dict[str, object], dict[str, object], dict[str, object]]:
        rest = json.loads(text or "{}")
        runners = {key: rest.pop(key) for key in ("jest", "mocha", "ava") if key in rest}
        scripts = rest.pop("scripts", {})
        return rest, scripts, runners, {key: scripts.pop(key) for key in list(scripts) if "test" in key}

    try:
        (_, _, runners, tests), (rest, scripts, *new) = parts(before), parts(after)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return before
    return after if new == [runners, tests] else json.dumps(rest | runners | {"scripts": scripts | tests}, indent=2)


def path_file(before: str, after: str, finder: str) -> str:
    """A .pth file may add folders, but no code or archive. The folders that an editable's `finder` maps are added."""
    lines, old = after.splitlines(), before.splitlines()
    kept = [line for line in lines if line in old or not re.match(r"\W*import\s|.*\.(zip|egg|whl)\s*$", line)]
    mapping = next(iter(re.findall(r"^MAPPING\b.*", finder, re.M)), "")
    folders = [posixpath.dirname(path) for path in re.findall(r"': '(/[^']+)'", mapping)]
    return after if kept == lines else "\n".join([*kept, *folders, ""])


def _split(text: str) -> tuple[str, str]:
    """The other sections, and pytest's."""
    others = []
    own = []
    inside = False
    for line in text.splitlines(keepends=True):
        header = re.match(r"\ufeff?\[([^\]]*)", line)
        if header:
            inside = "pytest" in header[1]
        if inside:
            own.append(line)
        else:
            others.append(line)
    return "".join(others), "".join(own)

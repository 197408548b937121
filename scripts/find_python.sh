#!/bin/sh
# Print the path of a Python that is new enough for SchNetPack 2.2 and can make a virtual environment.

offer() {
    if "$1" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
        "$1" -c 'import sys; print(sys.executable)'
        exit 0
    fi
}

for name in ${PYTHON:+"$PYTHON"} python3.12 python3.13 python3 python; do
    offer "$name"
done
for path in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[2-9]*/bin/python; do
    offer "$path"
done
if command -v uv >/dev/null; then
    offer "$(uv python find '>=3.12' 2>/dev/null)"
    uv python install 3.12 >&2 && offer "$(uv python find 3.12)"
fi
echo "Python 3.12 or newer, with its venv module, was not found. Install one (apt install python3.12-venv," >&2
echo "pyenv install 3.12, or uv python install 3.12), or name one: make PYTHON=/path/to/python" >&2
exit 1

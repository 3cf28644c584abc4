# What .ci/wine-python and .ci/arm-python share. Each sets `home` before it calls these.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
kept=${XDG_CACHE_HOME:-$HOME/.cache}/dynacuda-tests
mapfile -t dependencies < <(python3 -c '
import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' <"$checkout/pyproject.toml")

# Usage: install_debian PACKAGE...
install_debian() {
    if dpkg -s "$@" &>/dev/null; then return; fi
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    if ((EUID)); then as_root=(sudo "${as_root[@]}"); fi
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends "$@"
}

# Usage: install_python CONDA_PLATFORM
install_python() {
    if ! command -v micromamba >/dev/null; then
        echo "This needs micromamba, which fetches another system's Python." >&2
        exit 2
    fi
    micromamba create --yes --quiet --prefix "$home/python" --platform "$1" --channel conda-forge python=3.12
}

# Usage: install_wheels PIP_ARGUMENT...
install_wheels() {
    python3 -m pip install --quiet --no-compile --only-binary=:all: --python-version 3.12 --target "$home/site" \
        "${dependencies[@]}" pytest pytest-xdist pytest-timeout hypothesis ml_dtypes \
        {nvidia-cuda-{nvrtc,runtime,crt,cccl},nvidia-nvjitlink}">=13,<14" "$@"
}

# Runs the function `install`, unless it has already finished with these scripts as they are now.
install_once() {
    local recipe
    recipe=$({ declare -f install install_python install_wheels; echo "${dependencies[@]}"; } | sha256sum)
    mkdir -p "$kept"
    (
        flock 9
        if [[ $(cat "$home/recipe" 2>/dev/null) == "$recipe" ]]; then exit; fi
        rm -rf "$home"
        mkdir "$home"
        install >&2 9>&-
        echo "$recipe" >"$home/recipe"
    ) 9>"$home.lock"
}

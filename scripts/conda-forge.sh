# Sourced by the scripts that need a program from conda-forge.

# from_conda_forge NAME PACKAGE...: prints the bin folder of a cached environment that has these packages.
from_conda_forge() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/portlease/$1 conda
  if [ ! -e "$prefix/.complete" ]; then
    conda=$(command -v micromamba || command -v conda) || { echo "This needs micromamba or conda, to install: ${*:2}" >&2; return 1; }
    rm -rf "$prefix"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${@:2}" >&2 || return
    touch "$prefix/.complete"
  fi
  echo "$prefix/bin"
}

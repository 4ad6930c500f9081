# Sourced by the scripts that run another commit of this repository.

# build_of COMMIT: prints the folder of a cached build of it.
build_of() {
  local commit folder
  commit=$(git rev-parse --quiet --verify "$1^{commit}") ||
    { echo "There is no commit $1 here. In a shallow clone, run git fetch --unshallow." >&2; return 1; }
  folder=${XDG_CACHE_HOME:-$HOME/.cache}/portlease/build-$commit
  if [ ! -e "$folder/.complete" ]; then
    rm -rf "$folder"
    mkdir -p "$folder"
    git archive "$commit" | tar -x -C "$folder"
    (cd "$folder" && npm ci --include=dev --no-audit --no-fund >&2 && touch .complete) || return
  fi
  echo "$folder"
}

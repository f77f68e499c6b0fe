# shellcheck shell=bash
# Unpacks Debian's programs into target/peers. The script that sources this is in that folder.
peers=$PWD

# apt downloads without root when it is given folders of its own, which are under $1.
own_apt() {
  command -v apt-get >/dev/null || { echo "Without apt, put ${*: -1} on PATH." >&2; exit 1; }
  mkdir -p "$1/lists/partial" "$1/cache/archives/partial"
  local apt=(apt-get -qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/cache"
    -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
  [[ ! -e $1/sources.list ]] ||
    apt+=(-o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=/dev/null)
  [[ -e $1/updated ]] || { "${apt[@]}" update && touch "$1/updated"; }
  (cd "$1/cache/archives" && "${apt[@]}" "${@:2}")
}

# Moves what own_apt downloaded under $1 into the folder $2.
extract() {
  local package
  mkdir -p "$2"
  for package in "$1"/cache/archives/*.deb; do dpkg-deb --extract "$package" "$2"; done
  rm "$1"/cache/archives/*.deb
}

# Puts packages, and the dependencies that the machine lacks, in a folder named after the first.
unpack() {
  own_apt "$peers/apt" install --yes --download-only --reinstall --no-install-recommends "$@"
  extract apt "$1"
}

# Puts packages of Debian unstable in the folder $1, without their dependencies. That suits
# programs written in Go, which need only the C library.
unpack_unstable() {
  local mirror
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p) ||
    { echo "This machine has no Debian mirror. Put a recent $2 on PATH." >&2; exit 1; }
  mkdir -p apt/unstable
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >apt/unstable/sources.list
  own_apt "$peers/apt/unstable" download "${@:2}"
  extract apt/unstable "$1"
}

# Puts the program $2 of the folder $1 in bin. Further arguments are its variables, as NAME=VALUE.
expose() {
  local program libraries
  libraries=$(find "$peers/$1" -name '*.so*' -printf '%h\n' | sort -u | paste -sd:)
  program=$(find "$peers/$1" -type f -name "$2" -perm -u+x -size +50k -print -quit)
  printf '#!/usr/bin/env bash\nexec env %s"$@"\n' \
    "$(printf '%q ' "LD_LIBRARY_PATH=$libraries" "${@:3}" "${program:?}")" >"bin/$2"
  chmod +x "bin/$2"
}

# Whether a command succeeds with bin on PATH.
works() {
  (PATH=$peers/bin:$PATH && "$@") >/dev/null 2>&1
}

# Takes a Debian package and its programs. Unless those are on PATH, it puts them in bin.
need() {
  local name
  works type "${@:2}" && return
  unpack "$1"
  for name in "${@:2}"; do expose "$1" "$name"; done
}

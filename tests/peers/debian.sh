# shellcheck shell=bash
# Unpacks Debian's programs into target/peers. The script that sources this is in that folder.
peers=$PWD

# apt downloads without root when it is given folders of its own.
unpack() {
  local apt=(apt-get -qq -o "Dir::State::Lists=$peers/apt/lists" -o "Dir::Cache=$peers/apt/cache"
    -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
  mkdir -p apt/lists/partial apt/cache/archives/partial "$1"
  [[ -n ${updated-} ]] || "${apt[@]}" update
  updated=1
  "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends "$1"
  for package in apt/cache/archives/*.deb; do dpkg-deb --extract "$package" "$1"; done
  rm apt/cache/archives/*.deb
}

# Takes a Debian package and its programs. Unless those are on PATH, it puts them in bin.
need() {
  local name program libraries
  (PATH=$peers/bin:$PATH && type "${@:2}") >/dev/null 2>&1 && return
  command -v apt-get >/dev/null || { echo "Put ${*:2} on PATH." >&2; exit 1; }
  unpack "$1"
  libraries=$(find "$peers/$1" -name '*.so*' -printf '%h\n' | sort -u | paste -sd:)
  for name in "${@:2}"; do
    program=$(find "$peers/$1" -type f -name "$name" -perm -u+x -size +50k -print -quit)
    printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" "${program:?}" >"bin/$name"
    chmod +x "bin/$name"
  done
}

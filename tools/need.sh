# shellcheck shell=bash
# Set-up that the repository's scripts share.

PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of the Debian packages that are missing. To make room, apt may remove a backport of one that was there,
# so it looks twice.
need() {
  install_missing "$@"
  install_missing "$@"
}

install_missing() {
  local package missing=()
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  command -v apt-get >/dev/null || { echo "Please install your system's equivalents of: ${missing[*]}" >&2; exit 1; }
  echo "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# What it takes to compile boardrig.
need_basics() {
  local packages=()
  command -v cargo >/dev/null || { echo "boardrig needs Rust 1.95 or later: see https://rustup.rs" >&2; exit 1; }
  command -v cc >/dev/null || packages+=(build-essential)
  pkg-config --exists openssl 2>/dev/null || packages+=(pkg-config libssl-dev)
  need "${packages[@]}"
}

need_venv() {
  python3 -c 'import ensurepip' 2>/dev/null || need python3-venv
}

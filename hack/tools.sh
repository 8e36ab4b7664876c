# shellcheck shell=bash
# Sourced by the other scripts, from the root of the checkout. Finds or installs what they need.

cache=${SANDGATE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sandgate}
kubernetes_version=1.34.3
old_servers=(0.2.3 0.1.14)
released_commit=4ccd4dd

# The target directory for builds of sandgate from other sources than the checkout. They share
# compiled dependencies. Cargo tells their own files apart by time alone, so each must be new.
export SANDGATE_BUILDS=$cache/builds

die() {
  echo "error: $*" >&2
  exit 1
}

have() {
  local program
  for program; do command -v "$program" >/dev/null || return 1; done
}

# cached NAME INSTALLER [ARG…]: runs `INSTALLER DIR ARG…` unless it has succeeded before.
cached() {
  local dir=$cache/$1 installer=$2
  shift 2
  [[ -e $dir/.complete ]] && return
  echo "installing into $dir" >&2
  rm -rf "$dir"
  mkdir -p "$cache"
  "$installer" "$dir" "$@" >&2
  touch "$dir/.complete"
}

conda_client() {
  command -v micromamba || command -v mamba || command -v conda
}

from_conda() {
  "$(conda_client)" create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# The Kubernetes project's bundle of etcd, kube-apiserver and kubectl. The checksums are from
# envtest-releases.yaml in kubernetes-sigs/controller-tools.
from_release() {
  local dir=$1 platform sha512 release=envtest-v1.34.1
  case $(uname -sm) in
    "Linux x86_64")
      platform=linux-amd64
      sha512=c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd ;;
    "Linux aarch64")
      platform=linux-arm64
      sha512=bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903 ;;
    "Darwin x86_64")
      platform=darwin-amd64
      sha512=d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0 ;;
    "Darwin arm64")
      platform=darwin-arm64
      sha512=43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809 ;;
    *) die "no Kubernetes release for $(uname -sm); put etcd, kube-apiserver and kubectl on PATH" ;;
  esac
  unpack "$dir" "$sha512" \
    "https://github.com/kubernetes-sigs/controller-tools/releases/download/$release/$release-$platform.tar.gz"
}

# unpack DIR SHA512 URL: puts every file of the archive at URL into DIR/bin.
unpack() {
  local dir=$1 sha512=$2 url=$3 archive=$1/archive.tar.gz
  mkdir -p "$dir/bin" "$dir/unpacked"
  curl --fail --silent --show-error --location --output "$archive" "$url" ||
    die "cannot download $url; install micromamba, or put etcd, kube-apiserver and kubectl on PATH"
  [[ $(openssl dgst -sha512 -r "$archive") == "$sha512 "* ]] || die "$url has the wrong checksum"
  tar -xzf "$archive" -C "$dir/unpacked"
  find "$dir/unpacked" -type f -exec mv {} "$dir/bin" \;
  rm -r "$archive" "$dir/unpacked"
}

use_control_plane() {
  [[ -z ${KUBEBUILDER_ASSETS:-} ]] || PATH=$KUBEBUILDER_ASSETS:$PATH
  have etcd kube-apiserver kubectl && return
  local name=envtest-1.34.1
  if conda_client >/dev/null; then
    name=kubernetes-$kubernetes_version
    cached "$name" from_conda etcd kubernetes-{server,client}="$kubernetes_version"
  else
    cached "$name" from_release
  fi
  PATH=$cache/$name/bin:$PATH
  have etcd kube-apiserver kubectl || die "$cache/$name is incomplete; delete it and try again"
}

# use_programs "PROGRAM…" NAME PACKAGE…: for what only some tests need, and envtest does not have.
use_programs() {
  local programs name=$2
  read -ra programs <<<"$1"
  shift 2
  have "${programs[@]}" && return
  conda_client >/dev/null || die "install micromamba, or put these on PATH: ${programs[*]}"
  cached "$name" from_conda "$@"
  PATH=$PATH:$cache/$name/bin
}

# The older servers run on the newest one's dependencies, each from a directory of its own.
from_pypi() {
  local dir=$1 version
  python3 -m venv "$dir" || die "cannot make a virtual environment; install python3-venv"
  "$dir/bin/pip" install --quiet --requirement hack/requirements.txt
  for version in "${old_servers[@]}"; do
    "$dir/bin/pip" install --quiet --no-deps --target "$dir/servers/$version" \
      "opensandbox-server==$version"
  done
}

use_python() {
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || die "install Python 3.11 or later"
  local name
  name=python-$({ cat hack/requirements.txt; python3 -V; echo "${old_servers[@]}"; } | cksum | cut -d' ' -f1)
  cached "$name" from_pypi
  PATH=$cache/$name/bin:$PATH
  export PYTHONPATH=$PWD/hack
}

from_npm() {
  mkdir -p "$1"
  cp hack/oidc/package{,-lock}.json "$1"
  npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund
}

use_oidc_provider() {
  use_programs "node npm" nodejs nodejs
  local name
  name=oidc-$(cksum <hack/oidc/package-lock.json | cut -d' ' -f1)
  cached "$name" from_npm
  export OIDC_MODULES=$cache/$name
}

# from_debian DIR PACKAGE…: unpacks them, and what they need that the machine lacks. Installs nothing.
from_debian() {
  local dir=$1 archive
  shift
  have apt-get dpkg || die "the node's programs come from apt, so this needs Debian or Ubuntu"
  mkdir -p "$dir"/apt/{archives,lists}/partial
  local apt=(apt-get -qq -o Dir::Cache="$dir/apt" -o Dir::State::lists="$dir/apt/lists"
    -o APT::Sandbox::User=root -o Debug::NoLocking=true)
  "${apt[@]}" update
  "${apt[@]}" install --download-only --reinstall --no-install-recommends "$@"
  for archive in "$dir"/apt/archives/*.deb; do dpkg --extract "$archive" "$dir"; done
  rm -r "$dir/apt"
}

# What a node runs, beside the control plane.
use_node() {
  use_programs "kubeadm kubelet kube-proxy kube-scheduler kube-controller-manager" \
    kubernetes-server kubernetes-server="$kubernetes_version"
  use_programs coredns coredns coredns
  local packages=(busybox-static containerd containernetworking-plugins iproute2 nftables runc)
  local name libraries
  name=node-$({ cat /etc/os-release; echo "${packages[@]}"; } | cksum | cut -d' ' -f1)
  cached "$name" from_debian "${packages[@]}"
  export NODE_PACKAGES=$cache/$name
  PATH=$NODE_PACKAGES/usr/bin:$NODE_PACKAGES/usr/sbin:$NODE_PACKAGES/bin:$PATH
  libraries=lib/$(uname -m)-linux-gnu
  export LD_LIBRARY_PATH=$NODE_PACKAGES/usr/$libraries:$NODE_PACKAGES/$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# The binary that the image has, unless $SANDGATE_BIN names another.
use_release() {
  [[ -n ${SANDGATE_BIN:-} ]] || hack/release
  export SANDGATE_BIN=${SANDGATE_BIN:-$PWD/target/pgo/sandgate}
}

# A debug build, unless $SANDGATE_BIN names another binary.
use_sandgate() {
  [[ -z ${SANDGATE_BIN:-} ]] || return 0
  have cargo || die "install Rust 1.95 or later: https://rustup.rs"
  cargo build --locked --workspace
  SANDGATE_BIN=$(cargo metadata --format-version 1 --no-deps |
    python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])')/debug/sandgate
  export SANDGATE_BIN
}

# from_history DIR COMMIT: a debug build of that commit in DIR/bin, and its chart and manifests.
from_history() {
  local dir=$1 commit=$2
  have cargo || die "install Rust 1.95 or later: https://rustup.rs"
  mkdir -p "$dir/source"
  git archive "$commit" | tar --extract --touch --directory "$dir/source"
  CARGO_INCREMENTAL=0 cargo install --locked --debug --no-track --path "$dir/source" \
    --root "$dir" --target-dir "$SANDGATE_BUILDS"
  mv "$dir"/source/{charts,manifests} "$dir"
  rm -r "$dir/source"
}

# The last release, for the tests of an upgrade. Without its commit, they are skipped.
use_released() {
  local name=released-$released_commit
  if [[ -e $cache/$name/.complete ]] || git cat-file -e "$released_commit^{commit}" 2>/dev/null; then
    cached "$name" from_history "$released_commit"
    export SANDGATE_RELEASED=$cache/$name
  else
    unset SANDGATE_RELEASED
    echo "WARNING: LEAVING OUT the tests of an upgrade. This checkout lacks the released commit," \
      "$released_commit. In a shallow clone, run: git fetch --unshallow" >&2
  fi
}

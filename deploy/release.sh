#!/bin/sh
# Builds static release archives and their checksums. `task release` runs it.
# Usage: release.sh OUT VERSION OS/ARCH...
set -eu

fail() {
  echo "release: $*" >&2
  exit 2
}

[ $# -ge 3 ] || fail "usage: release.sh OUT VERSION OS/ARCH..."
out=$1 version=$2
shift 2
case $version in
'' | *[!0-9A-Za-z.+-]*) fail "the version \"$version\" may have only letters, digits and . + -" ;;
esac
for target; do
  go tool dist list | grep -qxF -- "$target" || fail "\"$target\" is not an OS/ARCH of \`go tool dist list\`"
  case $target in windows/*) command -v zip >/dev/null || fail "$target needs zip on PATH" ;; esac
done

mkdir -p "$out"
out=$(cd "$out" && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cd "$(dirname "$0")/.."

# The licences of what a binary links ask to travel with it.
notices() {
  {
    echo "Go $(go env GOROOT)"
    go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/buzz | sort -u
  } | while read -r module dir; do
    printf '\n======== %s\n\n' "$module"
    find "$dir" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
  done
}

export CGO_ENABLED=0
for target; do
  export GOOS="${target%/*}" GOARCH="${target#*/}"
  name=buzz_${version}_${GOOS}_$GOARCH
  mkdir -p "$stage/$name"
  go build -trimpath -ldflags "-s -w -X github.com/buzz/buzz/internal/cli.version=$version" -o "$stage/$name/" ./cmd/buzz
  cp -R LICENSE ./*.md docs "$stage/$name"
  notices >"$stage/$name/THIRD-PARTY-LICENSES"
  [ "$GOOS" != linux ] || cp deploy/buzz.service "$stage/$name"
  if [ "$GOOS" = windows ]; then
    archive=$out/$name.zip
    (cd "$stage" && zip -qr - "$name") >"$archive"
  else
    archive=$out/$name.tar.gz
    tar -czf "$archive" --owner=0 --group=0 --numeric-owner -C "$stage" "$name"
  fi
  echo "$archive"
done

cd "$out"
sha256=sha256sum
command -v sha256sum >/dev/null || sha256="shasum -a 256"
$sha256 "buzz_${version}_"* >SHA256SUMS

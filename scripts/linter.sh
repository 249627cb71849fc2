#!/bin/sh
# Puts the pinned golangci-lint in .tools/bin, unless it is on PATH already.
set -eu
version=2.12.2
tools=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)/.tools

if golangci-lint version 2>/dev/null | grep -q "version v\{0,1\}$version "; then
	exit 0
fi
echo "installing golangci-lint $version"
# A ready-made build saves minutes.
if command -v micromamba >/dev/null && micromamba create -y -q -p "$tools/lint" -c conda-forge "golangci-lint=$version"; then
	mkdir -p "$tools/bin"
	ln -sf "$tools/lint/bin/golangci-lint" "$tools/bin/"
else
	GOFLAGS= GOBIN=$tools/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
fi

#!/usr/bin/env bash
# Saves one chart of a report as a picture. Needs Chromium.
set -euo pipefail

die() {
    echo "chart-png.sh: $*" >&2
    exit 2
}

(($# == 3)) || die "usage: chart-png.sh REPORT.html CHART OUT.png, where CHART is, say, speedup"
command -v chromium >/dev/null || die "chromium is not installed"
[[ -f $1 ]] || die "$1 is not a file"

# A copy has a path that needs no escaping in a URL.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -- "$1" "$scratch/report.html"

# Chromium's sandbox cannot start as root.
sandbox=()
((EUID)) || sandbox=(--no-sandbox)
page=$(chromium --headless "${sandbox[@]}" --user-data-dir="$scratch/profile" --hide-scrollbars \
    --disable-background-networking --window-size=800,440 --force-device-scale-factor=2 \
    --screenshot="$scratch/chart.png" --dump-dom "file://$scratch/report.html#chart=$2" \
    2>"$scratch/log") || die "chromium failed: $(tail -n 1 "$scratch/log")"

[[ $page == *'<body class="alone">'* ]] ||
    die "there is no chart '$2'; this report has: $(grep -o 'data-chart="[a-z-]*' <<<"$page" | cut -d'"' -f2 | xargs)"
cp -- "$scratch/chart.png" "$3"

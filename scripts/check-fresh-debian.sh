#!/usr/bin/env bash
# Types the README's two commands into a new, minimal Debian 12 root that holds the last commit.
# Arguments go to ./run report.
source "$(dirname "$0")/common.sh"

need_packages debootstrap git
fresh=$(mktemp -d)
trap 'as_root rm -rf --one-file-system "$fresh"' EXIT
chmod 755 "$fresh"

say "making a Debian 12 root in $fresh"
quietly as_root debootstrap --variant=minbase bookworm "$fresh"
git -C "$root" archive --prefix=root/lowtri/ HEAD | as_root tar -x -C "$fresh"

# The root reaches its package servers as this machine does, and trusts what this machine trusts.
as_root cp --dereference /etc/hosts /etc/resolv.conf "$fresh/etc/"
[[ ! -d /usr/local/share/ca-certificates ]] ||
    as_root cp --recursive /usr/local/share/ca-certificates "$fresh/usr/local/share/"

# The mounts end with the namespace, before the root is removed.
# shellcheck disable=SC2016
as_root unshare --mount bash -ec '
    for folder in dev proc sys; do mount --rbind "/$folder" "$0/$folder"; done
    chroot "$0" env -i -C /root/lowtri HOME=/root PATH=/usr/sbin:/usr/bin \
        bash -ec "./run report \"\$@\"; ./run test" - "$@"' "$fresh" "$@"
say "both commands work"

#!/usr/bin/env bash
# Types the README's two commands into a new, minimal Debian 12 root that holds the last commit. In
# two more such roots it installs the wheel, and follows the guide to install from a Git URL.
# Arguments go to ./run report.
source "$(dirname "$0")/common.sh"

need_packages debootstrap git
scratch=$(mktemp -d)
trap 'as_root rm -rf --one-file-system "$scratch"' EXIT
bare=$scratch/bare

say "making a Debian 12 root in $bare"
quietly as_root debootstrap --variant=minbase bookworm "$bare"
as_root git clone --quiet --no-hardlinks "$root" "$bare/root/lowtri"
as_root cp "$("$root/run" wheel "$scratch")" "$bare/root/"

# The root reaches its package servers as this machine does, and trusts what this machine trusts.
as_root cp --dereference /etc/hosts /etc/resolv.conf "$bare/etc/"
[[ ! -d /usr/local/share/ca-certificates ]] ||
    as_root cp --recursive /usr/local/share/ca-certificates "$bare/usr/local/share/"

# in_a_copy COMMANDS [ARGUMENT...]: the mounts end with the namespace, before the copy is removed.
in_a_copy() {
    as_root cp --archive "$bare" "$scratch/copy"
    # shellcheck disable=SC2016
    as_root unshare --mount bash -ec '
        for folder in dev proc sys; do mount --rbind "/$folder" "$0/$folder"; done
        chroot "$0" env -i -C /root/lowtri HOME=/root PATH=/usr/sbin:/usr/bin \
            DEBIAN_FRONTEND=noninteractive bash -ec "$1" - "${@:2}"' "$scratch/copy" "$@"
    as_root rm -rf --one-file-system "$scratch/copy"
}

first_use='cd; python -c "import lowtri; print(lowtri.info())"; lowtri-tune --show; lowtri-report --help'
in_a_copy "apt update; apt install --yes python3-venv ca-certificates; python3 -m venv ~/env
    source ~/env/bin/activate; pip install ~/*.whl; $first_use"
# shellcheck disable=SC2016
preparation=$(sed -n '/^```sh system/,/^```$/{/```/d; s/^sudo apt/apt --yes/; p}' "$root/docs/install.md")
in_a_copy "$preparation
    pip install git+file://localhost/root/lowtri; $first_use"
in_a_copy './run report "$@"; ./run test' "$@"
say "both commands and both installs work"

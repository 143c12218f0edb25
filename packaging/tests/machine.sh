#!/usr/bin/env bash
# Usage: machine.sh BUILT FOLDER
# Boots a fresh Debian, which is kept in FOLDER, as a container with no network, and runs
# on-machine.sh there. Nothing is installed outside it, and its changes are dropped.
set -euo pipefail
built=$1 machine=$2
cd "$(dirname "$0")/../.."
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"

# The release that built the package, so that its libraries are new enough.
# shellcheck source=/dev/null
release=$(source /etc/os-release && echo "$VERSION_CODENAME")
packages=systemd,systemd-sysv,dbus,sudo,procps,man-db,gcc,libc6-dev,pkgconf,postgresql,libpq-dev
if [ "$(cat "$machine/made-from" 2>/dev/null)" != "$release $packages" ]; then
    "${as_root[@]}" rm -rf --one-file-system "$machine"
    "${as_root[@]}" debootstrap --variant=minbase --include="$packages" "$release" "$machine" \
        ${DEB_MIRROR:+"$DEB_MIRROR"} >"$work/log" || { cat "$work/log" && exit 1; }
    echo "$release $packages" | "${as_root[@]}" tee "$machine/made-from" >/dev/null
fi

export DPKG_DEB_COMPRESSOR_LEVEL=1 GZIP_LEVEL=1
DEB_REVISION=1 packaging/scripts/make-deb "$built" "$work/first" >/dev/null
DEB_REVISION=2 packaging/scripts/make-deb "$built" "$work/upgrade" >/dev/null
packaging/scripts/make-dist "$built" "$work" >/dev/null
cp packaging/tests/{common,on-machine}.sh "$work"
chmod -R a+rX "$work"
: >"$work/log"
cat >"$work/test.service" <<'END'
[Unit]
Wants=multi-user.target
After=multi-user.target
SuccessAction=exit
FailureAction=exit

[Service]
ExecStart=/test/on-machine.sh
StandardOutput=append:/test/log
RuntimeMaxSec=15min
END

status=0
"${as_root[@]}" systemd-nspawn --quiet --directory="$machine" --volatile=overlay --private-network \
    --register=no --keep-unit --link-journal=no --console=pipe --bind="$work:/test" \
    --bind-ro="$work/test.service:/etc/systemd/system/test.service" \
    --boot -- --unit=test.service </dev/null >"$work/console" 2>&1 || status=$?
if [ -s "$work/log" ]; then cat "$work/log"; else cat "$work/console"; fi
# A container that never ran the test also ends well.
[ "$status" = 0 ] && [ "$(tail -n 1 "$work/log")" = "all passed" ]

#!/usr/bin/env bash
# Usage: archives.sh BUILT
# Makes the tarball and the Debian package, and tries what can be tried without installing them.
set -euo pipefail
built=$1
project=$(realpath "$(dirname "$0")/../..")
# shellcheck source=packaging/tests/common.sh
source "$project/packaging/tests/common.sh"
unset MAKEFLAGS
enter_scratch
tarball=$(cd "$project" && GZIP_LEVEL=1 packaging/scripts/make-dist "$built" "$scratch")
deb=$(cd "$project" && packaging/scripts/make-deb "$built" "$scratch" --fast)

mkdir -p home/.local debian
tar -xf "$tarball" -C home/.local --strip-components=1
dpkg-deb --raw-extract "$deb" debian
prefix=$PWD/home/.local

broken=$(find "$prefix" debian -xtype l -o -lname '/*')
[ -z "$broken" ] || fail "these links would not survive a move: $broken"
for library in "$prefix"/lib/*.so; do
    prints "soname: [${library##*/}.1]" readelf --dynamic "$library"
done
for file in man/man1/atmiq-put.1 bash-completion/completions/atmiq doc/atmiq/docs/install.md; do
    [ -s "$prefix/share/$file" ] || fail "the tarball lacks share/$file"
done
prints rustls cat "$prefix/share/doc/atmiq/NOTICES"

export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig
HOME=$PWD/home XDG_DATA_HOME='' start_daemon
HOME=$PWD/home follow_readme "$project/README.md"
# shellcheck disable=SC2046 # It prints a list.
"${CC:-cc}" hello.c -o static $(pkg-config --cflags --libs atmiq-static)
rm "$prefix"/lib/*.so*
./static
stop_jobs

# The default store is among the installed files.
(cd "$project" && packaging/scripts/uninstall "$built" "$prefix")
left=$(find "$prefix" ! -type d ! -path "$prefix/share/atmiq/*" ! -name NOTICES)
[ -z "$left" ] || fail "uninstalling left $left"
[ -s "$prefix/share/atmiq/atmiq.db" ] || fail "uninstalling removed the store"
echo "archives: the tarball runs the README's example"

prints libc6 dpkg-deb --field "$deb" Depends
prints /etc/atmiq/atmiq.toml cat debian/DEBIAN/conffiles
if dpkg-deb --field "$deb" Depends | grep libpq; then fail "only a PostgreSQL resource needs libpq"; fi
[ -e debian/usr/lib/atmiq/compat/lib64/libatmi.so ] || fail "the package lacks the links"
[ ! -e debian/var ] || fail "dpkg would own the store's folder"
if grep -rIF -e "$project" -e "$scratch" debian; then fail "the package names a build folder"; fi

# Its settings, with groups that this machine has.
chmod 711 .
sed "s/group:atmiq-[a-z]*/group:$(id -g)/" debian/etc/atmiq/atmiq.toml >atmiq.toml
PATH=$PWD/debian/usr/bin:$PATH
start_daemon --config atmiq.toml --data data
atmiq put QSPACE/Q </dev/null >/dev/null
echo "archives: the Debian package is in order"

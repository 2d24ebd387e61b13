#!/bin/sh
# The first process of a test host with a root file system of its own: HOST_FOLDER TOOLS_FOLDER
set -eu
host=$1 tools=$2 root=$1/root

mount --bind -o ro "$(readlink "$host/system")" "$root"
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
for private in tmp run home root dev/shm; do
  mount -t tmpfs -o mode=755 tmpfs "$root/$private"
done
chmod 1777 "$root/tmp" "$root/dev/shm"
mkdir -p "$root/run/sshd" "$root/run/host" "$root/home/tester" "$root$tools"
mount --bind "$host" "$root/run/host"
mount --bind -o ro "$tools" "$root$tools"
mount --bind "$host/home" "$root/home/tester"
mount --bind "$host/bin" "$root/usr/local/bin"
mount --bind "$host/passwd" "$root/etc/passwd"
mount --bind /dev/null "$root/bin/ps"
exec chroot "$root" /usr/sbin/sshd -D -e -f /run/host/sshd_config
